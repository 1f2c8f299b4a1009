"""Worlds that remember what left the window."""

import numpy as np
import pytest
import torch

from tests.benchmarks import memory
from tests.families.pixel import corridor
from tests.families.pixel.worlds import script
from tests.processes import figures, serve
from tests.recording import panorama
from worldserve.errors import WorldserveError
from worldserve.families.pixel import history_model
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import NetworkConfig, PixelConfig
from worldserve.families.pixel.controls import control_sizes
from worldserve.families.pixel.history import age_bias, attend_with_queries
from worldserve.families.pixel.serving import model_for
from worldserve.families.pixel.training.choice import find_recipe
from worldserve.families.pixel.training.data import WindowSampler
from worldserve.families.pixel.training.rollouts import RUN_FRAMES, Rollouts
from worldserve.model.interface import Action, Start
from worldserve.model.registry import load_model
from worldserve.recording.checks.revisits import revisit_psnr, revisit_score, revisits
from worldserve.recording.dreams import Dreamer
from worldserve.runtime.device import Runtime
from worldserve.worlds.flappy import FLAPPY
from worldserve_client import Client

CPU = torch.device("cpu")
SIZES = {"size": 12, "patch": 4, "width": 32, "depth": 3, "heads": 2, "memory": 2, "stacked": True}
SIZES |= {"history": 5, "queries": 3}


def random_checkpoint(rules=FLAPPY, **changes):
    sizes = NetworkConfig(**SIZES | control_sizes(rules, True) | changes)
    checkpoint = Checkpoint.random(PixelConfig(name="small", network=sizes, world=rules))
    for block in checkpoint.network.blocks:  # so that a mistake in attention shows in the frame
        block.ada.weight *= 3
        block.proj.weight *= 8
    return checkpoint


def random_model(device=CPU, **changes):
    return model_for(random_checkpoint(**changes), Runtime(device), 4)


def pictures(seed, count):
    return tuple(np.random.default_rng(seed).integers(256, size=(count, 12, 12, 3), dtype=np.uint8))


def play(model, slot, actions):
    return np.stack([model.advance([slot], [action])[0][0].image for action in actions])


@pytest.mark.parametrize("block", range(4))
def test_each_kind_of_token_attends_to_what_the_method_says(block):
    sizes = random_checkpoint(depth=4).config.network
    q, k, v = (torch.randn(1, 4 + sizes.queries, 2, 16, requires_grad=True) for _ in range(3))
    held = torch.randn(sizes.querying_blocks, 2, 1, 2, 5, 4, 16, requires_grad=True)
    bias = age_bias(torch.tensor([[[1, 2, 5, 0, 6]]]), sizes)
    attended = attend_with_queries(held, bias, sizes)(block, q, k, v)
    assert attended.shape[1] == (4 if block == 3 else 7)
    for row, token in enumerate(attended.unbind(1)):
        own, old = torch.autograd.grad(
            token.sum(), [v, held], retain_graph=True, materialize_grads=True
        )
        is_query = row >= 4
        assert own[0].any(dim=(1, 2)).tolist() == [True] * 4 + [not is_query] * 3
        reads = is_query and block < sizes.querying_blocks
        assert old.any(dim=(0, 1, 2, 3, 5, 6)).tolist() == [reads] * 3 + [False] * 2


@pytest.mark.parametrize("age", range(1, 7))
def test_every_frame_of_the_history_counts_and_no_older_one(age):
    model, images = random_model(), pictures(0, 6)
    changed = (*images[: 6 - age], 255 - images[-age], *images[7 - age :])
    for slot, start in enumerate((images, changed)):
        model.open(slot, Start(images=start))
    assert (play(model, 0, [Action()]) != play(model, 1, [Action()])).any() == (age <= 5)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
def test_a_batch_of_mixed_ages_draws_what_the_plain_reference_does(seed, device, monkeypatch):
    model = random_model(device, history=3 + 3 * seed, querying_blocks=1 + seed % 2)
    monkeypatch.setattr(model, "_together", lambda slots: [slots] if slots else [])  # as on a GPU
    assert model.warm_up() < 1e-4


def test_a_world_with_axes_can_have_a_history():
    assert corridor.RULES.axes
    assert random_model(rules=corridor.RULES).warm_up() < 1e-4


def test_warm_up_refuses_a_ring_that_is_written_wrongly(monkeypatch):
    monkeypatch.setattr(history_model.HistoryModel, "commit", lambda self: None)
    with pytest.raises(WorldserveError, match="off the reference"):
        random_model().warm_up()


@pytest.mark.parametrize("length", [0, 2, 6, 23])
def test_a_fork_and_a_save_go_on_exactly_in_slots_that_others_used(length):
    model = random_model()
    for slot in range(3):
        model.open(slot, Start(images=pictures(slot, 7 if slot else 1)))
    for action in script(0, length):
        model.advance([0, 1], [action, Action()])
    model.fork(0, 1)
    model.open(2, Start(save=model.save(0)))
    original, fork, restored = (play(model, slot, script(1, 9)) for slot in range(3))
    assert np.array_equal(fork, original)
    assert np.array_equal(restored, original)


