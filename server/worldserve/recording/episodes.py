"""A recording: `recording.json`, and one compressed numpy archive per game.

`Recording` reads one of any size and of either version in flat memory:

    recording = Recording(folder)          # reads no frames
    rules = recording.header.world         # `GameRules`: the keys, axes and named numbers
    trained, held_out = recording.split(8) # lists of `StoredGame`
    game = trained[0]
    window = game[10:22]                   # an `Episode`; only the chunks under it are unpacked
    facts = game.without_frames()          # a whole game's keys, rewards and so on, cheaply
    keys = rules.held(window.actions)      # bool [12, K]

Unpacked chunks stay in a cache of `cache_bytes`, so a recording that fits is read from disk once.
Any thread may read, and unpacking releases the GIL.
"""

import io
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from cachetools import LRUCache
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray
from pydantic import PositiveInt

from worldserve.errors import WorldserveError, explain
from worldserve.files import write_atomically
from worldserve.model.game_rules import GameRules
from worldserve.model.settings import Settings

HEADER_FILE = "recording.json"
START_COUNT = 8
CHUNK_FRAMES = 16  # about one training window
CACHE_BYTES = 1 << 30


class Header(Settings):
    format_version: Literal[1, 2] = 2
    size: int
    world: GameRules
    starts: PositiveInt = START_COUNT  # how many openings a checkpoint should get


class Step(NamedTuple):
    """One row of an `Episode`."""

    frame: NDArray[np.uint8]
    action: int = 0
    axes: tuple[float, ...] = ()
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    numbers: tuple[float, ...] = ()


class Episode:
    """A game, or part of one, in memory. Row i of each array is about frame i.

    Action i and axes i made frame i, and earned reward i. A game's first frame has action 0 and
    reward 0. Rewards and endings are all 0 unless the rules say `has_rewards` and `has_endings`.
    """

    frames: NDArray[np.uint8]  # [N, S, S, 3]
    actions: NDArray[np.int64]  # [N]: `GameRules.held` gives the keys
    axes: NDArray[np.float32]  # [N, A], in the units of `GameRules.axes`
    rewards: NDArray[np.float32]  # [N]
    # [N]: the game is over. Flappy Bird has some frames after its end, and it is true in them all.
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]  # [N]: the game was cut off here, which is no ending to learn
    numbers: NDArray[np.float32]  # [N, M], as `GameRules.numbers` names them; NaN if not known

    def __init__(
        self,
        frames: Any,
        actions: Any,
        axes: Any = None,
        rewards: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        numbers: Any = None,
    ) -> None:
        def array(values: Any, kind: type, *columns: int) -> NDArray[Any]:
            return np.asarray(
                np.zeros((len(actions), *columns)) if values is None else values, kind
            )

        self.frames, self.actions = np.asarray(frames), array(actions, np.int64)
        self.axes, self.rewards = array(axes, np.float32, 0), array(rewards, np.float32)
        self.terminated, self.truncated = array(terminated, bool), array(truncated, bool)
        self.numbers = array(numbers, np.float32, 0)

    @classmethod
    def of(cls, steps: Sequence[Step]) -> Self:
        return cls(*zip(*steps, strict=True))

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, part: slice) -> "Episode":
        return Episode(**{name: array[part] for name, array in vars(self).items()})

    def steps(self) -> list[tuple[NDArray[np.uint8], int]]:
        return list(zip(self.frames, self.actions.tolist(), strict=True))


class _Cache:
    def __init__(self, most_bytes: int) -> None:
        self._kept = LRUCache[tuple[Path, str], tuple[Any, int]](most_bytes, lambda kept: kept[1])
        self._lock = threading.Lock()

    def get(self, key: tuple[Path, str], read: Callable[[], tuple[Any, int]]) -> Any:
        """`read` gives the value and its size in bytes."""
        with self._lock:
            kept = self._kept.get(key)
        if kept is None:
            kept = read()
            if kept[1] <= self._kept.maxsize:
                with self._lock:
                    self._kept[key] = kept
        return kept[0]


@dataclass(frozen=True)
class StoredGame:
    """A game on disk. Slice it as an `Episode` to read that part; `game[:]` reads it all."""

    path: Path
    header: Header
    rows: range  # of the file
    chunk_frames: int | None  # None if the frames are one array, as in version 1
    cache: _Cache = field(repr=False)

    @classmethod
    def open(cls, path: Path, header: Header, cache: _Cache | None = None) -> Self:
        with _archive(path) as archive:
            chunk_frames = None if "frames" in archive else int(archive["chunk_frames"])
            return cls(
                path, header, range(len(archive["actions"])), chunk_frames, cache or _Cache(0)
            )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> Episode:
        rows, whole = self.rows[part], self._facts()
        step = self.chunk_frames or len(whole)
        episode = whole[rows.start : rows.stop : rows.step]
        episode.frames = np.empty((len(rows), self.header.size, self.header.size, 3), np.uint8)
        chunks, places = np.divmod(np.array(rows, int), step)
        for number in np.unique(chunks).tolist():
            chunk = self._chunk(number, min(step, len(whole) - number * step))
            episode.frames[chunks == number] = chunk[places[chunks == number]]
        return episode

    def without_frames(self) -> Episode:
        """The whole game, with frames of no pixels."""
        return self._facts()[self.rows.start : self.rows.stop]

    def _facts(self) -> Episode:
        def read() -> tuple[Episode, int]:
            with _archive(self.path) as archive:
                facts = _read_facts(archive, self.header.world)
            return facts, sum(array.nbytes + 200 for array in vars(facts).values())

        facts: Episode = self.cache.get((self.path, "facts"), read)
        return facts

    def _chunk(self, number: int, length: int) -> NDArray[np.uint8]:
        name, size = f"frames-{number}" if self.chunk_frames else "frames", self.header.size

        def read() -> tuple[NDArray[np.uint8], int]:
            with _archive(self.path) as archive:
                frames = archive[name]
                if frames.dtype != np.uint8 or frames.shape != (length, size, size, 3):
                    raise ValueError(f"it does not hold one {size} px frame for each action")
            return frames, frames.nbytes

        chunk: NDArray[np.uint8] = self.cache.get((self.path, name), read)
        return chunk


