from contextlib import closing

import numpy as np
import pytest

from tests.processes import figures
from worldserve.errors import WorldserveError
from worldserve.model.interface import Action
from worldserve.recording.episodes import read_recording
from worldserve.recording.flappy import sight
from worldserve.recording.game import Game
from worldserve.recording.games import game_for
from worldserve.recording.players import Control, policy_player
from worldserve.recording.recorder import record


def played(game, frames, player=None):
    with closing(game.make_env()) as env:
        return game.play(env, np.random.default_rng(3), frames, player)


def test_frozen_lake_without_slipping_pays_at_the_goal_and_ends_there():
    game, way = game_for("FrozenLake-v1", 16, {"is_slippery": False}), iter([1, 1, 2, 1, 2, 2])
    episode = played(game, 50, lambda _: Control(next(way)))
    assert episode.rewards.tolist() == episode.terminated.tolist() == [0] * 6 + [1]
    assert episode.numbers[:, 0].tolist() == [0, 4, 8, 9, 13, 14, 15]
    assert not episode.truncated.any()


def test_an_argument_that_the_game_does_not_take_is_named():
    with pytest.raises(WorldserveError, match="is_slipery"):
        game_for("FrozenLake-v1", 16, {"is_slipery": False}).make_env()


def test_pendulum_has_a_torque_and_is_cut_off_rather_than_ended(tmp_path):
    game = game_for("Pendulum-v1", 16)
    (policy := tmp_path / "push.py").write_text("def hard(observation): return [5.0]")
    with closing(game.make_env()) as env:
        episode = played(game, 6, policy_player(f"{policy}:hard", env))
    assert episode.axes[:, 0].tolist() == [0, 2, 2, 2, 2, 2]
    assert episode.truncated.tolist() == [0] * 5 + [1] and not episode.terminated.any()
    assert game.rules.axis_values(Action(axes={"torque": -9})) == (-2,)


def test_pong_has_its_own_keys_and_their_combinations():
    rules = game_for("ALE/Pong-v5", 16).rules
    assert {key.name: key.bindings[0] for key in rules.keys} == {
        "left": "ArrowLeft",
        "right": "ArrowRight",
        "fire": "Space",
    }
    held = [set(), {"fire"}, {"right"}, {"left"}, {"fire", "right"}, {"fire", "left"}]
    assert [rules.action_number(keys) for keys in held] == list(range(6))
    assert rules.held(np.array([[4, 0]])).tolist() == [[[False, True, True], [False] * 3]]


@pytest.mark.slow
@pytest.mark.parametrize("background", ["day", "night", None])
def test_flappy_birds_quick_picture_is_the_one_that_it_renders(background):
    game = game_for("FlappyBird-v0", 128, {"background": background})
    quick, plain = game.make_env(), Game.make_env(game, use_lidar=False, disable_env_checker=True)
    for env in (quick, plain):
        env.reset(seed=0)
        for frame in range(25):
            env.step(frame % 12 == 0)
    assert np.array_equal(game.picture(quick), plain.render())


def test_flappy_birds_numbers_agree_with_its_frames():
    episode = played(game_for("FlappyBird-v0", 128), 120)
    alive = episode[5 : (~episode.terminated).sum()]
    assert len(alive) > 20
    for frame, (bird_y, _, gap_x, gap_y, _) in zip(alive.frames, alive.numbers, strict=True):
        pipe = min(sight.pipes(frame), key=lambda pipe: abs(pipe.left - gap_x))
        assert sight.bird_row(frame) == pytest.approx(bird_y, abs=2.5)
        assert (pipe.left, pipe.gap_top + pipe.gap_rows / 2) == pytest.approx((gap_x, gap_y), abs=2)
    assert np.allclose(np.diff(alive.numbers[:, 0]), alive.numbers[1:, 1])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def play(observation): return 2", r"answered 2, which is not in Discrete\(2\)"),
        ("def play(observation): return None", "answered None"),
        ("def play(frame, info): return info['nope']", r"KeyError: 'nope' \(.*py:1, in play\)"),
        ("def other(observation): return 0", "has no function play"),
    ],
)
def test_a_mistake_in_a_policy_is_named_and_leaves_no_folder(tmp_path, source, words):
    (policy := tmp_path / f"{tmp_path.name}.py").write_text(source)
    with pytest.raises(WorldserveError, match=words):
        next(
            record(
                tmp_path / "out",
                "CartPole-v1",
                size=16,
                frames=9,
                seed=0,
                workers=1,
                policy=f"{policy}:play",
            )
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_policy_plays_the_recorded_games(tmp_path):
    (policy := tmp_path / "balance.py").write_text(
        "class Lean:\n    def __call__(self, seen): return int(seen[2] + seen[3] > 0)"
    )
    flags = "--env CartPole-v1 --env-arg sutton_barto_reward=True --size 16 --frames 1 --workers 1"
    figures(
        "record",
        tmp_path / "out",
        *flags.split(),
        "--game-frames",
        50,
        "--starts",
        2,
        "--policy",
        f"{policy}:Lean",
    )
    header, games = read_recording(tmp_path / "out")
    assert header.starts == 2 and header.world.environment_arguments == {
        "sutton_barto_reward": True
    }
    assert all(len(game) == 50 and game.truncated[-1] and not game.rewards.any() for game in games)
