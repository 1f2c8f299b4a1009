"""Rewards, endings, named numbers, combinations of keys and axes, from recording to serving."""

import math

import numpy as np
import pytest
import torch

from tests.families.pixel import corridor
from worldserve.errors import BadInputError, WorldserveError
from worldserve.families.pixel.checkpoint import Checkpoint, load_checkpoint
from worldserve.families.pixel.config import NetworkConfig, Output, PixelConfig
from worldserve.families.pixel.controls import control_sizes
from worldserve.families.pixel.model import PixelModel
from worldserve.families.pixel.outputs import first_outcome, next_outcome
from worldserve.families.pixel.stacked_model import StackedModel
from worldserve.families.pixel.training.choice import find_recipe
from worldserve.families.pixel.training.run import Run
from worldserve.families.pixel.training.targets import survey_outputs, targets_of
from worldserve.model.interface import Action, Diverged, Start
from worldserve.model.registry import load_model
from worldserve.recording.flappy import sight
from worldserve.recording.flappy.autopilot import Autopilot
from worldserve.runtime.device import Runtime

CPU = Runtime(torch.device("cpu"))
OUTPUTS = (
    Output(name="dial", mean=1, scale=2),
    Output(name="shots", values=(1, 2), counts=True),
    Output(name="reward", kind="reward"),
)
BOTH = Action(frozenset({"right", "fire"}))


@pytest.fixture(params=["stacked", "torch", "onnx"])
def model(request, device):
    if request.param == "onnx" and device.type != "cpu":
        pytest.skip("a GPU runs torch")
    return random_model(request.param, device=device)


def random_model(kind, rules=corridor.RULES, outputs=OUTPUTS, device=CPU.device):
    stacked = kind == "stacked"
    sizes = NetworkConfig(
        **{"size": 16, "patch": 4, "width": 32, "depth": 2, "heads": 2, "memory": 3},
        **control_sizes(rules, stacked),
        stacked=stacked,
        outputs=outputs,
    )
    checkpoint = Checkpoint.random(PixelConfig(name="small", network=sizes, world=rules))
    return (StackedModel if stacked else PixelModel)(
        checkpoint, Runtime(device, onnx=kind == "onnx"), 4
    )


def step(model, slot, action):
    return model.advance([slot], [action])[0][0]


def test_readings_give_back_the_numbers_that_made_their_targets():
    games = [corridor.play(np.random.default_rng(seed)) for seed in range(10)]
    outputs = survey_outputs(corridor.RULES, games, ("reward", "ended", "info"))
    assert [each.name for each in outputs] == ["dial", "cell", "shots", "reward", "ended"]
    for game in games:
        outcome = first_outcome(outputs, {})
        for at, row in enumerate(targets_of(outputs, corridor.RULES, game)[1:], start=1):
            readings = []
            for output, target in zip(outputs, row.tolist(), strict=True):
                readings += (
                    np.eye(output.width)[int(target)].tolist() if output.values else [target]
                )
            outcome = next_outcome(outputs, readings, outcome)
            told = [outcome.info[name] for name in ("cell", "dial", "shots")]
            assert told == pytest.approx(game.numbers[at], abs=1e-5)
            assert (outcome.reward, outcome.ended) == (
                (0.1, True) if at == len(game) - 1 else (0, False)
            )


@pytest.mark.gpu
def test_every_combination_and_axis_draws_its_own_frame(model):
    assert model.warm_up() < 1e-3
    assert model.description.info == ("dial", "shots")
    moves = [Action(frozenset(keys)) for keys in ((), ("right",), ("fire",))]
    moves += [BOTH, Action(axes={"dial": 1}), Action(axes={"dial": 2}), Action(axes={"dial": 9})]
    frames = []
    for action in moves:
        model.open(0, Start())
        frames.append(step(model, 0, action).image.tobytes())
    assert len(set(frames)) == len(moves) - 1
    assert frames[-1] == frames[-2]  # past its range


