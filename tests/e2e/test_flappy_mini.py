"""The bundled world plays like the game."""

import numpy as np
import PIL.Image
import pytest

from tests.processes import figures, run
from worldserve.recording.flappy import sight
from worldserve_client import Client

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(3))
def test_a_tap_lifts_the_bird_at_once_and_never_tapping_ends_the_game(mini, seed):
    with Client(mini.address) as client:
        falling = client.open(seed=seed, codec="raw")
        for _ in range(20):
            before = sight.bird_row(falling.step().image)
        tapped = falling.fork()
        assert (
            sight.bird_row(tapped.step(["flap"]).image)
            < before
            < sight.bird_row(falling.step().image)
        )
        assert any(falling.step().ended for _ in range(60 - 21))


def test_pipes_scroll_at_the_games_speed(mini):
    with Client(mini.address) as client:
        world = client.open(seed=0, codec="raw")
        lefts = [sight.pipes(world.step().image)[0].left for _ in range(28)]
    assert (np.diff(lefts) < 0).all()
    assert lefts[0] - lefts[27] == pytest.approx(27 * 4 * 128 / 288, abs=1)


def test_the_checks(tmp_path):
    result = figures(
        "eval", "--games", 4, "--frames", 330, "--decisions", 16, "--video", tmp_path / "a.mp4"
    )
    model, real = (
        {row["check"]: row[side] for row in result["checks"]} for side in ("model", "real_game")
    )
    assert real["median survival, frames"] >= 300
    assert model["median survival, frames"] >= 300
    assert model["new pipe appears, share"] >= 0.99
    assert model["wall frames, share"] <= 0.0005
    assert model["spread of new gaps, px"] >= 0.7 * real["spread of new gaps, px"]
    assert model["gap drift across the screen, px"] < 0.5
    assert model["specks in the sky, px a frame"] < 1
    assert model["bird miss over 40 frames, px"] < 1
    assert model["a crash ends the game, share"] == 1
    assert model["pixel error 1 ahead, of 255"] < 0.5
    assert model["ranking of actions, Spearman's rho"] >= 0.7


def test_play_films_the_autopilot_or_a_script(mini, tmp_path):
    flown = figures("play", mini.address, "--frames", 90, "-o", tmp_path / "a.gif")
    assert (flown["frames"], flown["ended"], PIL.Image.open(tmp_path / "a.gif").n_frames) == (
        90,
        False,
        91,
    )
    assert figures("play", mini.address, "--keys", ".", "-o", tmp_path / "b.gif")["ended"]
    for flags, cause in (
        (["--keys", "flap*x"], "cannot read"),
        (["--keys", "fly"], "unknown key"),
        (["-o", "a.avi"], ".mp4"),
    ):
        assert cause in run("play", mini.address, *flags, cwd=tmp_path).stderr