def test_a_save_moves_between_worlds_with_and_without_a_history():
    long, short = random_model(), random_model(history=0)
    long.open(0, Start(images=pictures(0, 7)))
    short.open(0, Start(save=long.save(0)))
    shown = long.open(1, Start(save=short.save(0)))[1]
    assert np.array_equal(shown.image, pictures(0, 7)[-1])
    assert len(long.save(1)) < len(long.save(0))


def test_an_old_world_holds_no_more_than_a_young_one():
    model = random_model()
    model.open(0, Start())
    play(model, 0, script(0, 10))
    size = len(model.save(0))
    play(model, 0, script(0, 80))
    assert len(model.save(0)) == pytest.approx(size, abs=8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stacked": False}, "only a stacked network"),
        ({"history": 2}, "longer than memory"),
        ({"querying_blocks": 3}, "less than depth"),
        ({"size": 256, "history": 64}, "a save holds 37"),
    ],
)
def test_a_history_that_cannot_work_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        NetworkConfig(**SIZES | changes)


def test_training_shows_each_frame_the_history_that_serving_would():
    rng = np.random.default_rng(0)
    game = memory.GAME.play(memory.GAME.make_env(), rng, 30)
    game.frames[:] = np.arange(30).reshape(-1, 1, 1, 1)
    checkpoint = random_checkpoint(memory.GAME.rules, size=32)
    config, network, seen = checkpoint.config, checkpoint.network, []
    recipe = find_recipe("small").model_copy(update={"batch": 8 * RUN_FRAMES})

    def spy(past):
        seen.append(past)
        return network(past)

    Rollouts(recipe, config, network).loss(
        spy,
        WindowSampler([game], memory.GAME, config, 2, CPU, 1 << 30),
        recipe.stages[0],
        torch.Generator().manual_seed(0),
    )
    (past,) = seen
    bias, frames, _ = past.history
    numbers = network.images(frames)[..., 0, 0, 0].repeat_interleave(RUN_FRAMES, dim=0).long()
    newest = network.images(past.frames)[:, -1, 0, 0, 0].long()
    served = age_bias((newest[:, None] + 1 - numbers)[:, None], config.network)
    trained = bias[:, :, :: config.network.queries].transpose(1, 2).flatten(0, 1)
    within = (numbers > 0) & (newest[:, None] < 29)  # before and after a game, frames are repeats
    for token in (0, 15):
        one, other = (
            each[..., token::16][..., : numbers.shape[1]] for each in (trained, served[:, :, 0])
        )
        assert torch.equal(one[:, 1][within], other[:, 1][within])
    assert trained[:, 1, : 16 * numbers.shape[1] : 16][within].isfinite().sum() > 100


def test_revisits_are_the_views_that_were_long_away():
    for game in memory.out_and_back(0, 4):
        last = len(game) - 1
        assert revisits(game) == [(last - back, back) for back in range(last // 2 + 12, last + 1)]
        assert not revisits(game[: last // 2 + 12])


@pytest.mark.slow
def test_the_trained_world_brings_its_landmarks_back():
    games = list(memory.out_and_back(7, 8))
    with_history, plain = (
        revisit_psnr(
            Dreamer(load_model(str(memory.WORLDS / name), Runtime(CPU), 4), memory.GAME.rules),
            games,
        )
        for name in ("history", "plain")
    )
    assert with_history > plain + 6


def test_eval_shows_what_the_history_adds():
    model = load_model(str(memory.WORLDS / "history"), Runtime(CPU), 4)
    whole, control = revisit_score(Dreamer(model, memory.GAME.rules), [*memory.out_and_back(3, 3)])
    assert whole.model > control.model + 3


@pytest.mark.slow
def test_from_a_recording_to_a_served_world_with_a_history(tmp_path):
    game = "--env", panorama.ID, "--policy", "tests.recording.panorama:Wanderer", "--size", 32
    figures(
        "record", tmp_path / "games", *game, "--frames", 800, "--game-frames", 100, "--workers", 1
    )
    world = tmp_path / "world"
    figures("train", tmp_path / "games", world, "--recipe", "history", "--steps", 4)
    found = figures("eval", world, "--recording", tmp_path / "games", "--video", tmp_path / "a.gif")
    assert any("returns to" in row["check"] for row in found["checks"])
    with serve(world) as server, Client(server.address) as client, client.open(codec="png") as one:
        for _ in range(40):
            one.step(["left"])
        with client.open(restore=one.save(), codec="png") as other:
            assert np.array_equal(one.step(["right"]).image, other.step(["right"]).image)
