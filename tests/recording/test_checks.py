import pytest
import torch

from tests.processes import figures, run
from tests.recording import corridor
from worldserve.model.tensor_slots import TensorSlots
from worldserve.recording.checks.evaluation import against_game
from worldserve.recording.dreams import Dreamer
from worldserve.recording.games import game_for
from worldserve.recording.recorder import record
from worldserve.runtime.device import Runtime

RHO, WHOLE = (
    "ranking of actions, Spearman's rho",
    "whole games with every reward and the ending right, share",
)


def checked(fault="", policy=None):
    game = game_for(corridor.ID, corridor.CELLS)
    model = TensorSlots(corridor.World(fault), Runtime(torch.device("cpu")), 7)
    found = against_game(
        Dreamer(model, game.rules), game, games=8, frames=30, decisions=24, horizon=8, policy=policy
    )
    return {row.check: row for row in found.rows}


@pytest.mark.parametrize("policy", [None, f"{corridor.__name__}:rightwards"])
def test_a_perfect_world_scores_as_the_real_game_does(policy):
    rows = checked(policy=policy)
    assert {
        RHO,
        WHOLE,
        "error of observation, 1 ahead",
        "median game length holding no key",
    } <= rows.keys()
    for row in rows.values():
        if row.real_game is not None and row.model is not None and "frozen" not in row.check:
            assert row.model == pytest.approx(row.real_game), row.check
    assert rows[RHO].model and rows["the real keys come nearer, share"].model > 0.8


def test_a_world_that_ignores_its_keys_is_found_out():
    rows = checked("deaf")
    assert rows["the real keys come nearer, share"].model == 0.5
    assert rows["decision points where the action matters"].model == 0


def test_a_world_that_pays_for_the_wrong_thing_ranks_actions_backwards():
    rows = checked("pays wrongly")
    assert rows[RHO].model < 0 and rows["unusual rewards that it gives, share"].model == 0
    assert rows["pixel error 1 ahead, of 255"].model == 0


def test_a_world_that_always_pays_is_found_out():
    rows = checked("always pays")
    assert rows["unusual rewards that it gives, share"].model == 1
    assert rows["usual rewards that it gives, share"].model == 0


def test_a_world_that_never_ends_is_found_out():
    rows = checked("endless")
    assert rows["median game length holding no key"][1:] == (30, 4)
    assert rows["real endings that it gives, share"].model == 0


@pytest.mark.slow
def test_a_model_in_a_file_is_checked_against_a_recording_alone(tmp_path):
    list(record(tmp_path / "games", corridor.ID, size=18, frames=200, seed=0, workers=1))
    command = "eval", f"{corridor.__name__}:World", "--no-compile", "--video", tmp_path / "a.gif"
    assert "give --recording or --env" in run(*command).stderr
    found = figures(*command, "--recording", tmp_path / "games")
    rows = {row["check"]: row["model"] for row in found["checks"]}
    assert (rows["pixel error 1 ahead, of 255"], rows[WHOLE]) == (0, 1) and RHO not in rows
