import gc
import sys
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.families.wan.worlds import (
    LOOK,
    WALK,
    begin,
    images,
    pictures,
    play,
    small_checkpoint,
    small_config,
)
from worldserve import Diverged
from worldserve.errors import BadInputError, WorldserveError
from worldserve.families.wan import network
from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.controls import Controls
from worldserve.families.wan.model import WanModel
from worldserve.families.wan.presets import PRESETS
from worldserve.families.wan.ring import Ring
from worldserve.model.interface import Action, Start
from worldserve.model.settings import changed
from worldserve.runtime.device import Runtime

pytestmark = pytest.mark.gpu
SWITCH = Action(prompt="a snowy street at night")


@pytest.fixture
def model(device):
    return WanModel(small_checkpoint(), Runtime(device), slots=3)


def test_a_fresh_world_gives_9_frames_and_then_12_a_step(model):
    assert begin(model, 0).index == 0
    assert [p.index for p in play(model, 0, [WALK] * 2)[1]] == list(range(1, 22))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"prompt": "the sea"},
        {"view": "third-person"},
        {"images": pictures(1)},
        {"action": WALK},
        {"action": LOOK},
        {"action": SWITCH},
    ],
    ids=str,
)
@pytest.mark.slow
def test_every_input_shapes_the_world_and_nothing_else_does(model, change):
    start, action = dict(change), change.get("action", Action())
    start.pop("action", None)
    begin(model, 0), begin(model, 1), begin(model, 2, **start)
    usual, again = (play(model, slot, [Action()] * 2)[0] for slot in (0, 1))
    assert torch.equal(usual, again)
    assert (play(model, 2, [action] * 2)[0] - usual).abs().max() > 1e-3


@pytest.mark.parametrize("decoder", ["tiny", "vae"])
@pytest.mark.slow
def test_a_fork_is_exact_and_independent(decoder, device):
    model = WanModel(small_checkpoint(decoder=decoder, last_position=11), Runtime(device), slots=3)
    begin(model, 0, images=pictures(5))
    play(model, 0, [WALK] * 5)
    model.fork(0, 1), model.fork(0, 2)
    play(model, 2, [SWITCH, LOOK])
    original, twin = (play(model, slot, [LOOK, SWITCH, WALK]) for slot in (0, 1))
    assert torch.equal(original[0], twin[0])
    assert np.array_equal(images(original[1]), images(twin[1]))


@pytest.mark.parametrize(
    ("preset", "start", "steps"),
    [
        ("dreamforge-tiny", {"view": "third-person", "prompt": "snow"}, 3),
        ("dreamforge-tiny", {"images": pictures(1)}, 2),
        ("dreamforge-tiny", {}, 0),
        ("matrix-game-universal", {"images": pictures(1)}, 2),
    ],
)
@pytest.mark.slow
def test_a_save_goes_on_as_it_would_have_until_frames_leave_the_window(
    preset, start, steps, device
):
    one, other = (WanModel(small_checkpoint(preset), Runtime(device), slots=1) for _ in range(2))
    last = begin(one, 0, seed=2**64 - 1, **start)
    if steps:
        last = play(one, 0, [WALK, LOOK, WALK][:steps])[1][-1]
    blob = one.save(0)
    restored = begin(other, 0, save=blob)
    assert restored.index == last.index
    assert np.abs(images([restored]) - images([last])).max() <= 1
    assert other.save(0) == blob
    went, goes = (play(model, 0, [LOOK] * 3) for model in (one, other))
    assert (went[0] - goes[0]).abs().max() < 5e-3
    assert np.abs(images(went[1]) - images(goes[1])).max() <= 1


@pytest.mark.parametrize("changes", [{}, {"keeps_sink": False}, {"last_position": 11}])
@pytest.mark.slow
def test_an_old_worlds_save_goes_on_nearly_so(changes, device):
    model = WanModel(small_checkpoint(**changes), Runtime(device), slots=3)
    begin(model, 0, seed=1), begin(model, 2, seed=1, prompt="other")
    play(model, 0, [WALK] * 6 + [SWITCH] + [LOOK] * 4), play(model, 2, [LOOK] * 11)
    begin(model, 1, save=model.save(0))
    then = [WALK, Action(prompt="dawn"), WALK]
    went, goes, stranger = (play(model, slot, then)[0] for slot in range(3))
    assert (went - goes).norm() < min(0.01 * went.norm(), 0.1 * (went - stranger).norm())


def test_a_prompt_that_comes_with_a_save_is_a_switch(model):
    begin(model, 0)
    play(model, 0, [WALK] * 2)
    begin(model, 1, save=model.save(0), prompt=SWITCH.prompt)
    assert (play(model, 0, [SWITCH])[0] - play(model, 1, [Action()])[0]).abs().max() < 5e-3


def test_a_world_can_be_saved_past_the_last_index_that_a_save_may_bring(model):
    begin(model, 0)
    model.worlds[0].state.index = 2**53 - 1
    begin(model, 1, save=model.save(0))
    play(model, 1, [WALK])
    with pytest.raises(BadInputError, match="index is too large"):
        begin(model, 2, save=model.save(1))


