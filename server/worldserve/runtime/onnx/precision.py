"""Measures what 8-bit products are good for on this CPU."""

import timeit
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from worldserve.runtime.onnx.graph import Graph
from worldserve.runtime.onnx.program import Call, Program
from worldserve.runtime.onnx.tracing import Tracer


def _product(graph: Graph, x: Tensor, weight: Tensor, threads: int = 1) -> tuple[Call, Tensor]:
    """A call that writes the product to the tensor."""
    graph.input("x", x)
    with Tracer(graph):
        y = functional.linear(x, weight, torch.zeros(len(weight)))
    program = Program(graph.finish({"y": y}), threads)
    return program.bind(True, {"x": x.numpy()}, {"y": y.numpy()}), y


def product_seconds(int8: bool, rows: int = 64, size: int = 512, threads: int = 1) -> float:
    """The best time of [rows, size] by [size, size]."""
    rng = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(length, size, generator=rng) for length in (rows, size))
    call, _ = _product(Graph(int8), x, weight, threads)
    return min(timeit.repeat(partial(call, {}, {}), number=1, repeat=30))


@cache
def largest_weight() -> int:
    """Without VNNI, x86 adds pairs of products in 16 bits, which weights of 127 would overflow."""
    call, y = _product(Graph(True, 127), torch.ones(64, 64), torch.ones(64, 64))
    call({}, {})
    return 127 if (y - 64).abs().max() < 0.01 else 63


@cache
def int8_is_faster() -> bool:
    return product_seconds(int8=True) < product_seconds(int8=False)
