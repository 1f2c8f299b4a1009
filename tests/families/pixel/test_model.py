import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families.pixel.worlds import FLAP, GLIDE, play, script, small_checkpoint, step
from worldserve import Diverged
from worldserve.errors import BadInputError, WorldserveError
from worldserve.families.pixel import check, runner, saves
from worldserve.families.pixel.config import PRESETS, NetworkConfig
from worldserve.families.pixel.frames import to_images, to_tokens
from worldserve.families.pixel.model import PixelModel
from worldserve.families.pixel.network import Network
from worldserve.model.interface import Start
from worldserve.runtime import attention
from worldserve.runtime.device import Runtime
from worldserve.runtime.graphs import Graphs

pytestmark = pytest.mark.gpu
VARIANTS = {
    "slope": {},
    "frame": {"predicts": "frame", "centred": True, "gated": True, "die_faces": 5, "passes": 1},
    "student": {"predicts": "frame", "centred": True, "noise_gain": 0.5, "passes": 1},
    "odd sizes": {"size": 12, "width": 36, "heads": 3, "gelu": "tanh", "out_order": "scale_shift"},
}


@pytest.fixture(params=["torch", "onnx"])
def runtime(request, device):
    if request.param == "onnx" and device.type != "cpu":
        pytest.skip("a GPU runs torch")
    return Runtime(device, onnx=request.param == "onnx")


@pytest.fixture(params=VARIANTS)
def model(request, runtime):
    return PixelModel(small_checkpoint(**VARIANTS[request.param]), runtime, slots=4)


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        (PRESETS["flappy-base"].network, 172_518_848),
        (NetworkConfig(width=128, depth=2, heads=2), 758_848),
    ],
)
def test_parameter_counts(sizes, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in Network(sizes).parameters()) == count


def test_a_base_session_takes_at_most_210_mb():
    assert runner.shelf_shape(PRESETS["flappy-base"].network).bytes(torch.bfloat16) < 209e6


def test_bytes_survive_the_trip_through_tokens():
    images = torch.arange(2 * 16 * 16 * 3).reshape(2, 16, 16, 3).to(torch.uint8)
    assert torch.equal(to_images(to_tokens(images, 4), 4), images)


@pytest.mark.slow
def test_batched_equals_alone_as_sessions_join_and_leave(model):
    alone = {}
    for seed in range(3):
        model.open(0, Start(seed))
        alone[seed] = play(model, 0, script(seed, 12))

    # In each round, each slot steps (None), sits out (-1), or gets a new world with that seed.
    @settings(max_examples=12)
    @given(
        st.lists(
            st.lists(st.sampled_from([None] * 5 + [-1, 0, 1, 2]), min_size=4, max_size=4),
            min_size=8,
            max_size=12,
        )
    )
    def run(rounds):
        lives = {}
        for events in [[0, 1, -1, -1], *rounds[1:]]:
            for slot, seed in enumerate(events):
                if seed is not None and seed >= 0:
                    model.close(slot)
                    model.open(slot, Start(seed))
                    lives[slot] = seed, 0
            moves = {
                slot: script(seed, 12)[age]
                for slot, (seed, age) in lives.items()
                if events[slot] != -1
            }
            for slot, frame in (step(model, moves) if moves else {}).items():
                seed, age = lives[slot]
                torch.testing.assert_close(frame, alone[seed][age], atol=1e-4, rtol=0)
                lives[slot] = seed, age + 1

    run()


def test_the_same_seed_and_keys_give_the_same_bits(model):
    runs = []
    for slot, seed in ((0, 5), (3, 5), (0, 6)):
        model.open(slot, Start(seed))
        runs.append(play(model, slot, script(0, 9)))
    assert torch.equal(runs[0], runs[1])
    assert not torch.allclose(runs[0], runs[2], atol=0.01)


def test_a_reused_slot_leaks_nothing(model):
    size = model.description.width
    start = Start(1, images=(np.full((size, size, 3), 90, np.uint8),))  # leaves the ring part empty
    model.open(0, start)
    fresh = play(model, 0, script(1, 6))
    model.close(0)
    for tensor in (
        model.runner.frames,
        *(half for block in model.runner.pool.blocks for half in block),
    ):
        tensor.fill_(torch.nan)
    model.open(0, start)
    assert torch.equal(play(model, 0, script(1, 6)), fresh)


def test_a_tap_shows_in_the_very_next_frame(model):
    for slot in (0, 1):
        model.open(slot, Start(2))
    tapped, untapped = play(model, 0, [GLIDE, GLIDE, FLAP]), play(model, 1, [GLIDE] * 3)
    assert torch.equal(tapped[:2], untapped[:2])
    assert (tapped[2] - untapped[2]).abs().max() > 0.1


def test_a_fork_is_exact_and_independent(model):
    model.open(2, Start(3))
    play(model, 2, script(3, 5))
    model.fork(2, 0)
    model.fork(2, 1)
    play(model, 1, [FLAP] * 4)
    assert torch.equal(play(model, 2, script(4, 6)), play(model, 0, script(4, 6)))


