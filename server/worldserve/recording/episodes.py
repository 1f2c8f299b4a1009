"""A recording: `recording.json`, and one compressed numpy archive per game."""

import io
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from worldserve.errors import WorldserveError, explain
from worldserve.files import write_atomically
from worldserve.model.game_rules import GameRules
from worldserve.model.settings import Settings

HEADER_FILE = "recording.json"
START_COUNT = 8


class Header(Settings):
    format_version: Literal[1] = 1
    size: int
    world: GameRules


@dataclass(frozen=True)
class Episode:
    """A game, or part of one. Action i made frame i; a game's first frame has action 0."""

    frames: NDArray[np.uint8]  # [N, S, S, 3]
    actions: NDArray[np.int64]  # [N]

    @classmethod
    def of(cls, steps: list[tuple[NDArray[np.uint8], int]]) -> "Episode":
        frames, actions = zip(*steps, strict=True)
        return cls(np.stack(frames), np.array(actions, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, part: slice) -> "Episode":
        return Episode(self.frames[part], self.actions[part])

    def steps(self) -> list[tuple[NDArray[np.uint8], int]]:
        return list(zip(self.frames, self.actions.tolist(), strict=True))


def starts_from(games: list[Episode], frames: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A checkpoint's start frames and actions. Long games began well, so they are fair."""
    games = sorted(games, key=len, reverse=True)[:START_COUNT]
    starts = [game[: min(frames, len(games[-1]))] for game in games]
    return (
        torch.from_numpy(np.stack([start.frames for start in starts])),
        torch.from_numpy(np.stack([start.actions for start in starts])),
    )


def write_header(folder: Path, header: Header) -> None:
    write_atomically(folder / HEADER_FILE, header.model_dump_json(indent=2).encode())


def episode_path(folder: Path, number: int) -> Path:
    return folder / f"game-{number:06}.npz"


def write_episode(folder: Path, number: int, episode: Episode) -> None:
    archive = io.BytesIO()
    np.savez_compressed(archive, frames=episode.frames, actions=episode.actions)
    write_atomically(episode_path(folder, number), archive.getvalue())


def read_recording(folder: Path) -> tuple[Header, list[Episode]]:
    path = folder / HEADER_FILE
    try:
        header = Header.model_validate_json(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise WorldserveError(f"cannot read {path}: {explain(error)}") from None
    paths = sorted(folder.glob("game-*.npz"))
    with ThreadPoolExecutor() as pool:
        return header, list(pool.map(lambda path: read_episode(path, header), paths))


def read_episode(path: Path, header: Header) -> Episode:
    try:
        with np.load(path) as archive:
            frames, actions = archive["frames"], archive["actions"]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise WorldserveError(f"cannot read {path}: {explain(error)}") from None
    if frames.dtype != np.uint8 or frames.shape != (*actions.shape, header.size, header.size, 3):
        raise WorldserveError(f"{path} does not hold one {header.size} px frame for each action")
    if not np.isin(actions, range(len(header.world.keys) + 1)).all():
        raise WorldserveError(f"{path} holds an action that {HEADER_FILE} has no key for")
    return Episode(frames, actions.astype(np.int64))
