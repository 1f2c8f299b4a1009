"""Reads the Dreamer4 data layout: `<task>.pt` beside a folder `<task>/` of frame shards."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldserve.errors import WorldserveError
from worldserve.recording.episodes import Episode
from worldserve.runtime.torch_files import read_tensors

Alignment: TypeAlias = Literal["same", "next"]  # the frame that action i makes: i, or i + 1


def _named(tensors: dict[str, Tensor], name: str, path: Path) -> Tensor:
    found = [tensor for key, tensor in tensors.items() if key.rpartition(".")[2] == name]
    if len(found) != 1:
        raise WorldserveError(f"{path} must hold one tensor named {name!r}, and has {len(found)}")
    return found[0]


class Dreamer4Task:
    def __init__(self, path: Path, action_count: int, size: int, stated: Alignment | None) -> None:
        tensors = read_tensors(path)
        episode, action = (_named(tensors, name, path) for name in ("episode", "action"))
        if episode.ndim != 1 or not len(episode) or action.shape[:1] != episode.shape:
            raise WorldserveError(f"{path} must hold one episode number and one action a frame")
        self.frame_count, self.path, self._size = len(episode), path, size
        self._lengths = episode.unique_consecutive(return_counts=True)[1].tolist()
        rows = action.reshape(len(episode), -1).float().numpy()
        unknown = np.asarray(np.isnan(rows).all(axis=1))
        self.alignment = self._settle_alignment(unknown, stated)
        # Sorted by the last column first, 0 and 1, -1 and 1, and one-hot rows all come in order.
        kinds, numbers = np.unique(np.nan_to_num(rows[~unknown, ::-1]), axis=0, return_inverse=True)
        if len(kinds) != action_count:
            raise WorldserveError(
                f"{path} has {len(kinds)} different actions, and the game has {action_count}"
            )
        self.action_rows = kinds[:, ::-1].tolist()
        self._actions = np.zeros(len(rows), np.int64)
        self._actions[~unknown] = numbers.reshape(-1)

    def _settle_alignment(self, unknown: NDArray[np.bool_], stated: Alignment | None) -> Alignment:
        """No action made a game's first frame and none follows its last, so a NaN there tells."""
        lasts = np.cumsum(self._lengths) - 1
        places: dict[Alignment, NDArray[np.int_]] = {
            "same": lasts + 1 - self._lengths,
            "next": lasts,
        }
        fitting = [name for name, at in places.items() if unknown.sum() == unknown[at].sum()]
        if not fitting:
            raise WorldserveError(f"{self.path} has actions that are NaN in the middle of a game")
        if stated and stated not in fitting:
            raise WorldserveError(
                f"the NaN actions in {self.path} prove --action-makes {fitting[0]}"
            )
        if not stated and len(fitting) > 1:
            raise WorldserveError(
                f"nothing in {self.path} shows which frame an action makes: give --action-makes "
                "same if action i made frame i, or next if it makes frame i + 1"
            )
        return stated or fitting[0]

    def episodes(self) -> Iterator[Episode]:
        frames, first = self._frames(), 0
        for length in self._lengths:
            images = list(islice(frames, length))
            if len(images) < length:
                raise WorldserveError(
                    f"the shards end before {self.path}'s {self.frame_count} frames"
                )
            actions = self._actions[first : first + length]
            made_by = actions[1:] if self.alignment == "same" else actions[:-1]
            yield Episode(np.stack(images), np.concatenate([[0], made_by]))
            first += length

    def _frames(self) -> Iterator[NDArray[np.uint8]]:
        task = self.path.stem
        for number in range(self.frame_count):
            shard = self.path.parent / task / f"{task}_shard{number:04}.pt"
            frames = _named(read_tensors(shard), "frames", shard)
            if frames.dtype != torch.uint8 or frames.shape[1:] != (3, self._size, self._size):
                raise WorldserveError(f"{shard} must hold uint8 [N, 3, {self._size}, {self._size}]")
            yield from frames.permute(0, 2, 3, 1).numpy()
