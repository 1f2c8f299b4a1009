import json
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

from tests.processes import TORCHRUN, WORLDSERVE, figures, run, serve, wait_until
from tests.stored.test_version_1 import STORED
from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import Checkpoint, load_checkpoint
from worldserve.families.pixel.config import NetworkConfig, PixelConfig
from worldserve.families.pixel.training.choice import find_recipe
from worldserve.families.pixel.training.data import WindowSampler
from worldserve.families.pixel.training.first_weights import first_network
from worldserve.families.pixel.training.objective import Objective
from worldserve.families.pixel.training.recipes import RECIPES
from worldserve.families.pixel.training.run import STATE_FILE, Run
from worldserve.recording.episodes import read_recording
from worldserve.recording.flappy import sight
from worldserve.recording.games import game_for
from worldserve.runtime.device import Runtime
from worldserve.worlds.flappy import FLAPPY
from worldserve_client import Client

pytestmark = pytest.mark.slow

CPU = Runtime(torch.device("cpu"))
QUICK = ["--recipe", "tiny", "--no-compile", "--device", "cpu"]
# The published stages, on a network that a CPU trains in seconds.
PUBLISHED = RECIPES["flappy-base"].model_copy(
    update={"network": NetworkConfig(patch=32, width=16, depth=1, heads=1), "batch": 2, "steps": 12}
)


def test_each_frame_is_stored_with_the_key_that_made_it(recording):
    rises = {0: [], 1: []}
    for game in read_recording(recording)[1]:
        assert game.actions[0] == 0
        rows = [sight.bird_row(frame) for frame in game.frames]
        for at in range(2, len(game)):
            if all(rows[at - 2 : at + 1]) and rows[at - 1] > rows[at - 2] + 1:  # falling fast
                rises[game.actions[at]].append(rows[at] < rows[at - 1])
    assert np.mean(rises[1]) > 0.9 > 0.1 > np.mean(rises[0])


def test_a_recording_is_never_written_over(recording):
    assert "not empty" in run("record", recording).stderr


def test_a_damaged_game_is_named(recording, tmp_path):
    for name, kept in (("recording.json", None), ("game-000000.npz", 5000)):
        (tmp_path / name).write_bytes((recording / name).read_bytes()[:kept])
    with pytest.raises(WorldserveError, match=r"game-000000\.npz"):
        read_recording(tmp_path)


def sampler(recording, window):
    config = PixelConfig(name="new", network=RECIPES["flappy-mini"].network, world=FLAPPY)
    games, game = read_recording(recording)[1], game_for("FlappyBird-v0", 128)
    return WindowSampler(games, game, config, window, CPU.device, 1 << 30)


def test_rare_windows_end_in_a_birth_or_a_crash_and_the_die_names_the_gap(recording):
    windows = sampler(recording, 4).sample(60, 1, torch.Generator())
    for frames, faces in zip(windows.frames.numpy(), windows.faces, strict=True):
        if 3 in sight.births(frames):
            assert sight.pipes(frames[3])[-1].gap_top == pytest.approx(
                25 + 2.5 * (faces[3].item() - 1), abs=0.6
            )
        else:
            assert sight.bird_row(frames[3]) is None


def test_the_published_start_gives_nothing_and_a_loss_near_1_28(recording):
    config = PixelConfig(name="new", network=PUBLISHED.network, world=FLAPPY)
    data = sampler(recording, 16)
    network = first_network(PUBLISHED, config, data.survey())
    objective = Objective(PUBLISHED.model_copy(update={"batch": 4}), config, CPU, network)
    loss = objective.loss(network, data, PUBLISHED.stages[0], torch.Generator())
    assert loss.item() == pytest.approx(1.28, abs=0.04)


def test_the_published_recipe_runs_through_its_three_stages(recording, tmp_path):
    training = Run(recording, tmp_path, PUBLISHED, CPU, seed=0)
    assert [(report.step, report.stage) for report in training.train(None, 1e9)] == [
        (10, 2),
        (12, 3),
    ]
    assert load_checkpoint(str(tmp_path)).start_frames.shape[1:] == (15, 128, 128, 3)
    with pytest.raises(WorldserveError, match="another seed"):
        Run(recording, tmp_path, PUBLISHED, CPU, seed=1)


