"""Atari start frames, which are not published: the file's own agent plays the real game."""

from collections.abc import Iterator
from functools import cache

import ale_py
import torch
from ale_py import roms
from torch import Tensor

from worldserve.errors import WorldserveError
from worldserve.families.diamond.config import DiamondConfig
from worldserve.families.diamond.games import ACTIONS
from worldserve.families.diamond.policy import Policy

STEPS, STARTS = 1000, 64
FRAMES_A_STEP, MOST_NOOPS = 4, 30  # in the emulator's frames, of which there are 60 a second


def shrink(screen: Tensor, height: int, width: int) -> Tensor:
    """OpenCV's INTER_AREA, from uint8 [H, W, 3] to uint8 [3, height, width]."""
    down, across = _overlaps(screen.shape[0], height), _overlaps(screen.shape[1], width)
    return (down @ screen.movedim(-1, 0).double() @ across.T).round().byte()


@cache
def _overlaps(before: int, after: int) -> Tensor:
    """[after, before]: the share of each new pixel that each old one covers."""
    edges = torch.arange(after + 1, dtype=torch.float64) * before / after
    covered = (edges[:, None] - torch.arange(before)).clamp(0, 1)
    return covered.diff(dim=0) * after / before


class Emulator:
    """`<Game>NoFrameskip-v4`, with the preprocessing that the published weights were trained on."""

    def __init__(self, config: DiamondConfig) -> None:
        self.size = config.height, config.width
        rom = "".join(f"_{c.lower()}" if c.isupper() else c for c in config.game).lstrip("_")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale = ale_py.ALEInterface()
        ale.setInt("random_seed", 0)
        ale.setFloat("repeat_action_probability", 0)
        if not (path := roms.get_rom_path(rom)):
            raise WorldserveError(f"this ale-py has no {config.game}")
        ale.loadROM(str(path))
        self.actions = ale.getMinimalActionSet()
        if tuple(action.value for action in self.actions) != ACTIONS[config.game]:
            raise WorldserveError(f"this ale-py's {config.game} has other actions than DIAMOND's")

    def reset(self, noops: int) -> Tensor:
        self.ale.reset_game()
        for _ in range(noops):
            self.ale.act(ale_py.Action.NOOP)
        return shrink(self._screen(), *self.size)

    def step(self, action: int) -> Tensor | None:
        """The next frame, or None once the game is over."""
        screens = []
        for _ in range(FRAMES_A_STEP):
            self.ale.act(self.actions[action])
            screens.append(self._screen())
        # Games draw some sprites only on every other frame.
        return None if self.ale.game_over() else shrink(torch.maximum(*screens[-2:]), *self.size)

    def _screen(self) -> Tensor:
        return torch.from_numpy(self.ale.getScreenRGB())


def record_starts(config: DiamondConfig, policy: Policy) -> dict[str, Tensor]:
    """Evenly spread over the play, from its first moment on."""
    moments = list(_play(config, policy))
    frames, actions = zip(*moments[:: max(1, len(moments) // STARTS)][:STARTS], strict=True)
    return {"frames": torch.stack(frames), "actions": torch.tensor(actions, dtype=torch.uint8)}


def _play(config: DiamondConfig, policy: Policy) -> Iterator[tuple[Tensor, list[int]]]:
    """Every run of frames that lies within one game, with the actions between them."""
    emulator, rng = Emulator(config), torch.Generator().manual_seed(0)
    frames: list[Tensor] = []
    actions: list[int] = []
    for _ in range(STEPS):
        if not frames:
            noops = int(torch.randint(1, MOST_NOOPS + 1, (), generator=rng))
            frames, actions, memory = [emulator.reset(noops)], [], None
        logits, memory = policy(frames[-1], memory)
        actions.append(int(torch.multinomial(logits.softmax(0), 1, generator=rng)))
        frame = emulator.step(actions[-1])
        frames = [] if frame is None else [*frames, frame][-config.history :]
        if len(frames) == config.history:
            yield torch.stack(frames), actions[1 - config.history :]
