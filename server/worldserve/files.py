"""Writing files so that a crash leaves no half of one, and nothing of the user's is replaced."""

import os
from pathlib import Path

from worldserve.errors import WorldserveError

_PARTIAL = ".{}.partial"


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(_PARTIAL.format(path.name))
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def require_empty(folder: Path) -> None:
    """What a killed `write_atomically` left behind does not count."""
    if folder.exists() and not all(path.match(_PARTIAL.format("*")) for path in folder.iterdir()):
        raise WorldserveError(f"{folder} is not empty: name a new folder")
