import json
import re

import pytest
import torch

from tests.model.examples import DRIFT
from tests.processes import run
from worldserve import Runtime
from worldserve.model.check import check_model
from worldserve.model.registry import load_for_timing

EXAMPLES = "tests.model.examples"
MISTAKES = {
    "NoDescription": ("loading", "needs description ="),
    "PlainNumber": ("loading", r"state\['x'\] is of type float.*torch.tensor"),
    "IgnoresImages": ("loading", "images=None"),
    "FloatFrames": ("shapes and types", "make it uint8"),
    "ColoursFirst": ("shapes and types", "put the colours last"),
    "WrongSize": ("shapes and types", r"asks for \[1, 8, 16, 3\]"),
    "NumpyFrames": ("shapes and types", "torch.from_numpy"),
    "NoStep": ("shapes and types", "return worldserve.Step"),
    "LostState": ("shapes and types", r"return all of \['x'\]"),
    "GrowingState": ("shapes and types", r"has shape \[1, 1\]: keep its shape \[1\]"),
    "OtherType": ("shapes and types", "use one type in both"),
    "OneReward": ("shapes and types", "a number a world"),
    "OneWorldOnly": ("shapes and types", r"only one element tensors.* \(examples.py:\d+, in"),
    "Exploding": ("shapes and types", r"state\['x'\] became NaN or infinite"),
    "GlobalNoise": ("same seed, same frames", "torch's generator.*inputs.randn"),
    "RareNoise": ("same seed, same frames", "numpy.random: use inputs.randn"),
    "UnseededReset": ("same seed, same frames", "in reset from torch or the seed"),
    "MemoryOnSelf": ("no shared state", "nothing of it on self"),
    "BatchMean": ("batched equals alone", "depends on who shares its batch"),
    "BatchSize": ("batched equals alone", "different in a batch than alone"),
    "ShallowFork": ("fork", "the original's picture .* must copy all"),
    "PartialSave": ("save and restore", "must hold all of a world"),
    "OtherWeightsEachLoad": ("save and restore", "each load must give the same weights"),
    "HugeState": ("save and restore", "keep less in the state"),
    "Slow": ("speed", "lower fps to"),
}


def findings(name):
    return list(check_model(lambda _: load_for_timing(name, Runtime(torch.device("cpu")))))


@pytest.mark.parametrize("name", MISTAKES)
def test_each_mistake_fails_its_own_check_and_is_told_what_to_change(name):
    check, advice = MISTAKES[name]
    (failure,) = [each for each in findings(f"{EXAMPLES}:{name}") if each.result == "failed"]
    assert failure.check == check
    assert re.search(advice, failure.detail), failure.detail


@pytest.mark.parametrize("name", ["Dot", "Film", "SavingCounter"])
def test_a_sound_model_passes_every_check(name):
    assert {each.result for each in findings(f"{EXAMPLES}:{name}")} == {"ok"}


def test_a_model_without_saves_is_not_failed_for_it():
    skipped = [each for each in findings(f"{EXAMPLES}:Counter") if each.result != "ok"]
    assert [each[:2] for each in skipped] == [("fork", "skipped"), ("save and restore", "skipped")]


@pytest.mark.slow
@pytest.mark.parametrize("name", [DRIFT, "random:tiny", "random:dreamforge-tiny"])
def test_the_example_and_the_built_in_families_pass(name):
    assert {each.result for each in findings(name) if each.check != "speed"} == {"ok"}


@pytest.mark.slow
def test_the_command():
    passing = run("check", f"{EXAMPLES}:Film", "--set", "lasts=20", "--no-compile", "--json")
    assert (passing.returncode, json.loads(passing.stdout)["passed"]) == (0, True)
    failing = run("check", f"{EXAMPLES}:OneWorldOnly")
    assert failing.returncode == 1
    assert failing.stdout.splitlines()[1].startswith("failed  shapes and types: ")
    assert "examples.py" in failing.stderr
