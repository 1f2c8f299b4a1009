"""Low-rank updates, added to the weights once."""

import re

from torch import Tensor

_NAME = re.compile(r"(?P<layer>.+)\.lora_(?P<half>[AB])\.weight")


def pair_up(
    lora: dict[str, Tensor], weights: dict[str, Tensor]
) -> dict[str, tuple[Tensor, Tensor]]:
    """A [rank, in] and B [out, rank], by the name of the weight that they change."""
    pairs = {}
    for name in lora:
        if not (match := _NAME.fullmatch(name)):
            raise ValueError(f"{name} is not a lora_A or lora_B weight")
        target = f"{match['layer']}.weight"
        down, up = (lora.get(f"{match['layer']}.lora_{half}.weight") for half in "AB")
        if down is None or up is None or target not in weights:
            raise ValueError(f"{name} lacks its other half, or a layer to change")
        if (up.shape[1:], up.shape[:1] + down.shape[1:]) != (down.shape[:1], weights[target].shape):
            raise ValueError(f"{name} does not have its layer's shape")
        pairs[target] = down, up
    return pairs


def fuse(weights: dict[str, Tensor], lora: dict[str, Tensor], alpha: float | None) -> None:
    """In place, on weights in fp32: in 16 bits much of a small update would be rounded away."""
    for name, (down, up) in pair_up(lora, weights).items():
        weight = weights[name]
        weight.addmm_(
            up.to(weight), down.to(weight), alpha=1 if alpha is None else alpha / len(down)
        )
