"""From what the user typed to a model. Families are found through their entry points alone."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from worldserve.errors import CheckpointError, WorldserveError, explain
from worldserve.model import author_code
from worldserve.model.family import CONFIG_FILE, Family
from worldserve.model.interface import SlotModel
from worldserve.model.settings import Settings, changed
from worldserve.model.tensor_model import TensorModel
from worldserve.model.tensor_slots import TensorSlots
from worldserve.runtime.device import Runtime
from worldserve.runtime.hub import asking_the_hub, is_hub_id
from worldserve.runtime.weights import reading

GROUP = "worldserve.families"
BUNDLED = Path(__file__).parents[1] / "worlds"
RANDOM = "random:"

log = logging.getLogger(__name__)


class _Named(Settings, extra="ignore"):
    family: str


@dataclass(frozen=True)
class Found:
    family: Family
    config: Any
    folder: Path | None  # None for random weights

    def changed(self, changes: Sequence[str]) -> "Found":
        return replace(self, config=changed(self.config, changes)) if changes else self

    def load(self, runtime: Runtime, slots: int | None) -> SlotModel:
        with author_code.seeded():
            model = self.family.load(self.config, self.folder, runtime, slots)
        return _in_slots(model, runtime, slots)

    def load_one_batch(self, runtime: Runtime, at_least: int = 1) -> SlotModel:
        largest = self.family.largest_batch(self.config, runtime)
        return self.load(runtime, largest and max(largest, at_least))


def load_model(
    name: str, runtime: Runtime, slots: int | None, changes: Sequence[str] = ()
) -> SlotModel:
    if _is_code(name):
        return _in_slots(author_code.build(name, runtime, slots, changes), runtime, slots)
    return find(name).changed(changes).load(runtime, slots)


def load_for_timing(
    name: str, runtime: Runtime, changes: Sequence[str] = (), at_least: int = 1
) -> SlotModel:
    """With just the slots for its largest batch. Here a preset's name is enough."""
    if _is_code(name):
        return load_model(name, runtime, None, changes)
    if not (Path(name).exists() or name in _bundled()) and name in presets():
        name = RANDOM + name
    return find(name).changed(changes).load_one_batch(runtime, at_least)


def find(name: str) -> Found:
    """A preset or a checkpoint. Its config can choose among installed families, but run nothing."""
    if _is_code(name):
        raise CheckpointError(f"{name} is code, and this command needs a checkpoint")
    if name.startswith(RANDOM):
        if not (family := presets().get(preset := name.removeprefix(RANDOM))):
            raise CheckpointError(f"{name!r} names no preset: there are {list(presets())}")
        return Found(family, family.presets[preset].model_copy(update={"name": name}), None)
    folder = _find_folder(name)
    with reading(folder / CONFIG_FILE) as path:
        text = path.read_text("utf-8-sig")
        if not (family := families().get(wanted := _Named.model_validate_json(text).family)):
            raise ValueError(
                f"its family {wanted[:40]!r} is not installed: there are {list(families())}"
            )
        return Found(family, family.config_type.model_validate_json(text), folder)


@cache
def families() -> dict[str, Family]:
    """One package that is broken does not take the others with it."""
    found = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            if not issubclass(kind := entry.load(), Family):
                raise TypeError("it is not a subclass of worldserve.Family")
            found[entry.name] = kind()
        except Exception as error:
            log.warning(
                "the family %s (%s) is left out: %s", entry.name, entry.value, explain(error)
            )
    if not found:
        raise WorldserveError("no model family is installed: in a clone, run make install")
    return found


def presets() -> dict[str, Family]:
    return {name: family for family in families().values() for name in family.presets}


def family_taking(name: str, among: Callable[[Family], Collection[str]]) -> Family:
    """The family that knows an import source or a recipe by name, or else one that takes files."""
    installed = families().values()
    takers = [f for f in installed if name in among(f)] or [f for f in installed if f.takes_files]
    if not takers:
        raise WorldserveError(f"no installed family takes {name}")
    return takers[0]


def _in_slots(model: TensorModel | SlotModel, runtime: Runtime, slots: int | None) -> SlotModel:
    return TensorSlots(model, runtime, slots) if isinstance(model, TensorModel) else model


def _is_code(name: str) -> bool:
    """A folder's name may hold a colon too."""
    return not name.startswith(RANDOM) and author_code.names_code(name) and not Path(name).is_dir()


def _bundled() -> list[str]:
    return sorted(config.parent.name for config in BUNDLED.glob(f"*/{CONFIG_FILE}"))


def _find_folder(name: str) -> Path:
    path = Path(name).expanduser()
    if name in _bundled():
        return BUNDLED / name
    if path.is_dir():
        return path
    if path.exists():
        raise CheckpointError(f"{name} is a file: give the folder that holds {CONFIG_FILE}")
    if not is_hub_id(name):
        hint = f"; for random weights, use {RANDOM}{name}" if name in presets() else ""
        raise CheckpointError(
            f"there is no folder {name}, and the bundled worlds are {_bundled()}{hint}"
        )
    files = [glob for family in families().values() for glob in family.files]
    with asking_the_hub(name) as hub:
        return Path(hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors", *files]))
