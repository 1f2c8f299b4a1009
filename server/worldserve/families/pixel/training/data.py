"""Windows of consecutive frames, sampled from games that are held as bytes on the device."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from worldserve.errors import WorldserveError
from worldserve.recording.episodes import Episode
from worldserve.recording.game import Game


@dataclass(frozen=True)
class Windows:
    frames: Tensor  # uint8 [B, W, S, S, 3]
    actions: Tensor  # [B, W]
    faces: Tensor  # [B, W]: a throw of the die that agrees with the frame; 0 if none does
    ends_rare: Tensor  # bool [B]


def split_games(episodes: list[Episode], held_out: int) -> tuple[list[Episode], list[Episode]]:
    """Games to train on and games to hold out; at most a quarter are held out."""
    if len(episodes) < 2:
        raise WorldserveError(f"the recording has {len(episodes)} games, and at least 2 are needed")
    held_out = max(1, min(held_out, len(episodes) // 4))
    return episodes[held_out:], episodes[:held_out]


class WindowSampler:
    def __init__(
        self, episodes: list[Episode], game: Game, window: int, device: torch.device
    ) -> None:
        lengths = [len(episode) for episode in episodes]
        if max(lengths) < window:
            raise WorldserveError(f"the recipe needs games of {window} frames: record more games")
        shape = (sum(lengths), *episodes[0].frames.shape[1:])
        self._frames = torch.empty(shape, dtype=torch.uint8, device=device)
        for part, episode in zip(self._frames.split(lengths), episodes, strict=True):
            part.copy_(torch.from_numpy(episode.frames))

        def joined(parts: list[np.typing.NDArray[np.generic]]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(device)

        with ThreadPoolExecutor() as pool:
            self._possible_faces = joined(list(pool.map(game.possible_faces, episodes)))
            rare = joined(list(pool.map(game.rare_frames, episodes)))
        self._actions = joined([episode.actions for episode in episodes])
        can_end = joined([np.arange(length) >= window - 1 for length in lengths])
        self._ends = can_end.nonzero()[:, 0]
        self._rare_ends = (can_end & rare).nonzero()[:, 0]
        self._offsets = torch.arange(1 - window, 1, device=device)

    def survey(self) -> Tensor:
        """A few thousand evenly spaced frames."""
        return self._frames[:: len(self._frames) // 4096 + 1]

    def sample(self, count: int, rare_share: float, rng: torch.Generator) -> Windows:
        def pick(ends: Tensor) -> Tensor:
            return ends[torch.randint(len(ends), (count,), generator=rng, device=rng.device)]

        ends = pick(self._ends)
        ends_rare = torch.rand(count, generator=rng, device=rng.device) < rare_share
        if len(self._rare_ends):
            ends = torch.where(ends_rare, pick(self._rare_ends), ends)
        rows = ends[:, None] + self._offsets
        actions, possible = self._actions[rows], self._possible_faces[rows]
        faces = torch.zeros_like(actions)
        if possible.shape[-1]:
            throws = torch.rand(possible.shape, generator=rng, device=rng.device) + possible
            faces = (throws.argmax(dim=-1) + 1) * possible.any(dim=-1)
        return Windows(self._frames[rows], actions, faces, ends_rare)