def test_a_time_budget_fits_the_whole_schedule(recording, tmp_path):
    reports = list(Run(recording, tmp_path, RECIPES["tiny"], CPU, 0).train(0.03, 1e9))
    assert reports[-1].progress == 1


def test_a_checkpoint_is_given_a_gate_and_nothing_else_changes(recording, tmp_path):
    ungated = RECIPES["tiny"].network
    changes = {"network": ungated.model_copy(update={"gated": True}), "steps": 10}
    recipe = RECIPES["flappy-mini-gate"].model_copy(update=changes)
    source = Checkpoint.random(PixelConfig(name="old", network=ungated, world=FLAPPY))
    list(Run(recording, tmp_path / "new", recipe, CPU, 0, source).train(None, 1e9))
    before, after = source.network.state_dict(), load_checkpoint(str(tmp_path / "new")).network
    changed = [n for n, old in before.items() if (after.state_dict()[n] != old.half()).any()]
    assert not changed
    assert after.gate.weight.any()
    with pytest.raises(WorldserveError, match="no place for the checkpoint's pos_s"):
        Run(recording, tmp_path / "other", recipe, CPU, 0, load_checkpoint("flappy-mini"))
    with pytest.raises(WorldserveError, match="name one with --from"):
        Run(recording, tmp_path / "other", recipe, CPU, 0)


