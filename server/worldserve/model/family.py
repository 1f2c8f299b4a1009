"""A family: one architecture, with its config, presets, loader, importer and training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, TypeAlias

from pydantic import Field
from typing_extensions import TypeVar

from worldserve.errors import CheckpointError, WorldserveError
from worldserve.files import write_atomically
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import SlotModel
from worldserve.model.settings import Settings
from worldserve.model.tensor_model import TensorModel
from worldserve.runtime.device import Runtime

CONFIG_FILE = "config.json"
Figures: TypeAlias = dict[str, Any]  # what a command prints at its end
Progress: TypeAlias = Callable[[float, str], None]  # takes the share done, and a few words


class FamilyConfig(Settings):
    """The base of every `config.json`."""

    format_version: int = 1
    family: str  # the name of an installed `worldserve.families` entry point
    name: str = Field(max_length=255)

    def write(self, folder: Path | str) -> None:
        """Write it last, so that a folder with a config is whole."""
        write_atomically(Path(folder, CONFIG_FILE), f"{self.model_dump_json(indent=2)}\n".encode())


Config = TypeVar("Config", bound=FamilyConfig, default=Any)


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of `worldserve import`. Those from `file` on are the optional flags."""

    source: str
    folder: Path  # new or empty
    changes: tuple[str, ...] = ()  # FIELD=VALUE, from --set
    device: str = "auto"
    say: Callable[[str], None] = print
    file: str | None = None
    ignore: tuple[str, ...] = ()
    repo: str | None = None
    lora: tuple[str, ...] = ()
    parts: str | None = None
    tiny_decoder: Path | None = None
    start_image: Path | None = None


@dataclass(frozen=True)
class RunRequest:
    """The arguments of any command that trains."""

    recording: Path
    folder: Path
    steps: int | None
    batch: int | None
    minutes: float | None
    save_seconds: float
    device: str
    compile: bool
    seed: int
    progress: Callable[[bool], AbstractContextManager[Progress]]  # takes whether to be quiet


@dataclass(frozen=True)
class TrainRequest(RunRequest):
    """The arguments of `worldserve train`."""

    recipe: str
    source: str | None  # a checkpoint whose weights to begin with


@dataclass(frozen=True)
class CompressRequest(RunRequest):
    """The arguments of `worldserve compress`."""

    teacher: str
    passes: int | None
    blocks: int | None
    show: Callable[[Figures], None]  # for what is known before the training


class Family(ABC, Generic[Config]):
    """Name a subclass in a `worldserve.families` entry point. It needs `config_type` and `load`.

    Every installed family may be imported to look for a preset, so keep heavy imports in methods.
    """

    config_type: type[Config]
    presets: Mapping[str, Config] = MappingProxyType({})  # served as `random:NAME`
    files: Collection[str] = ()  # globs to download from a hub, besides JSON and safetensors
    import_sources: Collection[str] = ()  # the names that `import` passes to this family
    import_flags: Collection[str] = ()  # the optional fields of `ImportRequest` that it reads
    recipes: Collection[str] = ()  # the names that `train --recipe` passes to this family
    takes_files = False  # it also gets the sources and recipes that no family has a name for

    @abstractmethod
    def load(
        self, config: Config, folder: Path | None, runtime: Runtime, slots: int | None
    ) -> TensorModel | SlotModel:
        """With no folder, the weights are random. `slots` is `--max-sessions`, if that is given."""

    def largest_batch(self, config: Config, runtime: Runtime) -> int | None:
        """Commands that serve nobody set aside only this many slots."""
        return None

    def import_checkpoint(self, request: ImportRequest) -> Figures:
        raise WorldserveError(f"{request.source} has no importer")

    def train(self, request: TrainRequest) -> Figures | None:
        """Returns None in the processes of a torchrun that should print nothing."""
        raise WorldserveError(f"{request.recipe} has no trainer")

    def compress(self, request: CompressRequest) -> Figures | None:
        """Writes the student. Returns None where `train` would."""
        raise WorldserveError(f"{request.teacher} is of a family that cannot be compressed")

    def recipe_text(self, name: str) -> str:
        """A preset, as a file that `train --recipe` takes."""
        raise WorldserveError(f"{name} cannot be printed")

    def game(self, config: Config) -> GameRules:
        """The recorded game that `eval` compares this world with."""
        raise CheckpointError(f"{config.name} has no game to be trained on or checked against")
