"""Finds the modules and tensors that a model holds, wherever its author put them."""

import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Part: TypeAlias = nn.Module | Tensor | NDArray[Any]

# Their objects, such as loggers, hold no weights and lead to everything else in the process.
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"torch", "numpy", "worldserve"}


def parts_of(model: object) -> Iterator[Part]:
    """Each once: in attributes and containers at any depth, in its classes, and in their files."""
    kinds = type(model).__mro__
    files = [sys.modules.get(kind.__module__) for kind in kinds if _is_authors(kind)]
    waiting: list[object] = [model, *_attributes(model)]
    for holder in (*kinds, *files):
        waiting += _attributes(holder)
    seen: dict[int, object] = {}  # it keeps them alive, so that no id is used again
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, nn.Module | Tensor | np.ndarray):
            yield value
        if isinstance(value, torch.jit.ScriptModule):  # which keeps its tensors out of sight
            waiting += value.state_dict().values()
        elif isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, nn.Module | SimpleNamespace) or _is_authors(type(value)):
            waiting += _attributes(value)


def _is_authors(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def _attributes(holder: object) -> list[object]:
    named = getattr(holder, "__dict__", {})
    return [value for name, value in named.items() if not name.startswith("__")]
