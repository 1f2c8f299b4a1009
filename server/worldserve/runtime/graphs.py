"""CUDA graphs: a step's several hundred kernels, launched by one call."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


class Graphs:
    """Captures work when its key is first seen, and replays it from then on. A CPU just runs it.

    The work must keep its inputs at fixed addresses, and be harmless to run twice. Graphs share
    their memory, so use a result before running any other.
    """

    def __init__(self, device: torch.device) -> None:
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None
        # Kernels keep the priority of the stream that they were captured on.
        self._stream = self._pool and torch.cuda.Stream(
            device, torch.cuda.current_stream().priority
        )
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}

    def run(self, key: Hashable, work: Callable[[], Result]) -> Result:
        if self._pool is None:
            return work()
        if key not in self._captured:
            work()  # compiles and tunes, which a capture may not
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                graph, self._pool, self._stream, capture_error_mode="thread_local"
            ):
                self._captured[key] = graph, work()
        graph, result = self._captured[key]
        graph.replay()
        return result  # type: ignore[no-any-return]
