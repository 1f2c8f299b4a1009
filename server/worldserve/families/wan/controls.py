"""From what a player does to the action rows that frames read."""

import torch
from torch import Tensor

from worldserve.families.wan.config import CHUNK, ROWS_A_FRAME, TIME_STRIDE, WanConfig
from worldserve.model.interface import Action

TAIL_ROWS = ROWS_A_FRAME - TIME_STRIDE + 1  # of earlier chunks, that the next one reads


class Controls:
    def __init__(self, config: WanConfig) -> None:
        self._world, self._columns = config.world, config.columns
        self.takes_mouse = bool(config.network.actions and config.network.actions.mouse)

    def rows(self, action: Action, view: str, count: int) -> Tensor:
        """[count, columns]. One action holds for a whole chunk, as in the models' own players."""
        world, row = self._world, torch.zeros(self._columns)
        down = [key for key in world.keys if key.name in action.keys]
        if world.idle_column is not None:
            down = down[:1]
            row[world.idle_column] = not down
        for key in down:
            row[key.column] += key.value
        for each in world.views:
            row[each.column] = each.name == view
        if self.takes_mouse:
            right, lower = action.mouse
            turn = torch.tensor([-lower * world.pitch_per_pixel, right * world.yaw_per_pixel])
            row[-2:] = (row[-2:] + turn).clamp(-world.mouse_limit, world.mouse_limit)
        return row.expand(count, -1)

    def next_chunk(
        self, action: Action, view: str, tail: Tensor, frame: int
    ) -> tuple[Tensor, Tensor]:
        """The rows [3, 12, columns] for a chunk that begins at `frame`, and the new tail.

        Frame f reads rows 4f - 12 to 4f - 1, and rows before the first repeat it.
        """
        if frame:
            rows = torch.cat([tail, self.rows(action, view, CHUNK * TIME_STRIDE)])
        else:
            given = self.rows(action, view, (CHUNK - 1) * TIME_STRIDE + 1)
            rows = torch.cat([given[:1].expand(ROWS_A_FRAME, -1), given])
        return rows.unfold(0, ROWS_A_FRAME, TIME_STRIDE).mT.contiguous(), rows[-TAIL_ROWS:]
