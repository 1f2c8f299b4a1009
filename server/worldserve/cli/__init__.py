"""The `worldserve` command. Each command imports its heavy parts only when it runs."""

import sys

import typer

from worldserve.cli import (
    bench,
    check,
    evaluate,
    gateway,
    importing,
    load,
    play,
    record,
    serve,
    train,
)
from worldserve.errors import WorldserveError

app = typer.Typer(
    help="Serve, measure and train real-time world models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_FROM_ENVIRONMENT = {"auto_envvar_prefix": "WORLDSERVE"}
app.command(context_settings=_FROM_ENVIRONMENT)(serve.serve)
app.command(context_settings=_FROM_ENVIRONMENT)(gateway.gateway)
app.command()(play.play)
app.command()(load.load)
app.command()(bench.bench)
app.command()(check.check)
app.command()(record.record)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command("import")(importing.import_model)


def main() -> None:
    try:
        app()
    except (WorldserveError, OSError) as error:
        sys.exit(f"worldserve: {error}")
