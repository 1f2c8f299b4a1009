"""Attention over a history that is far longer than the window, in MemLearner's design.

There are three kinds of token: the history C, a few learned queries Q, and the frame being drawn,
P. P attends to P and Q, and Q to P. In the first few blocks Q attends to C as well. C is never
updated, so its keys and values are computed once, and the cost of its length falls on Q alone.

Shapes: W worlds each draw a run of R frames, which share F frames of history. A frame has G tokens.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from worldserve.families.pixel.config import NetworkConfig
from worldserve.families.pixel.network import Attend, Block, attend_briefly

STEEPEST = 0.7  # what the last head's score loses for each frame of age


class History(NamedTuple):
    """It has the frames, or else what `key_value_layer` has made of them."""

    bias: Tensor  # from `age_bias`
    frames: Tensor | None = None  # tokens [W, F, T, P]
    cache: Tensor | None = None


def key_value_layer(blocks: Sequence[Block]) -> Callable[[Tensor], Tensor]:
    """C [W, F, G, D] to [blocks, 2, W, H, F, G, d], by the blocks' own weights, unmodulated."""
    weight, bias = (
        torch.cat(
            [block.qkv.get_parameter(name).unflatten(0, (3, -1))[1:] for block in blocks]
        ).flatten(0, 1)
        for name in ("weight", "bias")
    )
    gains = torch.stack([block.kn.weight for block in blocks]).unsqueeze(1)
    heads, eps, head_eps = blocks[0].heads, blocks[0].eps, blocks[0].kn.eps

    def keys_and_values(x: Tensor) -> Tensor:
        both = functional.linear(functional.layer_norm(x, x.shape[-1:], eps=eps), weight, bias)
        k, v = both.unflatten(-1, (len(blocks), 2, heads, -1)).unbind(-3)
        k = functional.rms_norm(k.to(gains.dtype), k.shape[-1:], eps=head_eps) * gains
        return torch.stack([k.to(v.dtype), v]).permute(4, 0, 1, 5, 2, 3, 6)

    return keys_and_values


def age_bias(ages: Tensor, sizes: NetworkConfig) -> Tensor:
    """What each frame's queries add to their scores for C and P: [W, H, R * Q, (F + R) * G].

    `ages` is [W, R, F], with 1 for the frame before the one being drawn, and 0 where there is none.
    Time enters here, as in ALiBi, and not in the keys. So the newest sight of a place counts most,
    and nothing depends on the frame's number.
    """
    (worlds, run, _), device = ages.shape, ages.device
    slopes = -STEEPEST * torch.logspace(-1, 0, sizes.heads, sizes.history, device=device)
    slopes, is_held = slopes.view(-1, 1, 1), (ages > 0) & (ages <= sizes.history)
    old = torch.where(is_held[:, None], slopes * ages[:, None], -torch.inf)
    # P weighs as much as a full history, or the queries would never hear what to look for.
    weight = (slopes * torch.arange(1, sizes.history + 1, device=device)).logsumexp(2, True)
    own = (torch.eye(run, device=device).log() + weight).expand(worlds, -1, -1, -1)
    by_token = torch.cat([old, own], dim=3).repeat_interleave(sizes.groups**2, dim=3)
    return by_token.repeat_interleave(sizes.queries, dim=2) if run > 1 else by_token


def attend_with_queries(held: Tensor, bias: Tensor, sizes: NetworkConfig) -> Attend:
    """For a stream [W * R, G + Q, D]. In the last block it answers for P alone."""
    groups, worlds, bias = sizes.groups**2, len(bias), bias.to(held.dtype)
    shelves = held.flatten(4, 5).unbind(0)

    def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        heads = torch.stack([q.to(v.dtype), k.to(v.dtype), v])
        q, k, v = heads.transpose(2, 3).unbind(0)
        frame = attend_briefly(q[:, :, :groups], k, v).transpose(1, 2)
        if block == sizes.depth - 1:  # nothing reads Q any more
            return frame
        if block < len(shelves):
            own = heads[1:, :, :groups].reshape(2, worlds, -1, *frame.shape[2:]).transpose(2, 3)
            keys, values = torch.cat([shelves[block], own], dim=3).unbind(0)
            asking = heads[0, :, groups:].reshape(worlds, -1, *frame.shape[2:]).transpose(1, 2)
            found = attend_briefly(asking, keys, values, bias)
        else:
            found = attend_briefly(q[:, :, groups:], k[:, :, :groups], v[:, :, :groups])
        found = found.transpose(1, 2).reshape(len(frame), -1, *frame.shape[2:])
        return torch.cat([frame, found], dim=1)

    return attend
