# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Head norm, RoPE and the shelf write in one Triton kernel, where inductor needs two slow ones."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from worldserve.families.pixel.network import Block, Rope
from worldserve.runtime.pool import FP8_MAX

TILE_TOKENS = 32


@triton.jit
def _store(target, values, mask, largest: tl.constexpr):
    if largest > 0:
        values = tl.where(values > largest, largest, tl.where(values < -largest, -largest, values))
    tl.store(target, values, mask=mask)


@triton.jit
def _normed_and_turned(
    source, gains, cos, sin, channels, mask, half: tl.constexpr, eps: tl.constexpr
):
    first = tl.load(source, mask=mask, other=0.0).to(tl.float32)
    second = tl.load(source + half, mask=mask, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(first * first + second * second, 1)[:, None] / (2 * half) + eps)
    first *= scale * tl.load(gains + channels, mask=channels < half)
    second *= scale * tl.load(gains + half + channels, mask=channels < half)
    return first * cos - second * sin, first * sin + second * cos


@triton.jit
def _shelve_and_ask(
    projected, q, keys, values, q_gains, k_gains, cosines, sines, slots, places,
    heads: tl.constexpr, tokens: tl.constexpr, ring: tl.constexpr, half: tl.constexpr,
    eps: tl.constexpr, q_scale: tl.constexpr, largest: tl.constexpr,
    tile_t: tl.constexpr, tile_d: tl.constexpr,
):  # fmt: skip
    head, row = tl.program_id(0), tl.program_id(2)
    token = tl.program_id(1) * tile_t + tl.arange(0, tile_t)[:, None]
    channels = tl.arange(0, tile_d)[None, :]
    mask = (token < tokens) & (channels < half)
    cos = tl.load(cosines + row * half + channels, mask=channels < half)
    sin = tl.load(sines + row * half + channels, mask=channels < half)
    width = heads * 2 * half
    projected += (row * tokens + token) * 3 * width + head * 2 * half + channels
    place = (tl.load(slots + row) * heads + head) * ring + tl.load(places + row)
    shelved = (place * tokens + token) * 2 * half + channels

    q += ((row * heads + head) * tokens + token) * 2 * half + channels
    first, second = _normed_and_turned(projected, q_gains, cos, sin, channels, mask, half, eps)
    tl.store(q, first * q_scale, mask=mask)
    tl.store(q + half, second * q_scale, mask=mask)

    first, second = _normed_and_turned(
        projected + width, k_gains, cos, sin, channels, mask, half, eps
    )
    _store(keys + shelved, first, mask, largest)
    _store(keys + shelved + half, second, mask, largest)

    _store(values + shelved, tl.load(projected + 2 * width, mask=mask), mask, largest)
    _store(values + shelved + half, tl.load(projected + 2 * width + half, mask=mask), mask, largest)


def shelve_and_ask(
    block: Block,
    projected: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: Tensor,
    places: Tensor,
    rotation: Rope,
) -> Tensor:
    """As `worldserve.families.pixel.segments.shelve_and_ask`."""
    _, heads, ring, tokens, size = keys.shape
    q = projected.new_empty(len(projected), heads, tokens, size)
    _shelve_and_ask[heads, triton.cdiv(tokens, TILE_TOKENS), len(projected)](
        projected.contiguous(), q, keys, values, block.qn.weight, block.kn.weight,
        *rotation, slots, places,
        heads, tokens, ring, size // 2, block.qn.eps, size**-0.5,
        FP8_MAX if keys.dtype == torch.float8_e4m3fn else 0.0,
        TILE_TOKENS, triton.next_power_of_2(size // 2),
    )  # fmt: skip
    return q
