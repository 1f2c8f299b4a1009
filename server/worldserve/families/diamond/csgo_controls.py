"""From keys and the mouse to the 51 bits of a CS:GO action."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from worldserve import Key

_BUTTONS = {  # in the order of their bits
    "forward": ("KeyW",),
    "left": ("KeyA",),
    "back": ("KeyS",),
    "right": ("KeyD",),
    "jump": ("Space",),
    "crouch": ("KeyC",),  # not Ctrl, which with W would close the browser's tab
    "walk": ("ShiftLeft",),
    "weapon_1": ("Digit1",),
    "weapon_2": ("Digit2",),
    "weapon_3": ("Digit3",),
    "reload": ("KeyR",),
    "fire": ("KeyF",),
    "alt_fire": ("KeyE",),
}
_LOOKS = {f"look_{way}": (f"Arrow{way.title()}",) for way in ("left", "up", "right", "down")}
_LOOK_MOVES = (60.0, 50.0)  # what those keys put in place of the mouse's movement
_RIVALS = (  # of each of these, only the key that was pressed first counts
    ("forward", "back"),
    ("left", "right"),
    ("weapon_1", "weapon_2", "weapon_3"),
    ("look_left", "look_right"),
    ("look_up", "look_down"),
)
_LONGEST_HOLD = 1 << 20  # steps, where the count stops

KEYS = tuple(Key(name=name, bindings=codes) for name, codes in (_BUTTONS | _LOOKS).items())
MOUSE_BINS = tuple(  # one bit each, after the buttons: to the right, and then down
    (*(-size for size in reversed(sizes)), 0, *sizes)
    for sizes in ((2, 4, 10, 20, 30, 60, 100, 200, 300, 500, 1000), (2, 4, 10, 20, 50, 100, 200))
)
IDLE_BITS = [24, 43]  # the two bins of no movement


class CsgoControls(nn.Module):
    rivals: Tensor
    tie_break: Tensor
    look_moves: Tensor
    edges_x: Tensor
    edges_y: Tensor

    def __init__(self, mouse_scale: float) -> None:
        super().__init__()
        self.mouse_scale, names = mouse_scale, [key.name for key in KEYS]
        tables = {
            "rivals": [[any({a, b} <= set(r) for r in _RIVALS) for b in names] for a in names],
            "tie_break": list(reversed(range(len(names)))),
            "look_moves": _LOOK_MOVES,
            **{
                f"edges_{axis}": [(low + high) / 2 for low, high in pairwise(bins)]
                for axis, bins in zip("xy", MOUSE_BINS, strict=True)
            },
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, keys: Tensor, mouse: Tensor, held_for: Tensor) -> tuple[Tensor, Tensor]:
        """The bits, bool [B, 51], and the new `held_for`: int32 [B, K], steps that each was down.

        Of rivals that went down within one step, the first in `KEYS` counts.
        """
        held_for = (held_for.clamp(0, _LONGEST_HOLD) + 1) * keys
        rank = held_for * len(KEYS) + self.tie_break
        keys = keys & ~(self.rivals & (rank[:, None, :] > rank[:, :, None])).any(dim=2)
        buttons, less, more = keys.split([len(_BUTTONS), 2, 2], dim=1)
        looks = (more.float() - less.float()) * self.look_moves
        moved = torch.where(less | more, looks, mouse * self.mouse_scale)
        bins = _nearest_bin(moved[:, :1], self.edges_x), _nearest_bin(moved[:, 1:], self.edges_y)
        return torch.cat([buttons, *bins], dim=1), held_for


def _nearest_bin(values: Tensor, edges: Tensor) -> Tensor:
    """One bit set in each row. A value on an edge goes to the lower bin."""
    place = (values > edges).sum(dim=1, keepdim=True)
    return place == torch.arange(len(edges) + 1, device=values.device)