def test_frame_ten_million_is_as_exact_as_frame_ten(runtime):
    model = PixelModel(small_checkpoint(depth=1), runtime, slots=2)
    runs = []
    for slot, skipped in enumerate((0, 10_000_000)):
        model.open(slot, Start(1))
        model._worlds[slot].age += skipped
        model._worlds[slot].age += 1  # past the first lap, so that both see a full ring
        for action in [GLIDE] * 4:  # refill the ring with the same frames at the new positions
            model.advance([slot], [action])
            model.runner.frames[0] = 0.25
            model.runner.push()
        runs.append(play(model, slot, script(0, 6)))
    torch.testing.assert_close(runs[0], runs[1], atol=1e-4, rtol=0)


def test_values_that_are_not_finite_stay_in_their_own_world(model):
    for slot in range(3):
        model.open(slot, Start(0))
    expected = play(model, 2, [GLIDE])[0]
    model.runner.pool.blocks[0][0][0] = torch.nan
    broken, whole = model.advance([0, 1], [GLIDE, GLIDE])
    assert (broken, len(whole)) == (Diverged(), 1)
    torch.testing.assert_close(model.runner.frames[1].cpu(), expected, atol=1e-4, rtol=0)


def test_a_save_keeps_the_seed_the_count_and_the_frames(model):
    model.open(0, Start(2**64 - 1))
    play(model, 0, script(0, 5))
    blob = model.save(0)
    seed, picture = model.open(1, Start(save=blob))
    assert (seed, picture.index, model.save(1)) == (2**64 - 1, 5, blob)


def test_a_bad_save_is_refused_by_name_and_spoils_nothing(model, device):
    other = PixelModel(small_checkpoint(size=32), Runtime(device), slots=1)
    other.open(0, Start())
    model.open(0, Start())
    blob = model.save(0)
    kept = saves.read_save(blob, model._checkpoint)
    header, recent = kept.header.model_dump(), kept.recent
    refusals = {
        "another model": other.save(0),
        "truncated": blob[:-1],
        "not a save": bytes(range(256)) * 10_000,
        "index": saves.Save(saves.Header(**header | {"index": 2**53}), recent).to_bytes(),
        "format_version": blob.replace(b'"format_version":3', b'"format_version":9'),
    }
    for cause, bad in refusals.items():
        with pytest.raises(BadInputError, match=cause):
            model.open(0, Start(save=bad))
    assert model.save(0) == blob


def test_a_damaged_save_is_refused_or_harmless(device):
    model = PixelModel(small_checkpoint(), Runtime(device), slots=1)
    model.open(0, Start())
    blob = model.save(0)

    @settings(max_examples=300)
    @given(
        st.one_of(st.integers(0, 260), st.integers(len(blob) - 200, len(blob) - 1)),
        st.binary(min_size=1, max_size=2),
    )
    def run(at, noise):
        try:
            model.open(0, Start(save=blob[:at] + noise + blob[at + len(noise) :]))
        except BadInputError:
            return
        assert len(model.advance([0], [GLIDE])[0]) == 1

    run()


def test_warm_up_passes_a_right_path(model):
    assert model.warm_up() < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.bfloat16},
        {"dtype": torch.float16},
        {"dtype": torch.bfloat16, "fp8_shelf": True},
        {"dtype": torch.bfloat16, "fp8_linears": True},
    ],
    ids=str,
)
def test_narrow_formats_stay_near_the_reference(device, options):
    runtime = Runtime(device, **options)
    if (
        runtime.on_gpu
        and torch.cuda.get_device_capability() < (8, 9)
        and runtime.dtype != torch.float16
    ):
        pytest.skip("an older GPU")
    model = PixelModel(small_checkpoint(size=32, width=64, depth=2), runtime, slots=3)
    assert 1e-5 < model.warm_up() < check.tolerance(runtime)


FAULTS = {
    "a neighbour's shelf": lambda q, k, v, slots, lengths, bound: attention.attend(
        q, k, v, slots * 0, lengths, bound
    ),
    "a short memory": lambda q, k, v, slots, lengths, bound: attention.attend(
        q, k, v, slots, lengths.clamp(max=48), bound
    ),
    "NaN": lambda *arguments: attention.attend(*arguments) * torch.nan,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_warm_up_refuses_a_wrong_path(monkeypatch, device, fault):
    monkeypatch.setattr(runner, "attend", FAULTS[fault])
    with pytest.raises(WorldserveError, match="off the reference"):
        PixelModel(small_checkpoint(), Runtime(device), slots=3).warm_up()


@pytest.mark.parametrize("byte", [7, -1], ids=["a pixel", "the verdict"])
def test_warm_up_refuses_wrong_bytes_of_a_right_frame(monkeypatch, device, byte):
    model = PixelModel(small_checkpoint(), Runtime(device), slots=2)
    draw = model.runner.draw

    def spoil():
        (sent := draw())[-1, byte] ^= 128
        return sent

    monkeypatch.setattr(model.runner, "draw", spoil)
    with pytest.raises(WorldserveError, match="off the reference"):
        model.warm_up()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="a CPU has no graphs to compare")
def test_graphs_equal_eager(device):
    graphed, eager = (PixelModel(small_checkpoint(), Runtime(device), slots=2) for _ in range(2))
    eager.runner._graphs = Graphs(torch.device("cpu"))
    runs = []
    for model in (graphed, eager):
        model.open(0, Start(0))
        model.open(1, Start(1))
        runs.append(
            [step(model, {0: a, 1: FLAP} if a is FLAP else {0: a})[0] for a in script(0, 10)]
        )
    assert torch.equal(torch.stack(runs[0]), torch.stack(runs[1]))
