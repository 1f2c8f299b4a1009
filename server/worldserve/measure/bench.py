"""Times the engine's step beside its baselines, in turns, so that all see the same machine."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from worldserve.engine.warm_up import open_copies, time_step
from worldserve.measure.baselines import frame_flops, matmul_flops, plain_frame
from worldserve.models.device import Runtime
from worldserve.models.pixel.checkpoint import Checkpoint
from worldserve.models.pixel.model import PixelModel
from worldserve.models.pixel.stepper import shelf_shape

ROUNDS = 5
Timer = Callable[[], tuple[float, float]]  # seconds until the frame is on the host, and in all


def _timer(frame: Callable[[], None]) -> Timer:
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


def run_bench(
    checkpoint: Checkpoint, runtime: Runtime, seconds: float, baselines: bool
) -> dict[str, Any]:
    config, sizes = checkpoint.config, checkpoint.config.network
    model = PixelModel(checkpoint, runtime, PixelModel.largest_batch(sizes, runtime))
    error = model.warm_up()
    open_copies(model)
    for _ in range(sizes.memory - checkpoint.start_frames.shape[1]):  # fill the shelves
        time_step(model, model.max_batch)
    batches = sorted(
        {min(2**power, model.max_batch) for power in range(model.max_batch.bit_length() + 1)}
    )
    timers: dict[Any, Timer] = {batch: partial(time_step, model, batch) for batch in batches}
    if baselines:
        build = partial(plain_frame, checkpoint, runtime.device, compile=runtime.compile)
        timers["plain"] = _timer(
            build(runtime.dtype if runtime.on_gpu else torch.float32, tuned=False)
        )
        timers["compiled"] = _timer(build(runtime.dtype, tuned=True))
    times, limit = _take_turns(timers, seconds), matmul_flops(runtime)

    rows = [
        {
            "batch": batch,
            "fps": batch / times[batch][1],
            "draw_ms": times[batch][0] * 1e3,
            "step_ms": times[batch][1] * 1e3,
            "share_of_matmul_rate": batch / times[batch][1] * frame_flops(config) / limit,
        }
        for batch in batches
    ]
    best = max(rows, key=lambda row: row["fps"])
    session_bytes = shelf_shape(sizes).bytes(runtime.shelf_dtype)
    figures = {
        "model": config.name,
        "runtime": str(runtime),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "reference_error": error,
        "session_mb": session_bytes / 1e6,
        "gflop_per_frame": frame_flops(config) / 1e9,
        "matmul_tflops": limit / 1e12,
        "best_batch": best["batch"],
        "fps": best["fps"],
        "share_of_matmul_rate": best["share_of_matmul_rate"],
    }
    for name in ("plain", "compiled") if baselines else ():
        figures[f"{name}_fps"] = 1 / times[name][1]
        figures[f"speedup_vs_{name}"] = best["fps"] * times[name][1]
    return figures | {"batches": rows}