def test_a_bad_save_or_request_is_refused_by_name(model, device):
    other = WanModel(small_checkpoint(seed=9), Runtime(device), slots=1)
    begin(other, 0), begin(model, 0)
    play(model, 0, [WALK])
    blob = model.save(0)
    refusals = {
        "another model": Start(save=other.save(0)),
        "truncated": Start(save=blob[:-1]),
        "format_version": Start(save=blob.replace(b'"format_version":1', b'"format_version":2')),
        "frames, actions or view": Start(save=blob.replace(b"[0,1,2]", b"[0,2,1]")),
        "or view": Start(save=blob.replace(b"first-person", b"fifth-person")),
        "unknown view": Start(view="top"),
        "201 tokens, and this world takes 128": Action(prompt="a" * 200),
        "too long": Start(prompt="é" * 100),
    }
    for cause, request in refusals.items():
        with pytest.raises(BadInputError, match=cause):
            model.prepare(request)


def test_a_world_that_is_not_finite_harms_no_neighbour_and_no_later_tenant(model):
    for slot in range(3):
        begin(model, slot)
    expected = play(model, 2, [WALK] * 2)[0]
    for pool in model._runner.pools.values():
        for keys, values in pool.blocks:
            keys[1], values[1] = torch.nan, torch.nan
    whole, broken = model.advance([0, 1], [WALK] * 2)
    assert (len(whole), broken) == (9, Diverged())
    assert torch.allclose(play(model, 0, [WALK])[0], expected[3:], atol=1e-4)
    begin(model, 1)
    assert torch.equal(play(model, 1, [WALK] * 2)[0], expected)


@pytest.mark.parametrize("preset", ["dreamforge-tiny", "matrix-game-templerun"])
@pytest.mark.slow
def test_a_gpus_rehearsal_leaves_no_trace(preset, device):
    fresh, used = (WanModel(small_checkpoint(preset), Runtime(device), slots=2) for _ in range(2))
    used._rehearse()
    assert not used.worlds
    begin(fresh, 1), begin(used, 1)
    assert torch.equal(play(fresh, 1, [WALK] * 6)[0], play(used, 1, [WALK] * 6)[0])


def test_a_wrong_fast_path_stops_the_start(model, monkeypatch):
    assert model.warm_up() < 1e-4
    monkeypatch.setattr(network, "rotate", lambda heads, rotation: heads)
    monkeypatch.setattr(model._runner, "_graphs", None)
    with pytest.raises(WorldserveError, match="off the reference"):
        model.warm_up()


class FrozenGraphs:
    """Like CUDA graphs, repeats the work that it first saw for a key."""

    def __init__(self):
        self.captured, self.runs = {}, Counter()

    def run(self, key, work):
        self.runs[key] += 1
        return self.captured.setdefault(key, work)()


@pytest.mark.parametrize("preset", ["dreamforge-tiny", "self-forcing", "matrix-game-gta-drive"])
@pytest.mark.slow
def test_the_start_up_check_replays_the_graphs_that_serve(preset, monkeypatch):
    model = WanModel(small_checkpoint(preset), Runtime(torch.device("cpu")), slots=2)
    graphs = model._runner._graphs = FrozenGraphs()
    assert model.warm_up() < 1e-4
    checked = dict(graphs.runs)
    assert len(checked) == 4
    for slot in range(2):
        begin(model, slot)
        play(model, slot, [Action()] * (model.steps_to_fill + 1))
    assert graphs.runs.keys() == checked.keys()
    assert all(graphs.runs[key] > runs for key, runs in checked.items())

    for key in checked:  # any one graph that does nothing, or gives what it gave before
        work, stale = graphs.captured[key], graphs.captured[key]()
        graphs.captured[key] = lambda stale=stale: stale
        for pool in model._runner.pools.values():
            for shelves in pool.blocks:
                torch._foreach_zero_(list(shelves))
        with pytest.raises(WorldserveError, match="off the reference"):
            model.warm_up()
        graphs.captured[key] = work

    model._runner._graphs, model._runner._graph_inputs = FrozenGraphs(), []
    monkeypatch.setattr(torch, "_foreach_copy_", lambda fixed, inputs: None)
    with pytest.raises(WorldserveError, match="off the reference"):
        model.warm_up()


def test_the_start_up_check_plays_as_a_player_can(model, monkeypatch):
    admit, rows = model._runner.admit, []
    monkeypatch.setattr(
        model._runner, "admit", lambda batch: rows.append(batch[0].rows) or admit(batch)
    )
    model.warm_up()
    keyboard, mouse = torch.cat(rows).split([6, 2], dim=-1)
    assert set(keyboard.unique().tolist()) == {0, 1}
    assert -0.1001 < mouse.min() < 0 < mouse.max() < 0.1001


