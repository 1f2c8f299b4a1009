import tracemalloc

import numpy as np
import pytest

from worldserve.errors import WorldserveError
from worldserve.model.description import Axis, Key
from worldserve.model.game_rules import GameRules, Number
from worldserve.recording.episodes import Episode, Header, Recording, write_episode, write_header

RULES = GameRules(
    title="Any",
    keys=(Key(name="a"), Key(name="b")),
    combinations="any",
    axes=(Axis(name="turn"),),
    numbers=(Number(name="x"), Number(name="y")),
    has_rewards=True,
    has_endings=True,
)


def stored(folder, lengths, size=8):
    rng, games = np.random.default_rng(0), []
    write_header(folder, Header(size=size, world=RULES))
    for number, n in enumerate(lengths):
        frames = np.broadcast_to(
            rng.integers(256, size=(n, 1, 1, 3), dtype=np.uint8), (n, size, size, 3)
        )
        flags = rng.random((2, n)) < 0.5
        games.append(
            Episode(
                frames,
                rng.integers(4, size=n),
                rng.random((n, 1)),
                rng.random(n),
                *flags,
                rng.random((n, 2)),
            )
        )
        write_episode(folder, number, games[-1])
    return games


def same(one, other):
    return all(np.array_equal(array, vars(other)[name]) for name, array in vars(one).items())


@pytest.mark.parametrize("cache_bytes", [0, 5000, 10**6])
def test_any_part_of_a_game_reads_back_as_it_was_written(tmp_path, cache_bytes):
    games, rng = stored(tmp_path, [1, 16, 17, 70]), np.random.default_rng(1)
    for game, on_disk in zip(games, Recording(tmp_path, cache_bytes).games, strict=True):
        assert same(game, on_disk[:])
        for first, last in rng.integers(-80, 80, (20, 2)):
            assert same(game[first:last], on_disk[first:last])


def test_reading_takes_no_more_memory_than_the_cache(tmp_path):
    stored(tmp_path, [200] * 10, size=64)  # 25 MB
    tracemalloc.start()
    for game in Recording(tmp_path, cache_bytes=10**6).games:
        for first in range(0, 200, 20):
            assert len(game[first : first + 12]) == 12
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5e6


def test_a_single_game_is_split_for_held_out_data(tmp_path):
    (game,) = stored(tmp_path, [100])
    (trained,), (held_out,) = Recording(tmp_path).split(8)
    assert same(held_out[:], game[:25]) and same(trained[5:], game[30:])
    assert np.array_equal(trained.without_frames().rewards, game.rewards[25:])


def test_an_array_of_the_wrong_shape_is_named(tmp_path):
    (game,) = stored(tmp_path, [5])
    game.numbers = game.numbers[:, :1]
    write_episode(tmp_path, 0, game)
    with pytest.raises(WorldserveError, match=r"game-000000.npz.*numbers have the shape"):
        Recording(tmp_path).games[0][:]
