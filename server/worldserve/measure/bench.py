"""Times the engine's step beside its baselines, in turns, so that all see the same machine."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from worldserve.model.interface import SlotModel
from worldserve.model.timing import open_copies, time_in_stride, time_step
from worldserve.runtime.device import Runtime
from worldserve.runtime.linear import serving_linear

ROUNDS = 5
PEER_BATCHES = (1, 4)  # a peer is built anew for each
Timer = Callable[[], tuple[float, float]]  # seconds until the frame is on the host, and in all


def _timer(frame: Callable[[], object]) -> Timer:
    def timed() -> tuple[float, float]:
        began = time.perf_counter()
        frame()
        return (seconds := time.perf_counter() - began), seconds

    return timed


def _take_turns(timers: dict[Any, Timer], seconds: float) -> dict[Any, tuple[float, float]]:
    """Each timer's medians. A turn's first call refills the caches, and is not counted."""
    samples: dict[Any, list[tuple[float, float]]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            timer()
            until = time.perf_counter() + seconds / ROUNDS
            samples[name].append(timer())
            while time.perf_counter() < until:
                samples[name].append(timer())
    return {
        name: (
            statistics.median(pair[0] for pair in pairs),
            statistics.median(pair[1] for pair in pairs),
        )
        for name, pairs in samples.items()
    }


def _step_timer(model: SlotModel, runtime: Runtime, batch: int) -> Timer:
    step = time_in_stride if runtime.on_gpu else time_step  # a CPU has no queue to keep full
    return partial(step, model, batch)


def speeds_in_turns(
    models: Sequence[SlotModel], runtime: Runtime, seconds: float
) -> dict[int, list[float]]:
    """Each warmed-up model's frames/s, for one world and for the largest batch that all take."""
    batches = sorted({1, min(model.max_batch for model in models)})
    for model in models:
        open_copies(model)
    timers = {(b, model): _step_timer(model, runtime, b) for b in batches for model in models}
    times = _take_turns(timers, seconds)
    return {
        b: [b * model.description.frames_per_step / times[b, model][1] for model in models]
        for b in batches
    }


def matmul_flops(runtime: Runtime, int8: bool = False) -> float:
    """The best rate of a large product at the runtime's precision, on random data."""
    size = 8192 if runtime.on_gpu else 1024
    if int8:
        from worldserve.runtime.onnx.precision import product_seconds

        return 2.0 * size**3 / product_seconds(True, size, size, torch.get_num_threads())
    with runtime.device:
        layer = serving_linear(torch.nn.Linear(size, size), runtime, may_use_fp8=False)
        rows = torch.randn(size, size, dtype=runtime.dtype)
    times = []
    for _ in range(30):
        runtime.wait()
        began = time.perf_counter()
        layer(rows)
        runtime.wait()
        times.append(time.perf_counter() - began)
    return 2.0 * size**3 / min(times)


def run_bench(
    model: SlotModel, runtime: Runtime, seconds: float, baselines: bool
) -> dict[str, Any]:
    error, frames = model.warm_up(), model.description.frames_per_step
    open_copies(model)
    batches = sorted(
        {min(2**power, model.max_batch) for power in range(model.max_batch.bit_length() + 1)}
    )
    timers: dict[Any, Timer] = {batch: _step_timer(model, runtime, batch) for batch in batches}
    others: dict[Any, Timer] = {
        name: _timer(step) for name, step in (model.baselines() if baselines else {}).items()
    }
    peers: dict[Any, Timer] = {
        (name, batch): _timer(step)
        for batch in batches
        if baselines and batch in PEER_BATCHES
        for name, step in model.peers(batch).items()
    }
    times = _take_turns(timers | others | peers, seconds)
    peak = torch.cuda.max_memory_allocated(runtime.device) / 1e9 if runtime.on_gpu else None
    limit = matmul_flops(runtime, int8="int8" in model.runs_on)

    rows = [
        {
            "batch": batch,
            "fps": batch * frames / times[batch][1],
            "draw_ms": times[batch][0] * 1e3,
            "step_ms": times[batch][1] * 1e3,
            "share_of_matmul_rate": batch / times[batch][1] * model.step_flops / limit,
        }
        for batch in batches
    ]
    best = max(rows, key=lambda row: row["fps"])
    figures: dict[str, Any] = {
        "model": model.description.name,
        "runtime": model.runs_on or str(runtime),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "reference_error": error,
        "session_mb": model.session_bytes / 1e6,
        "peak_gpu_gb": peak,
        "gflop_per_frame": model.step_flops / frames / 1e9,
        "matmul_tflops": limit / 1e12,
        "best_batch": best["batch"],
        "fps": best["fps"],
        "share_of_matmul_rate": best["share_of_matmul_rate"],
    }
    for name in others:
        figures[f"{name}_fps"] = frames / times[name][1]
        figures[f"speedup_vs_{name}"] = best["fps"] / figures[f"{name}_fps"]
    figures["batches"] = rows
    if peers:
        figures["peers"] = [
            {
                "peer": name,
                "batch": batch,
                "fps": batch * frames / times[name, batch][1],
                "speedup": times[name, batch][1] / times[batch][1],
            }
            for name, batch in peers
        ]
    return figures
