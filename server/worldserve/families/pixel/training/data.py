"""Windows of consecutive frames, sampled from a pool of games that is held on the device.

A recording that is larger than the pool passes through it in turns, as shuffled pieces of games.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldserve.errors import WorldserveError
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.controls import encode_controls
from worldserve.families.pixel.stacked import LONGEST_WAIT
from worldserve.families.pixel.training.recipes import Recipe
from worldserve.families.pixel.training.targets import targets_of, unusual
from worldserve.recording.episodes import Episode, Recording, StoredGame
from worldserve.recording.game import Game
from worldserve.recording.games import game_for

CPU_POOL_BYTES, GPU_POOL_SHARE = 256 << 20, 0.25
FEWEST_PIECES, LONGEST_PIECE = 16, 256  # in a pool; frames
SURVEY_BYTES = 8 << 20


@dataclass(frozen=True)
class Windows:
    frames: Tensor  # uint8 [B, W, S, S, 3]
    actions: Tensor  # [B, W]: rows of the network's table
    controls: Tensor  # [B, W, C]
    faces: Tensor  # [B, W]: a throw of the die that agrees with the frame; 0 if none does
    targets: Tensor  # [B, W, outputs]
    waited: Tensor  # [B, W]
    is_real: Tensor  # bool [B, W]: the others repeat the first or the last frame of their game
    ends_rare: Tensor  # bool [B]

    def slide(self, first: int, length: int) -> "Windows":
        """Every window of this length within each of these, from its frame `first` on."""
        *columns, ends_rare = vars(self).values()
        parts = [each[:, first:].unfold(1, length, 1).movedim(-1, 2) for each in columns]
        ends_rare = ends_rare.repeat_interleave(parts[0].shape[1])
        return Windows(*(part.flatten(0, 1) for part in parts), ends_rare)  # type: ignore[call-arg]


class _Piece(NamedTuple):
    game: Episode | StoredGame
    start: int
    stop: int
    overlap: int = 0  # frames at its start that are only the past of its own


def pool_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return CPU_POOL_BYTES
    return int(GPU_POOL_SHARE * torch.cuda.get_device_properties(device).total_memory)


class WindowSampler:
    def __init__(
        self,
        games: Sequence[Episode | StoredGame],
        game: Game,
        config: PixelConfig,
        window: int,
        device: torch.device,
        most_bytes: int,
    ) -> None:
        """`window` is the fewest frames of one game that a window needs."""
        self._game, self._config, self._window, self._device = game, config, window, device
        if (longest := max(map(len, games))) < window:
            raise WorldserveError(
                f"the recipe needs games of {window} frames, and the longest has {longest}: "
                "record more, or lower its `window`"
            )
        self._pieces = [_Piece(each, 0, len(each)) for each in games]
        self.frames_in_all = self.frames_held = sum(map(len, games))
        if self.frames_held > (room := most_bytes // (3 * config.network.size**2)):
            overlap = max(window, config.network.span, LONGEST_WAIT * config.network.stacked)
            length = max(overlap, min(room // FEWEST_PIECES, LONGEST_PIECE))
            self._pieces = [
                _Piece(each, max(0, at - overlap), min(at + length, len(each)), min(at, overlap))
                for each in games
                if len(each) >= window
                for at in range(0, len(each), length)
            ]
            self.frames_held = max(room, length + overlap)
        in_pieces = sum(piece.stop - piece.start for piece in self._pieces)
        self.turns = min(-(-in_pieces // self.frames_held), len(self._pieces))  # to see them all
        self._columns: dict[str, Tensor] = {}
        self._turn = -1
        self.hold(0)

    def hold(self, turn: int) -> None:
        """Fill the pool. Its contents depend on the turn alone, so that a run can be resumed."""
        if turn == self._turn or (self.turns == 1 and self._columns):
            return
        self._turn, chosen = turn, self._pieces
        if self.turns > 1:
            order = np.random.default_rng(turn // self.turns).permutation(len(chosen))
            chosen = [chosen[number] for number in order[turn % self.turns :: self.turns]]
        self._columns = {}  # freed before the next are read
        self._columns = self._read(chosen)
        self._ends = self._columns["can_end"].nonzero()[:, 0]
        self._rare_ends = (self._columns["can_end"] & self._columns["rare"]).nonzero()[:, 0]

    def _read(self, pieces: list[_Piece]) -> dict[str, Tensor]:
        size, firsts = (
            self._config.network.size,
            np.cumsum([0, *(p.stop - p.start for p in pieces)]),
        )
        frames = torch.empty((firsts[-1], size, size, 3), dtype=torch.uint8, device=self._device)

        def read(piece: _Piece, first: int) -> dict[str, NDArray[Any]]:
            episode = piece.game[piece.start : piece.stop]
            frames[first : first + len(episode)] = torch.from_numpy(episode.frames)
            return self._describe(episode, piece, first)

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            parts = list(threads.map(read, pieces, firsts))
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        columns = {name: torch.from_numpy(array).to(self._device) for name, array in joined.items()}
        return columns | {"frames": frames}

    def _describe(self, episode: Episode, piece: _Piece, first: int) -> dict[str, NDArray[Any]]:
        rules, sizes, rows = self._config.world, self._config.network, np.arange(len(episode))
        actions, controls = encode_controls(rules, sizes.stacked, episode.actions, episode.axes)
        targets = targets_of(sizes.outputs, rules, episode)
        rewarded, ends = (unusual(sizes.outputs, targets, kind) for kind in ("reward", "ended"))
        return {
            "actions": actions,
            "controls": controls,
            "targets": targets,
            "waited": rows - np.maximum.accumulate(rows * rewarded),
            "possible_faces": self._game.possible_faces(episode)[:, : sizes.die_faces],
            # Every game that is served goes through its first step.
            "rare": self._game.rare_frames(episode) | rewarded | ends | (piece.start + rows == 1),
            "can_end": rows >= max(self._window - 1, piece.overlap),
            "bounds": np.tile([first, first + len(rows) - 1], (len(rows), 1)),
        }

    def survey(self) -> Tensor:
        """Evenly spaced frames of the pool."""
        frames = self._columns["frames"]
        return frames[:: frames.nbytes // SURVEY_BYTES + 1]

    def sample(
        self, count: int, rare_share: float, rng: torch.Generator, offsets: range | None = None
    ) -> Windows:
        """By default a window ends at a chosen frame. `offsets` are its frames, from that one."""

        def pick(ends: Tensor) -> Tensor:
            return ends[torch.randint(len(ends), (count,), generator=rng, device=rng.device)]

        ends = pick(self._ends)
        ends_rare = torch.rand(count, generator=rng, device=rng.device) < rare_share
        if len(self._rare_ends):
            ends = torch.where(ends_rare, pick(self._rare_ends), ends)
        offsets = offsets or range(1 - self._window, 1)
        wanted = ends[:, None] + torch.arange(offsets.start, offsets.stop, device=ends.device)
        rows = wanted.clamp(*self._columns["bounds"][ends].chunk(2, dim=1))
        frames, actions, controls, targets, waited, possible = (
            self._columns[name].index_select(0, rows.flatten()).unflatten(0, rows.shape)
            for name in ("frames", "actions", "controls", "targets", "waited", "possible_faces")
        )
        faces = torch.zeros_like(actions)
        if possible.shape[-1]:
            throws = torch.rand(possible.shape, generator=rng, device=rng.device) + possible
            faces = (throws.argmax(dim=-1) + 1) * possible.any(dim=-1)
        return Windows(frames, actions, controls, faces, targets, waited, rows == wanted, ends_rare)


def sampler_for(
    recording: Recording,
    games: Sequence[StoredGame],
    config: PixelConfig,
    recipe: Recipe,
    device: torch.device,
    most_bytes: int,
) -> WindowSampler:
    """Of some of the recording's games, for a world that may tell other numbers than they do."""
    header = recording.header
    world = config.world.model_copy(update={"numbers": header.world.numbers})
    game = game_for(header.world.environment or "", header.size)
    window = 2 if recipe.network.stacked else recipe.window
    return WindowSampler(
        games, game, config.model_copy(update={"world": world}), window, device, most_bytes
    )
