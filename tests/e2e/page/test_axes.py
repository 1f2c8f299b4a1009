"""Continuous axes and combinations of keys, from each client to the model."""

from contextlib import closing

import numpy as np
import pytest

from tests.e2e.page.chromium import in_state, shoot
from tests.e2e.page.test_scores import numbers
from tests.processes import figures, serve, wait_until
from tests.recording import steered
from worldserve_client import Client, InvalidRequestError
from worldserve_client.gym import WorldEnv, WorldVectorEnv

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served():
    with serve(f"{steered.__file__}:Steered", "--no-compile", "--device", "cpu") as server:
        yield server


def test_the_pointers_place_over_the_picture_sets_the_axes(visit, served):
    page = visit(served.url, script="")
    in_state(page, "ready")
    page.keyboard.press("Space")
    box = page.locator("#stage").bounding_box()

    def axes_become(torque, gas):
        def shown():
            return [float(numbers(page).get(name, "nan")) for name in ("torque", "gas")]

        wait_until(lambda: shown() == pytest.approx([torque, gas], abs=0.05))

    page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 0.25 * box["height"])
    axes_become(-1, 0.5)
    page.keyboard.down("ArrowLeft")
    wait_until(lambda: numbers(page)["left"] == "1")
    axes_become(-1, 0.5)
    shoot(page, "axes")
    page.mouse.move(0, 0)
    axes_become(0, 0)


def test_axes_are_clipped_checked_and_held_in_real_time(served):
    with Client(served.address) as client:
        world = client.open()
        assert world.step(axes={"torque": 9}).info == {"left": 0, "fire": 0, "torque": 2, "gas": 0}
        for axes, words in (({"brake": 1}, "unknown axis"), ({"gas": np.nan}, "not finite")):
            with pytest.raises(InvalidRequestError, match=words):
                world.step(axes=axes)
        live = client.open(realtime=True)
        live.step(axes={"gas": 0.5})
        live.tap("fire")
        assert {live.receive().info["gas"] for _ in range(12)} == {0.5}


def test_gymnasium_takes_the_games_own_actions_or_a_flag_for_each_key(served):
    with WorldEnv(served.address) as env:
        assert env.action_space["keys"].n == 3 and env.action_space["axes"].low.tolist() == [-2, 0]
        info = env.step({"keys": 2, "axes": [-1.5, 1]})[-1]
        assert info == {"left": 1, "fire": 1, "torque": -1.5, "gas": 1}
    with closing(WorldVectorEnv(2, served.address, combine_keys=True)) as envs:
        envs.reset()
        info = envs.step({"keys": np.array([[1, 0], [1, 1]]), "axes": np.eye(2)})[-1]
        assert [info[name].tolist() for name in ("fire", "torque")] == [[0, 1], [1, 0]]


def test_a_script_for_play_sets_axes(served, tmp_path):
    film = tmp_path / "film.gif"
    played = figures("play", served.address, "--keys", "fire+torque=-.5", "--frames", 2, "-o", film)
    assert played["frames"] == 2
