"""From what a player does to the action rows that frames read."""

import torch
from torch import Tensor

from worldserve.families.wan.config import ROWS_A_FRAME, TIME_STRIDE, TURN_FRAMES, WanConfig
from worldserve.model.interface import Action

TAIL_ROWS = ROWS_A_FRAME - TIME_STRIDE + 1  # of earlier chunks, that the next one reads


class Controls:
    def __init__(self, config: WanConfig) -> None:
        self._config = config
        self.takes_mouse = bool(config.network.actions and config.network.actions.mouse)

    def rows(self, action: Action, view: str, count: int) -> Tensor:
        """[count, columns]: those of the action's last frames, or else one row that holds."""
        if not action.frames:
            return self._rows((action,), view, self._config.frames_per_step).expand(count, -1)
        return self._rows(action.frames, view, 1)[-count:]

    def next_chunk(
        self, action: Action, view: str, tail: Tensor, frame: int
    ) -> tuple[Tensor, Tensor]:
        """The rows [frames, 12, columns] for a chunk that begins at `frame`, and the new tail.

        Frame f reads rows 4f - 12 to 4f - 1, and rows before the first repeat it.
        """
        count = self._config.frames_per_step
        if frame:
            rows = torch.cat([tail, self.rows(action, view, count)])
        else:
            given = self.rows(action, view, count - TIME_STRIDE + 1)
            rows = torch.cat([given[:1].expand(ROWS_A_FRAME, -1), given])
        return rows.unfold(0, ROWS_A_FRAME, TIME_STRIDE).mT.contiguous(), rows[-TAIL_ROWS:]

    def _rows(self, actions: tuple[Action, ...], view: str, frames_each: int) -> Tensor:
        world, speed = self._config.world, TURN_FRAMES / frames_each
        rows = [self._key_row(action, view) for action in actions]
        if self.takes_mouse:
            for row, action in zip(rows, actions, strict=True):
                right, lower = action.mouse
                row[-2] -= lower * speed * world.pitch_per_pixel
                row[-1] += right * speed * world.yaw_per_pixel
            for column in (-2, -1):
                _limit_turn(rows, column, world.mouse_limit)
        return torch.tensor(rows)

    def _key_row(self, action: Action, view: str) -> list[float]:
        world, row = self._config.world, [0.0] * self._config.columns
        down = [key for key in world.keys if key.name in action.keys]
        if world.idle_column is not None:
            down = down[:1]
            row[world.idle_column] = float(not down)
        for key in down:
            row[key.column] += key.value
        for each in world.views:
            row[each.column] = float(each.name == view)
        return row


def _limit_turn(rows: list[list[float]], column: int, limit: float) -> None:
    """A flick that is too fast for one row runs on into later rows, and then into earlier ones.
    So the step turns as far as if the mouse had moved evenly."""
    excess = 0.0
    for row in [*rows, *reversed(rows)]:
        wanted = row[column] + excess
        row[column] = min(max(wanted, -limit), limit)
        excess = wanted - row[column]
