from pathlib import Path
from typing import Annotated

import typer

from worldserve.cli import options


def _print_recipe(name: str | None) -> None:
    if name:
        from worldserve.model.registry import family_taking

        print(family_taking(name, lambda family: family.recipes).recipe_text(name))
        raise typer.Exit


def train(
    recording: Annotated[Path, typer.Argument(help="A folder made by `worldserve record`.")],
    folder: Annotated[Path, typer.Argument(help="For the checkpoint; a run in it is resumed.")],
    recipe: Annotated[
        str, typer.Option(help="A preset or a JSON file; auto suits the recording and the time.")
    ] = "auto",
    print_recipe: Annotated[
        str | None,
        typer.Option(
            help="Print this preset as JSON, and stop.", callback=_print_recipe, is_eager=True
        ),
    ] = None,
    from_: Annotated[
        str | None, typer.Option("--from", help="A checkpoint whose weights to begin with.")
    ] = None,
    steps: options.Steps = None,
    batch: options.Batch = None,
    minutes: options.Minutes = None,
    save_seconds: options.SaveSeconds = 120,
    device: options.Device = "auto",
    compile: options.Compile = True,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train a world on a recording."""
    from worldserve.model.family import TrainRequest
    from worldserve.model.registry import family_taking

    request = TrainRequest(
        recording=recording,
        folder=folder,
        recipe=recipe,
        source=from_,
        steps=steps,
        batch=batch,
        minutes=minutes,
        save_seconds=save_seconds,
        device=device,
        compile=compile,
        seed=seed,
        progress=lambda quiet: options.progress(folder.name, quiet=quiet),
    )
    if figures := family_taking(recipe, lambda family: family.recipes).train(request):
        options.print_figures(figures, json)
