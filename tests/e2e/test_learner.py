import runpy
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from tests.e2e.test_examples import EXAMPLES
from worldserve.recording.games import game_for

learner = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "learner.py")))


def test_its_view_of_the_real_game_is_what_flappy_mini_was_trained_on():
    flappy, game = game_for("FlappyBird-v0", 128), learner.RealGame()
    game.reset(seed=0)
    for frame in range(45):
        *_, seen = game.step(frame % 19 == 18)
        recorded = flappy.numbers(game, None, {"score": 0})
        assert seen == pytest.approx({name: recorded[name] for name in seen})


def test_it_learns_from_true_numbers():
    game = learner.RealGame()
    weights = learner.learn(game, np.random.default_rng(0))
    assert np.median([learner.play(game, weights, seed, 500) for seed in range(3)]) == 500


@pytest.mark.slow
def test_a_policy_of_its_kind_passes_pipes_in_flappy_mini(mini):
    with gymnasium.make("worldserve/World-v0", target=mini.address) as world:
        assert learner.play(world, np.array([0.7, 0.1, -0.6]), 0, 100) == 100
