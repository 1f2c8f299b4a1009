"""Turns videos and their key logs into the games of a recording."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from worldserve.errors import WorldserveError
from worldserve.model.description import Axis, Key, bind
from worldserve.model.game_rules import MOST_KEYS_AT_ONCE, MOUSE_AXES, GameRules, Number
from worldserve.recording.captures.footage import Footage
from worldserve.recording.captures.key_log import (
    INFO,
    REWARD,
    SUMMED,
    TERMINATED,
    Track,
    read_key_log,
)
from worldserve.recording.episodes import Episode, Header
from worldserve.recording.recorder import convert
from worldserve.recording.unfinished import Plan

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm", ".avi", ".m4v", ".flv", ".ts", ".gif")
LOG_SUFFIXES = (".csv", ".tsv", ".txt")
_BINDINGS = {"shift": ("ShiftLeft", "ShiftRight"), "enter": ("Enter",), "tab": ("Tab",)}


@dataclass(frozen=True)
class Capture:
    footage: Footage
    log: Path
    tracks: dict[str, Track]


def find_pairs(video: Path, keys: Path | None) -> list[tuple[Path, Path]]:
    """A video's log is `keys`, or else the file of its name in that folder or beside it."""
    for path in filter(None, (video, keys)):
        if not path.exists():
            raise WorldserveError(f"there is no {path}")
    if keys and not keys.is_dir():
        if video.is_dir():
            raise WorldserveError("with a folder of videos, --keys must be a folder too")
        return [(video, keys)]
    videos = _files(video, VIDEO_SUFFIXES) if video.is_dir() else [video]
    if not videos:
        raise WorldserveError(f"{video} holds no video ({', '.join(VIDEO_SUFFIXES)})")
    logs: dict[str, list[Path]] = {}
    for log in _files(keys or videos[0].parent, LOG_SUFFIXES):
        logs.setdefault(log.stem.lower(), []).append(log)
    for each in videos:
        if len(found := logs.get(each.stem.lower(), [])) != 1:
            raise WorldserveError(
                f"{each} needs one key log named {each.stem}.csv, and has {len(found)}"
            )
    return [(each, logs[each.stem.lower()][0]) for each in videos]


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes)


class Captures:
    """It reads every log, and the videos' timestamps, before anything is written."""

    def __init__(self, video: Path, keys: Path | None, fps: float | None, offset: float) -> None:
        self.all = [
            Capture(footage := Footage(path), log, read_key_log(log, footage.times, offset))
            for path, log in find_pairs(video, keys)
        ]
        self.rules = self._rules(video.resolve().stem, fps or self.all[0].footage.usual_fps)
        self._source = f"{video.resolve()}, {keys and keys.resolve()}, offset {offset}"

    @property
    def frame_count(self) -> int:
        return sum(len(capture.footage.schedule(self.rules.fps)[0]) for capture in self.all)

    def _rules(self, title: str, fps: float) -> GameRules:
        first, values = self.all[0], dict[str, list[np.typing.NDArray[np.float64]]]()
        for capture in self.all:
            for name, track in capture.tracks.items():
                values.setdefault(name, []).append(track.values)
            if differing := {REWARD, TERMINATED} & (capture.tracks.keys() ^ first.tracks.keys()):
                raise WorldserveError(
                    f"only one of {first.log} and {capture.log} has {min(differing)}"
                )
        keys, axes, numbers = list[Key | str](), [], []
        for name in sorted(values.keys() - {REWARD, TERMINATED}):
            seen = np.concatenate(values[name])
            if name.startswith(INFO):
                numbers.append(Number.named(name.removeprefix(INFO)))
            elif name in MOUSE_AXES:
                sums = (
                    c.tracks[name].summed(c.footage.schedule(fps)[1])
                    for c in self.all
                    if name in c.tracks
                )
                most = max(float(np.abs(each).max()) for each in sums) or 1
                axes.append(Axis(name=name, low=-most, high=most))
            elif np.isin(seen, (0, 1)).all():
                keys.append(Key(name=name, bindings=_BINDINGS[name]) if name in _BINDINGS else name)
            else:
                axes.append(Axis(name=name, low=min(0, seen.min()), high=max(0, seen.max())))
        if len(keys) > MOST_KEYS_AT_ONCE:
            raise WorldserveError(
                f"the logs have {len(keys)} keys, and the most is {MOST_KEYS_AT_ONCE}"
            )
        return GameRules(
            title=title,
            fps=fps,
            aspect=first.footage.aspect,
            keys=tuple(bind(keys)),
            combinations="any",
            axes=tuple(axes),
            numbers=tuple(numbers),
            has_rewards=REWARD in values,
            has_endings=TERMINATED in values,
        )

    def facts(self, capture: Capture) -> Episode:
        """A row for each tick. In the place of each frame is its number in the video."""
        rules, nothing = self.rules, Track(np.zeros(0), np.zeros(0))
        shown, moments = capture.footage.schedule(rules.fps)

        def column(name: str, before: float = 0) -> np.typing.NDArray[np.float64]:
            track = capture.tracks.get(name, nothing)
            return track.summed(moments) if name in SUMMED else track.at(moments, before)

        actions = np.zeros(len(shown), np.int64)
        for bit, key in enumerate(rules.keys):
            actions |= capture.tracks.get(key.name, nothing).held(moments).astype(np.int64) << bit
        return Episode(
            shown,
            actions,
            np.reshape([column(axis.name) for axis in rules.axes], (-1, len(shown))).T,
            column(REWARD),
            capture.tracks.get(TERMINATED, nothing).held(moments),
            numbers=np.reshape(
                [column(INFO + n.name, np.nan) for n in rules.numbers], (-1, len(shown))
            ).T,
        )

    def convert(self, folder: Path, size: int, game_frames: int, starts: int) -> Iterator[int]:
        """Write the recording, yielding each game's length."""
        plan = Plan(
            env="", size=size, frames=self.frame_count, game_frames=game_frames, source=self._source
        )
        header = Header(size=size, world=self.rules, starts=starts)
        return convert(self.episodes(size, game_frames), folder, header, plan)

    def episodes(self, size: int, game_frames: int) -> Iterator[Episode]:
        """A capture is cut at each ending, and into pieces short enough to hold out and to hold."""
        for capture in self.all:
            facts = self.facts(capture)
            pieces = list(_pieces(facts.terminated, game_frames))
            if not pieces:
                raise WorldserveError(
                    f"{capture.log} leaves no game of two frames: is terminated always 1?"
                )
            shown = np.concatenate([facts.frames[piece] for piece in pieces]).astype(np.intp)
            frames = capture.footage.frames(shown, size, size)
            for piece in pieces:
                game = facts[piece]
                game.frames = np.stack([*islice(frames, len(game))])
                game.actions[0] = game.axes[0] = game.rewards[0] = 0
                game.truncated[-1] = not game.terminated[-1]
                yield game


def _pieces(over: np.typing.NDArray[np.bool_], longest: int) -> Iterator[slice]:
    """A game keeps the first frame at which it is over, and not the screen that may follow."""
    edges = np.flatnonzero(np.diff(~over, prepend=False, append=False)).tolist()
    for first, end in zip(edges[::2], edges[1::2], strict=True):
        rows = np.arange(first, min(end + 1, len(over)))
        for piece in np.array_split(rows, math.ceil(len(rows) / longest)):
            if len(piece) > 1:
                yield slice(piece[0], piece[-1] + 1)
