# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Flash attention in Triton that takes a slot and a length for each session."""

import math
from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

# Weights of up to e^60 can be summed in fp32 as they are, with no running maximum to rescale by.
SAFE_SCORE = 60.0
LOG2_E = tl.constexpr(math.log2(math.e))


class Tiling(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int
    splits: int  # programs that share one query's keys, so that a small batch fills the chip


@triton.jit
def _read_tile(
    pool,
    token,
    end,
    size: tl.constexpr,
    tile_k: tl.constexpr,
    tile_d: tl.constexpr,
    by_copy_engine: tl.constexpr,
):
    """`token` and `end` count from the start of the pool."""
    if by_copy_engine:
        tile = pool.load([token, 0])
    else:
        read, channels = token + tl.arange(0, tile_k)[:, None], tl.arange(0, tile_d)[None, :]
        present = (read < end) & (channels < size)
        tile = tl.load(pool + read.to(tl.int64) * size + channels, mask=present, other=0.0)
    return tile


@triton.jit
def _attend(
    q, keys, values, slots, lengths, out, log_sums,
    heads: tl.constexpr, tokens: tl.constexpr, capacity: tl.constexpr, size: tl.constexpr,
    tile_q: tl.constexpr, tile_k: tl.constexpr, tile_d: tl.constexpr, splits: tl.constexpr,
    whole_tiles: tl.constexpr, by_copy_engine: tl.constexpr, track_max: tl.constexpr,
):  # fmt: skip
    row, head, split = tl.program_id(1) // heads, tl.program_id(1) % heads, tl.program_id(2)
    asking = tl.program_id(0) * tile_q + tl.arange(0, tile_q)
    channels = tl.arange(0, tile_d)[None, :]
    wanted = (asking[:, None] < tokens) & (channels < size)
    q += ((row * heads + head) * tokens + asking[:, None]) * size + channels
    queries = tl.load(q, mask=wanted, other=0.0)

    length = tl.load(lengths + row).to(tl.int32)
    share = tl.cdiv(length, splits * tile_k) * tile_k
    shelf = (tl.load(slots + row).to(tl.int32) * heads + head) * capacity
    begin = shelf + split * share
    end = tl.minimum(begin + share, shelf + length)

    highest = tl.full([tile_q], -float("inf") if track_max else 0.0, tl.float32)
    total = tl.zeros([tile_q], tl.float32)
    summed = tl.zeros([tile_q, tile_d], tl.float32)
    for first in range(begin, end, tile_k):
        k = _read_tile(keys, first, end, size, tile_k, tile_d, by_copy_engine).to(queries.dtype)
        scores = tl.dot(queries, tl.trans(k), input_precision="ieee") * LOG2_E
        if not whole_tiles:
            scores = tl.where(first + tl.arange(0, tile_k)[None, :] < end, scores, -float("inf"))
        if track_max:
            raised = tl.maximum(highest, tl.max(scores, 1))
            fade = tl.exp2(highest - raised)
            total *= fade
            summed *= fade[:, None]
            scores -= raised[:, None]
            highest = raised
        weights = tl.exp2(scores)
        total += tl.sum(weights, 1)
        v = _read_tile(values, first, end, size, tile_k, tile_d, by_copy_engine).to(queries.dtype)
        summed = tl.dot(weights.to(queries.dtype), v, summed, input_precision="ieee")

    # out is [B, T, H, splits, d]. A split with no keys gives zeros, and a log sum of -inf.
    place = ((row * tokens + asking) * heads + head) * splits + split
    result = summed / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(out + place[:, None] * size + channels, result, mask=wanted)
    if splits > 1:
        tl.store(log_sums + place, highest + tl.log2(total), mask=asking < tokens)


@triton.jit
def _join_splits(
    parts, log_sums, out, count,
    size: tl.constexpr, tile_rows: tl.constexpr, tile_d: tl.constexpr, splits: tl.constexpr,
):  # fmt: skip
    rows = tl.minimum(tl.program_id(0) * tile_rows + tl.arange(0, tile_rows), count - 1)
    channels = tl.minimum(tl.arange(0, tile_d), size - 1) if tile_d > size else tl.arange(0, tile_d)
    places = rows[:, None] * splits + tl.arange(0, splits)[None, :]
    logs = tl.load(log_sums + places)
    weights = tl.exp2(logs - tl.max(logs, 1)[:, None])
    pieces = tl.load(parts + places[:, :, None] * size + channels[None, None, :])
    joined = tl.sum(pieces * weights[:, :, None], 1) / tl.sum(weights, 1)[:, None]
    tl.store(out + rows[:, None] * size + channels[None, :], joined)


@cache
def _chip(device: torch.device) -> tuple[int, int]:
    properties = torch.cuda.get_device_properties(device)
    return properties.multi_processor_count, properties.major


def choose_tiling(q: Tensor, capacity: int) -> Tiling:
    batch, heads, tokens, _ = q.shape
    processors, _ = _chip(q.device)
    if q.dtype == torch.float32:
        return Tiling(32, 32, 4, 1, 1)  # small enough for any GPU's shared memory
    programs = batch * heads * triton.cdiv(tokens, 64)
    splits = 1
    while programs * splits < 2 * processors and capacity >= 1024 * splits:
        splits *= 2
    # A processor holds three narrow programs or two wide ones. The last wave should be full.
    narrow_waves = programs / (3 * processors)
    wide_waves = batch * heads * triton.cdiv(tokens, 128) / (2 * processors)
    is_wide = wide_waves / math.ceil(wide_waves) > narrow_waves / math.ceil(narrow_waves)
    return Tiling(128 if is_wide and splits == 1 and tokens >= 128 else 64, 64, 4, 3, splits)


def attend(
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: Tensor,
    lengths: Tensor,
    score_bound: float,
    tiling: Tiling | None = None,
) -> Tensor:
    """See `worldserve.runtime.attention.attend`."""
    batch, heads, tokens, size = q.shape
    capacity = keys.shape[2] * keys.shape[3]
    tile_q, tile_k, warps, stages, splits = tiling or choose_tiling(q, capacity)
    tile_d = max(16, triton.next_power_of_2(size))
    out = parts = log_sums = q.new_empty(batch, tokens, heads, size)
    if splits > 1:
        parts = q.new_empty(batch, tokens, heads, splits, size, dtype=torch.float32)
        log_sums = parts.new_empty(parts.shape[:-1])
    whole_tiles = tokens % tile_k == 0
    # Hopper's copy engine takes no mask, so it must never reach past a session's last key.
    by_copy_engine = whole_tiles and tile_d == size and q.is_cuda and _chip(q.device)[1] == 9
    pool = [
        TensorDescriptor.from_tensor(half.view(-1, size), [tile_k, size])
        if by_copy_engine
        else half
        for half in (keys, values)
    ]
    _attend[triton.cdiv(tokens, tile_q), batch * heads, splits](
        q.contiguous(), *pool, slots.contiguous(), lengths.contiguous(), parts, log_sums,
        heads, tokens, capacity, size, tile_q, tile_k, tile_d, splits,
        whole_tiles, by_copy_engine,
        track_max=score_bound > SAFE_SCORE or q.dtype == torch.float16,
        num_warps=warps, num_stages=stages,
    )  # fmt: skip
    if splits > 1:
        count = batch * tokens * heads
        _join_splits[(triton.cdiv(count, 8),)](parts, log_sums, out, count, size, 8, tile_d, splits)
    return out