@pytest.mark.gpu
def test_saves_and_forks_keep_counts_numbers_and_axes(model):
    assert model.open(0, Start())[1].info == {"shots": 0}
    for number in range(5):
        last = step(model, 0, Action(BOTH.keys, axes={"dial": number / 3}))
    assert last.info["shots"] >= 5
    model.fork(0, 1)
    loaded = model.open(2, Start(save=model.save(0)))[1]
    assert (loaded.info, loaded.reward) == (last.info, last.reward)
    assert model.save(2) == model.save(1) == model.save(0)
    own, forked, restored = (step(model, slot, BOTH) for slot in range(3))
    assert (forked.info, forked.reward) == (own.info, own.reward)
    assert own.info["shots"] > last.info["shots"]
    assert restored.info == pytest.approx(
        own.info, abs=0 if isinstance(model, StackedModel) else 0.05
    )


@pytest.mark.gpu
@pytest.mark.parametrize("row", [0, 2])
def test_warm_up_refuses_a_wrong_path_of_the_readings(monkeypatch, device, row):
    model = random_model("torch", device=device)
    draw = model.runner.draw

    def spoil():
        sent = draw()
        model.runner.readings[row, -1] += 0.1
        return sent

    monkeypatch.setattr(model.runner, "draw", spoil)
    with pytest.raises(WorldserveError, match="off the reference"):
        model.warm_up()


@pytest.mark.gpu
def test_a_batch_gives_each_world_what_it_gets_alone(model):
    moves = [BOTH, Action(axes={"dial": -1}), Action(frozenset({"fire"}))]
    alone = []
    for slot, move in enumerate(moves):
        model.open(slot, Start(slot))
        model.open(3, Start(slot))
        alone.append(step(model, 3, move))
    for (together,), own in zip(model.advance(range(3), moves), alone, strict=True):
        assert np.abs(together.image.astype(int) - own.image).max() <= 1
        assert together.info == pytest.approx(own.info, abs=0.01)


def test_a_save_with_other_axes_is_refused():
    without = random_model("stacked", corridor.RULES.model_copy(update={"axes": ()}))
    model = random_model("stacked")
    model.open(0, Start())
    with pytest.raises(BadInputError, match="axes that this world does not have"):
        without.open(0, Start(save=model.save(0)))


def test_after_the_end_nothing_is_paid_or_counted():
    model = random_model("stacked", outputs=(*OUTPUTS, Output(name="e", kind="ended", values=(1,))))
    model.open(0, Start())
    final, after = step(model, 0, BOTH), step(model, 0, BOTH)
    assert (final.ended, after.ended, after.reward, after.info) == (True, True, 0, final.info)
    assert final.reward


def test_numbers_that_are_not_finite_end_their_world():
    model = random_model("stacked")
    model._network.direct.bias[-1] = math.inf
    model.open(0, Start())
    assert model.advance([0], [BOTH]) == [Diverged()]


def test_keys_that_the_game_cannot_combine_are_named_once(caplog):
    model = random_model("torch", corridor.RULES.model_copy(update={"combinations": "single"}))
    model.open(0, Start())
    step(model, 0, BOTH), step(model, 0, BOTH)
    assert caplog.text.count("no action for the keys ['fire', 'right']") == 1


