"""Writing files so that a crash leaves no half of one, and nothing of the user's is replaced."""

import os
from pathlib import Path

from worldserve.errors import WorldserveError


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise WorldserveError(f"{folder} is not empty: name a new folder")
