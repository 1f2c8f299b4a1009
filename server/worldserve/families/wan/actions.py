"""The action module: two residual attentions along time, for the mouse and for the keyboard."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.wan.config import ROWS_A_FRAME, ActionConfig
from worldserve.families.wan.rope import Rope, rotate
from worldserve.runtime.pool import Shelves, shelve


class Steering(NamedTuple):
    """What the module needs for each of N frames."""

    rows: Tensor  # [N, 12, columns], oldest first
    places: Tensor
    visible: Tensor  # bool [N, places]
    cos: Tensor
    sin: Tensor


class ActionModule(nn.Module):
    def __init__(self, width: int, config: ActionConfig) -> None:
        super().__init__()
        inner, embedded = config.heads * config.head_size, config.key_width
        self.heads, self.key_columns = config.heads, config.key_columns
        self.keyboard_embed = nn.Sequential(
            nn.Linear(config.key_columns, embedded), nn.SiLU(), nn.Linear(embedded, embedded)
        )
        self.keyboard_attn_kv = nn.Linear(ROWS_A_FRAME * embedded, 2 * inner, bias=False)
        self.mouse_attn_q = nn.Linear(width, inner, bias=False)  # the keyboard's, despite its name
        self.proj_keyboard = nn.Linear(inner, width, bias=False)
        # The published checkpoints hold these gains, which their own code never applies.
        for kind in ("key", "img") if config.mouse else ("key",):
            for part in "qk":
                self.add_module(f"{kind}_attn_{part}_norm", nn.RMSNorm(config.head_size))
        if config.mouse:
            self.mouse_mlp = nn.Sequential(
                nn.Linear(width + 2 * ROWS_A_FRAME, inner),
                nn.GELU("tanh"),
                nn.Linear(inner, inner),
                nn.LayerNorm(inner),
            )
            self.t_qkv = nn.Linear(inner, 3 * inner, bias=False)
            self.proj_mouse = nn.Linear(inner, width, bias=False)

    def forward(
        self, x: Tensor, slots: Tensor, steering: Steering, keyboard: Shelves, mouse: Shelves | None
    ) -> Tensor:
        rows = steering.rows.to(x.dtype)
        if mouse is not None:
            moves = rows[..., self.key_columns :].flatten(1)[:, None].expand(-1, x.shape[1], -1)
            projected = self.t_qkv(self.mouse_mlp(torch.cat([x, moves], dim=-1)))
            q, k, v = projected.unflatten(-1, (3, self.heads, -1)).unbind(-3)
            x = x + self.proj_mouse(_attend_in_time(q, k, v, mouse, slots, steering))
        pressed = self.keyboard_embed(rows[..., : self.key_columns]).flatten(1)[:, None]
        k, v = self.keyboard_attn_kv(pressed).unflatten(-1, (2, self.heads, -1)).unbind(-3)
        q = self.mouse_attn_q(x).unflatten(-1, (self.heads, -1))
        return x + self.proj_keyboard(_attend_in_time(q, k, v, keyboard, slots, steering))  # type: ignore[no-any-return]


def _attend_in_time(
    q: Tensor, k: Tensor, v: Tensor, shelves: Shelves, slots: Tensor, steering: Steering
) -> Tensor:
    """Each token [N, T, H, d] reads its own spot in each frame; k and v may have one for all.

    With a dozen keys at most, sums that the compiler fuses beat any attention kernel.
    """
    size, rotation = q.shape[-1], Rope(steering.cos, steering.sin)
    q, k = (rotate(functional.rms_norm(heads, (size,), eps=1e-6), rotation) for heads in (q, k))
    keys, values = shelves
    shelve(keys, slots, steering.places, k)
    shelve(values, slots, steering.places, v)
    visible = steering.visible[:, None, :, None]  # to go with [N, H, places, T]
    scores = (q.transpose(1, 2)[:, :, None].float() * keys[slots].float()).sum(dim=-1)
    weights = (scores * size**-0.5).where(visible, -torch.inf).softmax(dim=2)
    # Not left to a weight of 0, as an earlier world may have left NaN in the slot.
    weighted: Tensor = (weights[..., None] * values[slots].float()).where(visible[..., None], 0)
    return weighted.sum(dim=2).transpose(1, 2).flatten(2).to(q.dtype)