class Recording:
    def __init__(self, folder: Path, cache_bytes: int = CACHE_BYTES) -> None:
        self.header, cache = read_header(folder), _Cache(cache_bytes)
        paths = sorted(folder.glob("game-*.npz"))
        self.games = [StoredGame.open(path, self.header, cache) for path in paths]

    def split(self, held_out: int) -> tuple[list[StoredGame], list[StoredGame]]:
        """Games to train on and games to hold out, which are the first, and at most a quarter.

        Of a single game, the first quarter is held out.
        """
        if not self.games:
            raise WorldserveError("the recording has no games")
        if len(self.games) == 1:
            game, cut = self.games[0], len(self.games[0]) // 4
            return [replace(game, rows=game.rows[cut:])], [replace(game, rows=game.rows[:cut])]
        held_out = max(1, min(held_out, len(self.games) // 4))
        return self.games[held_out:], self.games[:held_out]


@contextmanager
def _archive(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, NpzFile(file) as archive:
            yield archive
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise WorldserveError(f"cannot read {path}: {explain(error)}") from None


def _read_facts(archive: NpzFile, rules: GameRules) -> Episode:
    """Only what the rules promise."""
    actions = archive["actions"]
    if (
        actions.ndim != 1
        or (actions % 1).any()
        or not 0 <= actions.min() <= actions.max() < rules.action_count
    ):
        raise ValueError(f"it holds an action that {HEADER_FILE} has no key for")
    columns: dict[str, tuple[int, ...]] = {
        **({"axes": (len(rules.axes),)} if rules.axes else {}),
        **({"rewards": ()} if rules.has_rewards else {}),
        **({"terminated": (), "truncated": ()} if rules.has_endings else {}),
        **({"numbers": (len(rules.numbers),)} if rules.numbers else {}),
    }
    arrays = {name: archive[name] for name in columns}
    for name, array in arrays.items():
        if array.shape != (shape := (len(actions), *columns[name])):
            raise ValueError(f"its {name} have the shape {array.shape}, not {shape}")
    return Episode(np.empty((len(actions), 0, 0, 3), np.uint8), actions, **arrays)


def openings(
    games: Sequence[Episode | StoredGame], frames: int, count: int = START_COUNT
) -> list[Episode]:
    """A checkpoint's starts, of one length. Long games began well, so they are fair.

    Pass `Header.starts` as the count. With `frames=1` the world starts where the game does; with
    more, its first moves have been made for the player, which matters in a short game.
    """
    games = sorted(games, key=len, reverse=True)[:count]
    return [game[: min(frames, len(games[-1]))] for game in games]


def starts_from(games: Sequence[Episode], frames: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The frames and the actions of `openings`."""
    starts = openings(games, frames)
    return (
        torch.from_numpy(np.stack([start.frames for start in starts])),
        torch.from_numpy(np.stack([start.actions for start in starts])),
    )


def read_header(folder: Path) -> Header:
    path = folder / HEADER_FILE
    try:
        return Header.model_validate_json(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise WorldserveError(f"{folder} is not a recording: it has no {HEADER_FILE}") from None
    except (OSError, ValueError) as error:
        raise WorldserveError(f"cannot read {path}: {explain(error)}") from None


def write_header(folder: Path, header: Header) -> None:
    write_atomically(folder / HEADER_FILE, header.model_dump_json(indent=2).encode())


def episode_path(folder: Path, number: int) -> Path:
    return folder / f"game-{number:06}.npz"


def write_episode(folder: Path, number: int, episode: Episode) -> None:
    arrays: dict[str, Any] = vars(episode) | {"chunk_frames": CHUNK_FRAMES}
    frames, archive = arrays.pop("frames"), io.BytesIO()
    for chunk, first in enumerate(range(0, len(frames), CHUNK_FRAMES)):
        arrays[f"frames-{chunk}"] = frames[first : first + CHUNK_FRAMES]
    np.savez_compressed(archive, **arrays)
    write_atomically(episode_path(folder, number), archive.getvalue())


def read_recording(folder: Path) -> tuple[Header, list[Episode]]:
    """All of a recording that is small enough to hold in memory."""
    recording = Recording(folder, cache_bytes=0)
    return recording.header, [game[:] for game in recording.games]