def test_a_killed_run_resumes_exactly_and_learns(recording, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    flags = [*QUICK, "--steps", "60"]
    figures("train", recording, whole, *flags)
    with subprocess.Popen(
        [*WORLDSERVE, "train", recording, killed, *flags, "--save-seconds", "0"]
    ) as process:
        wait_until((killed / STATE_FILE).exists, 120)
        process.kill()
    assert figures("train", recording, killed, *flags)["steps"] == 60
    assert (killed / "weights.safetensors").read_bytes() == (
        whole / "weights.safetensors"
    ).read_bytes()
    held_out = [loss for _, _, loss in torch.load(killed / STATE_FILE)["history"] if loss]
    assert held_out[-1] < held_out[0]
    assert all(PIL.Image.open(killed / name).width > 500 for name in ("loss.png", "rollout.png"))


@pytest.mark.parametrize("recipe", ["tiny", "small"])
def test_two_ranks_train_one_model(recording, tmp_path, recipe):
    flags = [*QUICK, "--recipe", recipe, "--batch", "4", "--steps", "10", "--json"]
    command = [*TORCHRUN, "train", recording, tmp_path / "two", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout[result.stdout.index("{") :])["steps"] == 10  # printed once
    assert run("train", recording, tmp_path / "one", *flags).returncode == 0
    one, two = (load_checkpoint(str(tmp_path / name)).network.out.weight for name in ("one", "two"))
    assert (one - two).norm() > 0.05 * one.norm()  # the second rank's windows counted


def test_another_game_goes_from_recording_to_play(tmp_path):
    games, world, film = tmp_path / "games", tmp_path / "lake", tmp_path / "lake.mp4"
    figures(
        "record", games, "--env", "FrozenLake-v1", "--frames", 200, "--size", 64, "--workers", 1
    )
    trained = figures("train", games, world, "--steps", 20, "--device", "cpu")
    assert trained["outputs"] == "observation, reward, ended"
    with serve(world, "--no-compile") as server:
        with Client(server.address) as client, client.open() as lake:
            assert list(client.describe().world.info) == ["observation"]
            frame = lake.step(["action-1"])
        assert frame.reward in (0, 1)
        assert frame.info["observation"] in range(16)
        played = figures(
            "play", server.address, "--keys", "action-1*2 . action-3", "--frames", 12, "-o", film
        )
        assert "no autopilot" in run("play", server.address).stderr
    assert played["frames"] == 12
    assert film.stat().st_size > 1000
    brief = "--games", 2, "--frames", 20, "--decisions", 0, "--no-compile"
    checked = figures("eval", world, *brief, "--video", tmp_path / "eval.gif")
    assert checked["checks"][0]["model"] < 40


@pytest.mark.parametrize(
    ("env", "cause"), [("Nope-v0", "cannot make"), ("CartPole-v9", "cannot make")]
)
def test_a_game_that_cannot_be_recorded(tmp_path, env, cause):
    result = run("record", tmp_path, "--env", env)
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


class Killed(BaseException):
    pass


def test_a_run_killed_at_any_point_of_any_save_ends_with_the_same_files(tmp_path, monkeypatch):
    recipe = find_recipe(str(STORED / "recipe.json")).model_copy(update={"steps": 2})
    monkeypatch.setattr(f"{Run.__module__}.STEPS_PER_REPORT", 1)
    monkeypatch.setattr(  # drawing it would take most of the time
        "matplotlib.figure.Figure.savefig",
        lambda figure, png, format: png.write(figure.axes[0].lines[0].get_xydata().tobytes()),
    )
    replace, renames, fatal = Path.replace, [], None

    def replace_or_die(partial, path):
        renames.append(path.name)
        if len(renames) == fatal:
            raise Killed
        return replace(partial, path)

    def train(folder):
        renames.clear()
        return list(Run(STORED / "recording", folder, recipe, CPU, 0).train(None, 0))

    def files(folder):
        return {p.name: p.name == STATE_FILE or p.read_bytes() for p in folder.glob("[!.]*")}

    monkeypatch.setattr(Path, "replace", replace_or_die)
    last = train(whole := tmp_path / "whole/run")[-1]
    assert sorted(renames) == sorted([*files(whole)] * 2)  # two saves, and each file by a rename
    for point in range(1, len(renames) + 1):
        folder, fatal = tmp_path / f"{point}/run", point
        with pytest.raises(Killed):
            train(folder)
        fatal = None
        for report in train(folder)[-1:]:  # none, if the kill left nothing out of date
            assert (report.step, report.held_out_loss) == (last.step, last.held_out_loss)
        assert files(folder) == files(whole)
    assert (train(whole), renames) == ([], [])


def test_the_command_finishes_a_last_save_and_only_then_calls_the_run_finished(tmp_path):
    recipe = STORED / "recipe.json"
    short = find_recipe(str(recipe)).model_copy(update={"steps": 1})
    list(Run(STORED / "recording", tmp_path, short, CPU, 0).train(None, 1e9))
    for path in set(tmp_path.iterdir()) - {tmp_path / STATE_FILE}:
        path.unlink()
    command = "train", STORED / "recording", tmp_path, *QUICK, "--recipe", recipe, "--steps", 1
    assert figures(*command)["steps"] == 1
    assert "is finished" in run(*command).stderr


def test_a_recording_without_rewards_or_endings_is_pointed_out(tmp_path):
    result = run("train", STORED / "recording", tmp_path, *QUICK, "--steps", 1)
    assert result.returncode == 0
    assert "learns no rewards" in result.stderr
    assert "will never end" in result.stderr


def test_a_stopped_run_says_what_it_kept_and_where_it_resumes(tmp_path):
    command = ["train", STORED / "recording", tmp_path, *QUICK, "--save-seconds", "0"]
    with subprocess.Popen(
        [*WORLDSERVE, *command, "--steps", "100000"], stderr=subprocess.PIPE, text=True
    ) as process:
        wait_until((tmp_path / "config.json").exists, 300)
        process.send_signal(signal.SIGINT)
        step = int(re.search(r"to resume at step (\d+)", process.communicate()[1])[1])
    resumed = run(*command, "--steps", step + 20).stderr
    assert step <= int(re.search(r"resuming at step (\d+)", resumed)[1]) <= step + 10


def test_a_state_of_a_later_version_is_refused_and_kept(tmp_path):
    state = torch.load(STORED / "run" / STATE_FILE) | {"format_version": 99}
    torch.save(state, tmp_path / STATE_FILE)
    with pytest.raises(WorldserveError, match="99, needs a newer worldserve"):
        Run(STORED / "recording", tmp_path, RECIPES["tiny"], CPU, 0)
    assert torch.load(tmp_path / STATE_FILE)["format_version"] == 99


def test_a_version_1_run_from_flappy_mini_resumes_although_that_has_gained_a_readout(
    recording, tmp_path
):
    recipe = RECIPES["flappy-mini-gate"].model_copy(update={"steps": 1, "batch": 1, "window": 4})
    source = load_checkpoint("flappy-mini")
    begun = Run(recording, tmp_path, recipe, CPU, 0, source.without_outputs())
    list(begun.train(None, 1e9))
    torch.save(torch.load(tmp_path / STATE_FILE) | {"format_version": 1}, tmp_path / STATE_FILE)
    assert Run(recording, tmp_path, recipe, CPU, 0, source)._trainer.position.step == 1
