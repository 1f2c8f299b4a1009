"""A file that marks a recording as unfinished, so that the same command can go on with it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import Field, JsonValue, PositiveInt

from worldserve.errors import WorldserveError, explain
from worldserve.files import require_empty, write_atomically
from worldserve.model.settings import Settings

PLAN_FILE = "unfinished.json"


class Plan(Settings):
    """All that decides what a recording holds."""

    env: str
    env_arguments: dict[str, JsonValue] = Field(default_factory=dict)
    size: int
    frames: int
    game_frames: int = 400
    seed: int = 0
    policy: str | None = None
    explore: float = 0
    source: str | None = None  # of a conversion
    games_ahead: PositiveInt = 1  # begun before their turn, and kept when there are enough frames


@contextmanager
def unfinished(folder: Path, plan: Plan) -> Iterator[Plan]:
    """Gives the plan that the recording began with. The mark stays unless the block succeeds."""
    folder.mkdir(parents=True, exist_ok=True)
    path, lock = folder / PLAN_FILE, os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WorldserveError(f"another process is recording into {folder}") from None
        except OSError:
            pass  # some network file systems cannot lock a folder
        if path.exists():
            plan = _read_same_plan(path, plan)
        else:
            require_empty(folder)
            write_atomically(path, plan.model_dump_json(indent=2).encode())
        yield plan
        path.unlink()
    finally:
        os.close(lock)


def _read_same_plan(path: Path, plan: Plan) -> Plan:
    try:
        begun = Plan.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise WorldserveError(f"cannot read {path}: {explain(error)}") from None
    for name, value in begun.model_dump(exclude={"games_ahead"}).items():
        if getattr(plan, name) != value:
            raise WorldserveError(
                f"the unfinished recording in {path.parent} has another {name} ({value}): "
                "repeat its command, or name a new folder"
            )
    return begun
