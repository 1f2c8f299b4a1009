"""Flags and output that several commands share."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

DEFAULT_MODEL = "flappy-mini"
DEFAULT_GAMES, DEFAULT_GAME_FRAMES, DEFAULT_DECISIONS = 32, 1_000, 128

Model = Annotated[
    str,
    typer.Argument(
        envvar="WORLDSERVE_MODEL",
        help="A checkpoint folder, a hub id, a bundled world, random:PRESET, file.py:Name or "
        "package.module:Name.",
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", help="NAME=VALUE: a config field, or an argument of the model's class."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16"],
    typer.Option(help="auto is the fastest that the hardware and the model allow."),
]
Compile = Annotated[
    bool, typer.Option(help="Use torch.compile, or ONNX Runtime for a pixel world on a CPU.")
]
ServingThreads = Annotated[
    int | None, typer.Option(min=1, help="For the model. By default, half the cores.")
]
Fp8Linears = Annotated[bool, typer.Option(help="Run the blocks' linear layers in FP8.")]
Fp8Shelf = Annotated[bool, typer.Option(help="Keep k and v in 8 bits, for half the memory.")]
Host = Annotated[str, typer.Option(help="Any but loopback needs a token or --open-access.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="For the page, WebSockets and metrics.")]
TokenFile = Annotated[
    Path | None,
    typer.Option(help="TOKEN or TOKEN LABEL on each line; reloaded. WORLDSERVE_TOKEN adds one."),
]
OpenAccess = Annotated[bool, typer.Option("--open-access", help="Let anyone in, with no token.")]
TrustedProxy = Annotated[
    list[str] | None,
    typer.Option(help="An address or network whose X-Forwarded-For is believed, as loopback's is."),
]
TlsCert = Annotated[Path | None, typer.Option(help="A PEM certificate chain, to serve TLS.")]
TlsKey = Annotated[Path | None, typer.Option(help="Its PEM private key.")]
AllowOrigin = Annotated[
    list[str] | None, typer.Option(help="Another site whose pages may connect: https://host.")
]
Address = Annotated[
    str, typer.Argument(help="HOST:PORT for gRPC, or the page's address, with or without #token=.")
]
Tls = Annotated[bool, typer.Option("--tls", help="Reach gRPC over TLS.")]
TlsCa = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="A PEM file to trust, for TLS.")
]
Steps = Annotated[int | None, typer.Option(min=1, help="Training steps in all.")]
Batch = Annotated[int | None, typer.Option(min=1, help="Samples a step, on each process.")]
Minutes = Annotated[
    float | None, typer.Option(min=0.001, help="Fit the whole schedule into this time.")
]
SaveSeconds = Annotated[float, typer.Option(min=0, help="Between checkpoints.")]
Games = Annotated[int, typer.Option(min=1, max=256, help="Games that a world is checked on.")]
GameFrames = Annotated[int, typer.Option(min=1, max=10_000, help="The cap on a game.")]
Decisions = Annotated[
    int, typer.Option(min=0, max=10_000, help="Points at which actions are ranked.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1)]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


@contextmanager
def progress(title: str, *, quiet: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that takes the share done and a few words. A log gets a line each 5%."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
    columns = (BarColumn(20), TimeRemainingColumn(), TextColumn("{task.description}", markup=False))
    logged = 0
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=1)

        def show(done: float, words: str) -> None:
            nonlocal logged
            bar.update(task, completed=done, description=f"{title}: {words}")
            if not console.is_terminal and int(20 * done) > logged:
                logged, left = int(20 * done), bar.tasks[0].time_remaining
                console.print(
                    f"{title}: {done:.0%}, {words}" + (f", {left:.0f} s left" if left else "")
                )

        yield show


def print_figures(figures: Mapping[str, Any], as_json: bool) -> None:
    """A list of records is printed as a table."""
    if as_json:
        print(json.dumps(figures, indent=2))
        return
    console = Console(markup=False, highlight=False, width=120)
    plain, tables = Table.grid(padding=(0, 2)), []
    for name, value in figures.items():
        if isinstance(value, list):
            tables.append(table := Table(*value[0], box=box.SIMPLE))
            for record in value:
                table.add_row(*map(_text, record.values()))
        else:
            plain.add_row(name, _text(value))
    console.print(plain, *tables)


def _text(value: object) -> str:
    return (
        f"{value:.4g}" if isinstance(value, float) else "-" if value in (None, {}) else str(value)
    )
