"""Measures whether this CPU gains from 8-bit products."""

import timeit
from functools import cache, partial

import torch
from torch.nn import functional

from worldserve.runtime.onnx.graph import Graph
from worldserve.runtime.onnx.program import Program
from worldserve.runtime.onnx.tracing import Tracer


def product_seconds(int8: bool, rows: int = 64, size: int = 512, threads: int = 1) -> float:
    """The best time of [rows, size] by [size, size]."""
    graph, rng = Graph(int8), torch.Generator().manual_seed(0)
    x, weight = (torch.randn(length, size, generator=rng) for length in (rows, size))
    graph.input("x", x)
    with Tracer(graph):
        y = functional.linear(x, weight, weight[0])
    call = Program(graph.finish({"y": y}), threads).bind(True, {"x": x.numpy()}, {"y": y.numpy()})
    return min(timeit.repeat(partial(call, {}, {}), number=1, repeat=30))


@cache
def int8_is_faster() -> bool:
    return product_seconds(int8=True) < product_seconds(int8=False)
