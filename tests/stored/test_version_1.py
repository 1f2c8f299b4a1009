"""Files that the first release stored still open, and mean what they meant. See v1/write.py."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.training.choice import find_recipe
from worldserve.families.pixel.training.run import STATE_FILE, Run
from worldserve.model.interface import Action, Start
from worldserve.model.registry import find, load_model
from worldserve.recording.episodes import read_recording
from worldserve.runtime.device import Runtime
from worldserve.service.messages import read_start
from worldserve_client.v1 import world_pb2 as pb

STORED = Path(__file__).parent / "v1"
CASES = json.loads((STORED / "cases.json").read_text())
CPU = Runtime(torch.device("cpu"))
SEED = 7


@cache
def stored_model(name):
    return load_model(name if name == "flappy-mini" else str(STORED / name), CPU, 1)


def action(keys=(), mouse=(0.0, 0.0), prompt=None):
    return Action(frozenset(keys), tuple(mouse), prompt)


def holds(now, then):
    """Whether every stored field kept its value. Later versions may add fields."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("folder", ["pixel", "wan", "run"])
def test_a_config_keeps_every_field(folder):
    stored = json.loads((STORED / folder / "config.json").read_text())
    assert holds(find(str(STORED / folder)).config.model_dump(mode="json"), stored)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] if "wan" in name else []) for name in CASES],
)
def test_a_checkpoint_save_or_backup_gives_the_frames_that_it_gave(name):
    case = CASES[name]
    model = stored_model(case["model"])
    if "save" in case:
        start = read_start(pb.Start(save=(STORED / case["save"]).read_bytes()), model.description)
    else:
        start = Start(**case["start"])
    shown = [model.open(0, model.prepare(start))[1]]
    for move in case["script"]:
        shown += model.advance([0], [model.prepare(action(**move))])[0]
    for picture in shown:
        if picture.wait:
            picture.wait()
    assert [picture.index for picture in shown] == case["indices"]
    with np.load(STORED / "frames.npz") as frames:
        error = np.abs(np.stack([picture.image for picture in shown]).astype(int) - frames[name])
    assert error.max() <= 2
    assert error.mean() < 0.05


def test_a_recording_opens_whole():
    header, games = read_recording(STORED / "recording")
    stored = json.loads((STORED / "recording/recording.json").read_text())
    assert holds(header.model_dump(mode="json"), stored)
    files = sorted(STORED.glob("recording/game-*.npz"))
    assert len(games) == len(files) > 1
    for game, file in zip(games, files, strict=True):
        with np.load(file) as arrays:
            assert np.array_equal(game.frames, arrays["frames"])
            assert np.array_equal(game.actions, arrays["actions"])


def test_an_unfinished_run_ends_with_the_weights_that_it_would_have_had(tmp_path):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    halfway = torch.load(folder / STATE_FILE)["network"]
    fingerprint = load_checkpoint(str(folder)).fingerprint
    run = Run(STORED / "recording", folder, find_recipe(str(STORED / "recipe.json")), CPU, SEED)
    assert [report.step for report in run.train(None, 0)] == [20]
    assert load_checkpoint(str(folder)).fingerprint != fingerprint

    finished = torch.load(folder / STATE_FILE)["network"]
    with np.load(STORED / "finished-network.npz") as arrays:
        expected = {name: torch.from_numpy(array) for name, array in arrays.items()}

    def distance(weights):
        return torch.cat([(weights[name] - expected[name]).flatten() for name in expected]).norm()

    # Muon works in bf16, whose rounding differs between CPUs.
    assert distance(finished) < 0.05 * distance(halfway)


def test_flappy_mini_draws_with_the_weights_that_it_had():
    before_its_readout = load_checkpoint("flappy-mini").without_outputs()
    assert before_its_readout.fingerprint.encode() in (STORED / "flappy-mini.world").read_bytes()


def test_an_old_save_of_flappy_mini_gets_numbers_from_its_next_frame():
    model = stored_model("flappy-mini")
    opened = model.open(0, Start(save=(STORED / "flappy-mini.world").read_bytes()))[1]
    assert opened.info == {"score": 0}
    assert model.advance([0], [Action()])[0][0].info.keys() == set(model.description.info)
