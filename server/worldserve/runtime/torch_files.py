"""Reads other projects' tensor files without running any code that is in them."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from worldserve.errors import WorldserveError, explain


class _Inert(dict[str, Any]):
    """Stands in for any class or function that a pickle names, and only keeps what it is given."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(arguments=arguments)

    def __setstate__(self, state: object) -> None:
        self["state"] = state


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in a safetensors or torch file, under the dotted path that leads to it."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        if not zipfile.is_zipfile(path):
            raise ValueError("it is missing, truncated, or not a torch or safetensors file")
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [(type("Inert", (_Inert,), {}), name) for name in names]
        with torch.serialization.safe_globals(stand_ins):
            return dict(_walk(torch.load(path, map_location="cpu", weights_only=True, mmap=True)))
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise WorldserveError(f"cannot read {path}: {explain(error)}") from None


def _walk(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield ".".join(path), value.detach()
    elif isinstance(value, Mapping | list | tuple):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _walk(child, (*path, str(key)))