@pytest.mark.gpu
@pytest.mark.slow
def test_a_world_learns_its_games_rules(tmp_path, device):
    recipe = find_recipe("small", corridor.SIZE)
    sizes = recipe.network.model_copy(update={"patch": 4, "width": 32, "depth": 1, "heads": 1})
    recipe = recipe.model_copy(update={"network": sizes, "steps": 400})
    games, runtime = corridor.record(tmp_path / "games", 80), Runtime(device)
    list(Run(games, tmp_path / "w", recipe, runtime, 0).train(None, 1e9))
    model = load_model(str(tmp_path / "w"), runtime, 1)
    for seed in range(3):
        game = corridor.play(np.random.default_rng([1, seed]))
        assert model.open(0, Start(seed))[1].info == {
            "cell": 0,
            "dial": pytest.approx(0),
            "shots": 0,
        }
        for at in range(1, len(game)):
            drawn = step(model, 0, corridor.RULES.action(game.actions[at], game.axes[at]))
            cell, dial, shots = game.numbers[at]
            assert drawn.info == {
                "cell": cell,
                "dial": pytest.approx(dial, abs=0.4),
                "shots": shots,
            }
            assert drawn.reward == pytest.approx(game.rewards[at])
            assert drawn.ended == game.terminated[at]
            assert drawn.image.sum(axis=(0, 2)).argmax() // 2 == cell


@pytest.mark.slow
def test_a_cached_network_learns_outputs_and_controls_too(tmp_path):
    recipe = find_recipe("tiny", corridor.SIZE).model_copy(update={"steps": 10})
    games = corridor.record(tmp_path / "games", 8)
    list(Run(games, tmp_path / "w", recipe, CPU, 0).train(None, 1e9))
    network = load_checkpoint(str(tmp_path / "w")).network
    assert network.readout.tell.weight.any()
    assert network.steer[-1].weight.any()
    model = load_model(str(tmp_path / "w"), CPU, 1)
    model.open(0, Start())
    assert step(model, 0, BOTH).info.keys() == {"cell", "dial", "shots"}


@pytest.mark.slow
def test_a_readout_is_added_and_no_picture_changes(tmp_path):
    games = corridor.record(tmp_path / "games", 8)
    tiny = find_recipe("tiny", corridor.SIZE).model_copy(update={"steps": 5})
    plain = tiny.model_copy(update={"outputs": ()})
    list(Run(games, tmp_path / "old", plain, CPU, 0).train(None, 1e9))
    source = load_checkpoint(str(tmp_path / "old"))
    readout = tiny.model_copy(update={"readout_frames": 30, "outputs": ("info",)})
    list(Run(games, tmp_path / "new", readout, CPU, 0, source).train(None, 1e9))
    new = load_checkpoint(str(tmp_path / "new"))
    assert new.without_outputs().fingerprint == source.fingerprint != new.fingerprint
    assert new.network.readout.tell.weight.any()
    shown = []
    for checkpoint in (source, new):
        model = PixelModel(checkpoint, CPU, 1)
        shown.append([model.open(0, Start(3))[1], step(model, 0, BOTH), step(model, 0, BOTH)])
    for before, after in zip(*shown, strict=True):
        assert np.array_equal(before.image, after.image)
        assert (before.info, after.info.keys()) == (None, {"cell", "dial", "shots"})


@pytest.mark.slow
def test_flappy_minis_numbers_tell_what_its_pictures_show():
    model, pilot = load_model("flappy-mini", CPU, 1), Autopilot()
    picture = model.open(0, Start(1))[1]
    assert picture.info.keys() == set(model.description.info)
    errors, passed = [], 0
    for _ in range(120):
        before = picture.info
        picture = step(model, 0, Action(frozenset({"flap"} if pilot(picture.image) else ())))
        info, pipes = picture.info, sight.pipes(picture.image)
        pipe = min(pipes, key=lambda pipe: abs(pipe.left - info["gap_x"]))
        fall = info["bird_y"] - before["bird_y"]
        gap = pipe.gap_top + pipe.gap_rows / 2
        errors.append([info["gap_x"] - pipe.left, info["gap_y"] - gap, info["bird_speed"] - fall])
        # That row is of its few orange pixels, which move as the bird tilts.
        assert info["bird_y"] == pytest.approx(sight.bird_row(picture.image), abs=5)
        passed += info["score"] - before["score"]
    assert (np.median(np.abs(errors), axis=0) < 1).all()
    assert (passed, picture.reward, picture.ended) == (2, None, False)
