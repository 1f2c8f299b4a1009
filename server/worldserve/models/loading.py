"""From what the user typed to a model: the one place that knows the families."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from worldserve.errors import CheckpointError, explain
from worldserve.models.device import Runtime
from worldserve.models.interface import WorldModel
from worldserve.models.pixel.checkpoint import Checkpoint
from worldserve.models.pixel.config import PRESETS
from worldserve.models.pixel.model import PixelModel

BUNDLED = Path(__file__).parents[1] / "worlds"
RANDOM = "random:"


def load_model(name: str, runtime: Runtime, slots: int | None) -> WorldModel:
    return PixelModel(load_checkpoint(name), runtime, slots)


def load_checkpoint(name: str, *, bare_presets: bool = False) -> Checkpoint:
    """`bare_presets` is for timing, where random weights cannot be mistaken for a world."""
    if bare_presets and name in PRESETS and not (Path(name).exists() or (BUNDLED / name).exists()):
        name = RANDOM + name
    if not name.startswith(RANDOM):
        return Checkpoint.load(find_folder(name))
    if preset := PRESETS.get(name.removeprefix(RANDOM)):
        return Checkpoint.random(preset.model_copy(update={"name": name}))
    raise CheckpointError(f"{name!r} names no preset: there are {list(PRESETS)}")


def find_folder(name: str) -> Path:
    path, bundled = Path(name).expanduser(), sorted(world.name for world in BUNDLED.iterdir())
    if name in bundled:
        return BUNDLED / name
    if path.is_dir():
        return path
    if path.exists():
        raise CheckpointError(f"{name} is a file: give the folder that holds config.json")
    if not is_hub_id(name):
        hint = f"; for random weights, use {RANDOM}{name}" if name in PRESETS else ""
        raise CheckpointError(
            f"there is no folder {name}, and the bundled worlds are {bundled}{hint}"
        )
    with asking_the_hub(name) as hub:
        return Path(hub.snapshot_download(name, allow_patterns=["config.json", "*.safetensors"]))


def is_hub_id(name: str) -> bool:
    """OWNER/NAME, unless OWNER is a folder here: then it is a path, perhaps misspelt."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not Path(name).parent.exists()


@contextmanager
def asking_the_hub(hub_id: str) -> Iterator[ModuleType]:
    import huggingface_hub

    try:
        yield huggingface_hub
    except Exception as error:  # the hub's client raises its own errors and its HTTP library's
        raise CheckpointError(
            f"there is no path {hub_id}, and the hub did not give it: {explain(error)}"
        ) from None
