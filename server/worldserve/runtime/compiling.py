"""torch.compile, as every family uses it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from worldserve.runtime.device import Runtime

# Slots and places come from our own code, and a bounds check in each fused kernel is not free.
COMPILE_OPTIONS: dict[str, Any] = {"assert_indirect_indexing": False, "size_asserts": False}
Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, runtime: Runtime) -> Function:
    if not runtime.compile:
        return function
    fast = torch.compile(function, dynamic=False, fullgraph=True, options=COMPILE_OPTIONS)
    return cast(Function, fast)


def any_length(runtime: Runtime, *tensors: Tensor) -> None:
    """So that one compiled program serves every batch size, and any number of slots."""
    if runtime.compile:
        for tensor in tensors:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
