"""torch.compile and CUDA graphs for a TensorModel, where its code allows and the results agree."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from timeit import timeit
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from worldserve.model.tensor_model import State, Step
from worldserve.model.tensor_runner import BatchRows, Draw, TensorRunner
from worldserve.runtime.graphs import Graphs
from worldserve.tracebacks import authors_line

# Root mean square, of frames in [-1, 1], and of other values against their own size. It is loose
# because a step that rounds or samples makes much of a last bit; wrong code is off by about 1.
TOLERANCE = 0.1
MOST_OTHER_NUMBERS = 0.1  # the share of worlds whose reward or ending a last bit may tip over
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
    worst, differing = 0.0, defaultdict[str, list[bool]](list)
    for size in sizes:
        fast(trial(size))  # a graph must be right on other inputs than it was captured with
        rows = trial(size)
        # Copied before the next draw, which may reuse the model's buffers.
        ours, theirs = (_copy_of(draw(rows)[0]) for draw in (fast, eager))
        for name, expected in theirs.numbers.items():
            is_off = (ours.numbers[name] - expected).abs() > TOLERANCE * expected.abs().clamp(min=1)
            differing[name] += is_off.flatten().tolist()
        pairs = zip(ours.values.items(), theirs.values.items(), strict=True)
        for (name, found), (_, expected) in pairs:
            scale = 127.5 if name == "frames" else max(1.0, _size(expected))
            if not (error := _size(found - expected) / scale) <= TOLERANCE:
                raise ValueError(f"its {name} would be off the eager step's by {error:.2g}")
            worst = max(worst, error * (name == "frames"))
    for name, are_off in differing.items():
        if sum(are_off) > MOST_OTHER_NUMBERS * len(are_off):
            raise ValueError(f"its {name} would differ from the eager step's")
    return worst


class _Outputs(NamedTuple):
    values: dict[str, Tensor]  # the frames and the state
    numbers: dict[str, Tensor]  # the reward, the ending and the info


def _copy_of(step: Step) -> _Outputs:
    def copies(named: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
        return {n: v.double().nan_to_num(0, 0, 0) for n, v in named.items() if v is not None}

    states = {f"state[{name!r}]": value for name, value in step.state.items()}
    info = {f"info[{name!r}]": value for name, value in (step.info or {}).items()}
    return _Outputs(
        copies({"frames": step.frames, **states}),
        copies({"reward": step.reward, "ended": step.ended, **info}),
    )


def _size(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) if values.numel() else 0.0
