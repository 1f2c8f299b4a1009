import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from worldserve.cli import options
from worldserve.errors import WorldserveError
from worldserve.files import require_empty

_for_some = partial(typer.Option, rich_help_panel="For some models")


def import_model(
    source: Annotated[
        str,
        typer.Argument(
            help="The name of a published model, which the manual lists; or a hub id, or a torch "
            "or safetensors file."
        ),
    ],
    folder: Annotated[Path, typer.Argument(help="A new folder for the checkpoint.")],
    file: Annotated[
        str | None, typer.Option(help="The weights, in place of the published or latest ones.")
    ] = None,
    set_: options.Set = None,
    ignore: Annotated[list[str] | None, typer.Option(help="Tensors to leave out; a glob.")] = None,
    repo: Annotated[
        str | None, _for_some(help="A copy of the published repository: a folder or hub id.")
    ] = None,
    lora: Annotated[list[str] | None, _for_some(help="A further LoRA: FILE or FILE=ALPHA.")] = None,
    parts: Annotated[
        str | None, _for_some(help="A diffusers folder or hub id, for the VAE and the encoder.")
    ] = None,
    tiny_decoder: Annotated[Path | None, _for_some(help="A copy of taew2_1.")] = None,
    start_image: Annotated[Path | None, _for_some(help="For players who bring none.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Turn a published model into a checkpoint folder."""
    from worldserve.model.family import ImportRequest
    from worldserve.model.registry import family_taking

    require_empty(folder)
    family = family_taking(source, lambda family: family.import_sources)
    flags: dict[str, Any] = {
        "file": file,
        "ignore": tuple(ignore or ()),
        "repo": repo,
        "lora": tuple(lora or ()),
        "parts": parts,
        "tiny_decoder": tiny_decoder,
        "start_image": start_image,
    }
    if unused := [
        name for name, value in flags.items() if value and name not in family.import_flags
    ]:
        raise WorldserveError(f"--{unused[0].replace('_', '-')} does not apply to {source}")
    say = partial(print, file=sys.stderr)
    request = ImportRequest(source, folder, tuple(set_ or ()), device, say, **flags)
    options.print_figures(family.import_checkpoint(request), json)
