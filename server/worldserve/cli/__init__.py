"""The `worldserve` command. Each command imports its heavy parts only when it runs."""

import os
import sys
from typing import Annotated

import typer

from worldserve.cli import (
    bench,
    check,
    compress,
    evaluate,
    gateway,
    importing,
    load,
    play,
    record,
    serve,
    train,
)
from worldserve.cli.variables import PREFIX, check_variables, drop_service_urls
from worldserve.errors import WorldserveError
from worldserve.logs import log_as_json
from worldserve.version import VERSION

app = typer.Typer(
    help="Serve, measure and train real-time world models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_FROM_ENVIRONMENT = {"auto_envvar_prefix": PREFIX}
app.command(context_settings=_FROM_ENVIRONMENT)(serve.serve)
app.command(context_settings=_FROM_ENVIRONMENT)(gateway.gateway)
app.command()(play.play)
app.command()(load.load)
app.command()(bench.bench)
app.command()(check.check)
app.command()(record.record)
app.command()(train.train)
app.command()(compress.compress)
app.command("eval")(evaluate.evaluate)
app.command("import")(importing.import_model)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"worldserve {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand in ("serve", "gateway"):
        log_as_json()
        drop_service_urls(os.environ)
        check_variables(app, os.environ)


def main() -> None:
    try:
        app()
    except (WorldserveError, OSError) as error:
        sys.exit(f"worldserve: {error}")
