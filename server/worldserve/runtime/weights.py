"""Checks on a checkpoint's files, whose failures name the file and the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor, nn

from worldserve.errors import CheckpointError, explain
from worldserve.runtime.device import unusable_cache


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        if isinstance(error, FileNotFoundError) and not path.exists():
            raise CheckpointError(f"{path} is missing") from None
        if isinstance(error, OSError) and "torchinductor" in str(error.filename):
            raise unusable_cache(error) from None
        raise CheckpointError(f"cannot load {path}: {explain(error)}") from None


def require_fit(weights: dict[str, Tensor], module: nn.Module) -> None:
    """Build the module on the meta device: a wrong config must not be able to ask for terabytes."""
    wanted = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    if misfits := sorted({name for name, _ in wanted.items() ^ found.items()}):
        name = misfits[0]
        raise ValueError(
            f"{len(misfits)} tensors do not fit config.json, such as {name}: "
            f"{found.get(name, 'absent')} in the file, {wanted.get(name, 'absent')} by the config"
        )


def require_finite(weights: dict[str, Tensor]) -> None:
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise ValueError(f"{name} holds values that are not finite")
