from typing import Annotated

import typer

from worldserve.cli import options


def bench(
    model: options.Model = options.DEFAULT_MODEL,
    seconds: Annotated[float, typer.Option(min=0, help="Of timing, for each row.")] = 2,
    baselines: Annotated[bool, typer.Option(help="Also time the plain implementations.")] = True,
    set_: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = True,
    fp8_linears: options.Fp8Linears = False,
    fp8_shelf: options.Fp8Shelf = False,
    threads: Annotated[
        int | None,
        typer.Option(min=1, help="By default, all cores; on a GPU, as many as serve takes."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Time the engine beside a plain implementation. A preset's name gives it random weights."""
    import torch

    from worldserve.measure.bench import run_bench
    from worldserve.model.registry import load_for_timing
    from worldserve.runtime.device import Runtime, leave_cores_free

    if threads:
        torch.set_num_threads(threads)
    runtime = Runtime.choose(
        device, precision, compile=compile, fp8_linears=fp8_linears, fp8_shelf=fp8_shelf
    )
    if runtime.on_gpu:  # as the server, whose host work is too small to share among all cores
        leave_cores_free(threads)
    loaded = load_for_timing(model, runtime, set_ or [])
    options.print_figures(run_bench(loaded, runtime, seconds, baselines), json)