def test_a_world_plays_on_apple_silicon(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    model = WanModel(small_checkpoint(), Runtime.choose("cpu", compile=False), slots=1)
    begin(model, 0, images=pictures(1))
    assert len(play(model, 0, [WALK])[1]) == 12


def test_fp8_linears_cost_a_little(device):
    sizes = small_config().network.model_copy(update={"width": 128, "ffn": 256})
    checkpoint = Checkpoint.random(small_config().model_copy(update={"network": sizes}))
    runtime = Runtime(device, torch.bfloat16, fp8_linears=True)
    assert 0.01 < WanModel(checkpoint, runtime, slots=1).warm_up() < 0.1


@pytest.mark.slow
def test_2000_frames_take_flat_memory(device):
    """They also pass the last position that the original code has a table for."""
    config = small_config(steps="[1000]")
    sizes = config.network.model_copy(update={"depth": 1})
    model = WanModel(
        Checkpoint.random(config.model_copy(update={"network": sizes})), Runtime(device), slots=1
    )

    def held():
        gc.collect()
        sys._clear_type_cache()  # it keeps up to 4,096 of the names that torch looks up
        tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
        storages = (each.untyped_storage() for each in tensors if not each.is_mkldnn)
        return sum(storage.nbytes() for storage in storages), tracemalloc.get_traced_memory()[0]

    begin(model, 0)
    play(model, 0, [WALK] * 500)
    tracemalloc.start()
    play(model, 0, [WALK] * 10)
    before = held()
    play(model, 0, [WALK] * 156)
    assert len(play(model, 0, [LOOK])[1]) == 12
    after = held()
    tracemalloc.stop()
    ring = model.worlds[0].ring
    assert (max(ring.frames), ring.position(max(ring.frames))) == (2000, 1022)
    assert after[0] == before[0]
    assert after[1] < before[1] + 30_000


@pytest.mark.slow
def test_a_full_width_model_runs_a_chunk_on_the_cpu():
    config = PRESETS["dreamforge"]
    sizes = config.network.model_copy(
        update={"depth": 2, "actions": config.network.actions.model_copy(update={"blocks": 1})}
    )
    world = config.world.model_copy(update={"width": 64, "height": 48})
    config = changed(config.model_copy(update={"network": sizes, "world": world}), [])
    model = WanModel(Checkpoint.random(config), Runtime(torch.device("cpu")), slots=1)
    begin(model, 0)
    assert images(play(model, 0, [WALK])[1]).shape == (9, 48, 64, 3)


def test_loras_add_up_by_their_alphas():
    checkpoint = small_checkpoint(loras='[{"file": "a.safetensors", "alpha": 2}]')
    name, (update,) = "blocks.1.ffn.0", checkpoint.loras
    both = replace(
        checkpoint,
        config=small_config(
            loras='[{"file": "a.safetensors", "alpha": 6}, {"file": "b.safetensors"}]'
        ),
        loras=[update, update],
    )
    product = update[f"{name}.lora_B.weight"].float() @ update[f"{name}.lora_A.weight"].float()
    expected = checkpoint.weights[f"{name}.weight"] + (6 / 2 + 1) * product
    fused = both.network(torch.device("cpu")).get_parameter(f"{name}.weight")
    assert torch.allclose(fused, expected, atol=1e-6)
    assert both.fingerprint != checkpoint.fingerprint


@pytest.mark.parametrize(
    ("preset", "action", "view", "row"),
    [
        ("matrix-game-universal", Action(frozenset({"back", "left"})), "", [0, 1, 1, 0, 0, 0]),
        ("matrix-game-universal", Action(mouse=(50, 900)), "", [0, 0, 0, 0, -0.1, 0.05]),
        ("matrix-game-gta-drive", Action(frozenset({"left"}), (0, 30)), "", [0, 0, 0, -0.1]),
        ("matrix-game-templerun", Action(), "", [1, 0, 0, 0, 0, 0, 0]),
        ("matrix-game-templerun", Action(frozenset({"right", "slide"})), "", [0, 0, 1, 0, 0, 0, 0]),
        ("dreamforge", Action(frozenset({"look_up"})), "third-person", [0, 0, 0, 0, 0, 1, 0.1, 0]),
    ],
)
def test_controls_become_the_published_rows(preset, action, view, row):
    assert Controls(PRESETS[preset]).rows(action, view, 1)[0].tolist() == pytest.approx(row)


@given(st.integers(0, 5), st.integers(3, 9), st.integers(0, 30), st.lists(st.integers(1, 3)))
def test_a_ring_holds_the_sink_and_the_latest_frames(sink, others, slack, chunks):
    ring, count, last_position = Ring(sink + others, sink), 0, sink + others - 1 + slack
    for length in chunks:
        for frame in range(count, count := count + length):
            ring.admit(frame)
        ring.close_up(last_position)
        assert sorted(ring.frames) == sorted({*range(count)[:sink], *range(count)[-others:]})
        positions = [ring.position(frame) for frame in sorted(ring.frames)]
        assert positions == sorted(set(positions))
        assert positions[-1] == (min(count - 1, last_position) if sink else count - 1)
