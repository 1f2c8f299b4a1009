import sys
from pathlib import Path
from typing import Annotated

import typer

from worldserve.cli import options
from worldserve.files import require_empty


def import_model(
    source: Annotated[str, typer.Argument(help="A hub id, or a torch or safetensors file.")],
    folder: Annotated[Path, typer.Argument(help="A new folder for the checkpoint.")],
    file: Annotated[
        str | None, typer.Option(help="In the hub repository; by default the last.")
    ] = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", help="A config field, such as gelu=tanh.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="Tensors to leave out; a glob.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Import the published Flappy Bird world model, and measure its error on real frames."""
    with options.needs_extra("train"):
        from worldserve.models.device import Runtime
        from worldserve.models.pixel.model import PixelModel
        from worldserve.training.dreams import Dreamer
        from worldserve.training.importer import GAMES, find_weights, import_weights

    require_empty(folder)
    runtime = Runtime.choose(device, compile=False)
    settings = {name: value for name, _, value in (each.partition("=") for each in set_ or ())}
    path = find_weights(source, file)
    checkpoint, prefix, games = import_weights(path, folder.resolve().name, settings, ignore or [])
    checkpoint.write(folder)
    drawn, frozen = Dreamer(PixelModel(checkpoint, runtime, GAMES)).pixel_error(games, ahead=1)
    figures = {
        "file": path.name,
        "weights": prefix.rstrip(".") or "the only ones",
        "parameters": sum(parameter.numel() for parameter in checkpoint.network.parameters()),
        "one_step_error": drawn,
        "frozen_frame_error": frozen,
    }
    options.print_figures(figures, json)
    if drawn and frozen and drawn > frozen:
        print(
            "It draws worse than a frozen frame would: a constant in config.json is probably "
            "wrong. Change one there or with --set, and compare.",
            file=sys.stderr,
        )
