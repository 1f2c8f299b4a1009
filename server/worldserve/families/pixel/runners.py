"""Chooses how a pixel world runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from worldserve.families.pixel.baselines import frame_flops
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.folded import FoldedNetwork
from worldserve.families.pixel.runner import BatchRow, ModelRunner
from worldserve.runtime.device import Runtime
from worldserve.runtime.pool import ShelfPool

# In a smaller frame, torch's overhead costs more than bf16 gains over ONNX Runtime's fp32.
LEAST_BF16_FLOPS = 2e9


class Runner(Protocol):
    """`ModelRunner` says how one is used."""

    folded: FoldedNetwork
    pool: ShelfPool
    frames: Tensor
    controls: Tensor
    readings: Tensor

    def set_rows(self, rows: Sequence[BatchRow]) -> None: ...
    def draw(self) -> Tensor: ...
    def push(self) -> None: ...


def runtimes_to_try(runtime: Runtime, config: PixelConfig) -> list[Runtime]:
    """The fastest first. Only 8 bits may prove too coarse for a network, and give way."""
    if not runtime.onnx:
        return [runtime]
    from worldserve.runtime.onnx.precision import int8_is_faster  # a GPU needs no ONNX Runtime

    wide = replace(runtime, dtype=torch.float32, compile=False, int8=False)
    # ONNX Runtime has no bf16 on a CPU.
    wants_bf16 = runtime.dtype != torch.float32 and frame_flops(config) >= LEAST_BF16_FLOPS
    usual = replace(runtime, onnx=False, int8=False) if wants_bf16 else wide
    return [replace(wide, int8=True), usual] if runtime.int8 and int8_is_faster() else [usual]


def describe(runtime: Runtime) -> str:
    if not runtime.onnx:
        return str(runtime)
    return f"CPU, {'int8' if runtime.int8 else 'fp32'}, ONNX Runtime"


def make_runner(
    checkpoint: Checkpoint, runtime: Runtime, slots: int, max_batch: int, noise: Tensor
) -> Runner:
    if not runtime.onnx:
        return ModelRunner(checkpoint, runtime, slots, max_batch, noise)
    from worldserve.families.pixel.onnx_runner import OnnxRunner

    return OnnxRunner(checkpoint, runtime.int8, slots, max_batch, noise)
