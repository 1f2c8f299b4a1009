"""torch.compile and CUDA graphs for a TensorModel, where its code allows and the results agree."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from timeit import timeit
from typing import TypeAlias

import torch
from torch import Tensor

from worldserve.model.tensor_model import State, Step
from worldserve.model.tensor_runner import BatchRows, Draw, TensorRunner
from worldserve.runtime.graphs import Graphs
from worldserve.tracebacks import authors_line

# Root mean square, of frames in [-1, 1], and of other values against their own size. It is loose
# because a step that rounds or samples makes much of a last bit; wrong code is off by about 1.
TOLERANCE = 0.1
TIMING_SECONDS = 0.2
Trial: TypeAlias = Callable[[int], BatchRows]  # a new batch of this size, with random inputs

log = logging.getLogger(__name__)


def accelerate(runner: TensorRunner, trial: Trial, max_batch: int) -> tuple[Draw, float] | None:
    """The fastest draw that works at every batch size, and its error against the eager one."""
    sizes = range(max_batch, 0, -1)
    try:
        fast = _compile(runner, trial, sizes)
        error = _compare(fast, runner.draw, trial, sizes)
    except Exception as failure:  # Dynamo, Inductor and the C++ compiler each raise their own
        log.warning("step runs uncompiled: %s", _reason(failure))
        return None
    if runner.runtime.on_gpu:
        try:
            graphed = _capture(fast, runner.runtime.device, trial(max_batch))
            return graphed, _compare(graphed, runner.draw, trial, sizes)
        except Exception as failure:
            log.warning("step runs without CUDA graphs: %s", _reason(failure))
        return fast, error
    # Inductor's CPU code for bytes can be several times slower than torch's own kernels.
    gains = {
        size > 1: _seconds(fast, trial, size) < _seconds(runner.draw, trial, size)
        for size in {1, max_batch}
    }
    if not any(gains.values()):
        log.info("step runs uncompiled, which is faster")
        return None
    return lambda rows: (fast if gains[len(rows.slots) > 1] else runner.draw)(rows), error


def _reason(failure: Exception) -> str:
    """Dynamo's own text fills a screen."""
    line = authors_line(getattr(failure, "real_stack", None) or ())
    first = str(failure).strip().partition("\n")[0][:200]
    return (
        f"{first}{line}; to compile, branch with torch.where and do not loop over the batch"
        if line
        else first
    )


def _seconds(draw: Draw, trial: Trial, size: int) -> float:
    """The best of a few, on a CPU."""
    times = [timeit(partial(draw, trial(size)), number=1)]
    while len(times) < 2 or (sum(times) < TIMING_SECONDS and len(times) < 20):
        times.append(timeit(partial(draw, trial(size)), number=1))
    return min(times)


def _compile(runner: TensorRunner, trial: Trial, sizes: range) -> Draw:
    """One program for a lone world, and one for all other sizes."""
    # A failed bounds check is an exception on one thread, but aborts the process under OpenMP.
    # Products and convolutions are not Inductor's loops, and keep all their threads.
    options = {"cpp.threads": 1, **runner.model.compile_options}
    program = torch.compile(runner.compute, dynamic=False, fullgraph=True, options=options)

    def at_any_size(state: State, rows: BatchRows) -> tuple[Step, Tensor]:
        for tensor in (*rows, *state.values()) if len(rows.slots) > 1 else ():
            torch._dynamo.mark_dynamic(tensor, 0)
        return program(state, rows)

    for size in sizes:
        runner.draw(trial(size), at_any_size)
        with torch.compiler.set_stance("fail_on_recompile"):  # as a counter on `self` would need
            runner.draw(trial(size), program)
    # Players cannot wait for a compiler: where no program fits after all, this runs eagerly.
    return partial(runner.draw, compute=torch._dynamo.run(runner.compute))


def _capture(draw: Draw, device: torch.device, fixed: BatchRows) -> Draw:
    """A graph for each batch size, made when that is first met. They read their rows in `fixed`."""
    torch.cuda.set_sync_debug_mode("error")  # a wait for the device would spoil a capture halfway
    try:
        draw(fixed)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graphs = Graphs(device)

    def replay(rows: BatchRows) -> tuple[Step, Tensor]:
        size = len(rows.slots)
        inputs = BatchRows(*(tensor[:size] for tensor in fixed))
        torch._foreach_copy_(list(inputs), list(rows))
        return graphs.run(size, lambda: draw(inputs))

    return replay


def _compare(fast: Draw, eager: Draw, trial: Trial, sizes: range) -> float:
    worst = 0.0
    for size in sizes:
        fast(trial(size))  # a graph must be right on other inputs than it was captured with
        rows = trial(size)
        pairs = zip(_values(fast(rows)[0]), _values(eager(rows)[0]), strict=True)
        for (name, found), (_, expected) in pairs:
            scale = 127.5 if name == "frames" else max(1.0, _size(expected))
            if not (error := _size(found - expected) / scale) <= TOLERANCE:
                raise ValueError(f"its {name} would be off the eager step's by {error:.2g}")
            worst = max(worst, error * (name == "frames"))
    return worst


def _values(step: Step) -> Iterator[tuple[str, Tensor]]:
    states = {f"state[{name!r}]": value for name, value in step.state.items()}
    for name, value in ({"frames": step.frames} | states).items():
        yield name, value.double().nan_to_num(0, 0, 0)


def _size(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) if values.numel() else 0.0
