"""An inference server for real-time world models. These names are what a model's author needs."""

from importlib import import_module
from typing import TYPE_CHECKING

from worldserve.errors import BadInputError, WorldserveError
from worldserve.model.description import Axis, Description, Key
from worldserve.model.interface import Action, Diverged, Failed, Picture, Scene, SlotModel, Start

if TYPE_CHECKING:
    from worldserve.model.family import Family, FamilyConfig, ImportRequest
    from worldserve.model.tensor_model import Inputs, Step, TensorModel
    from worldserve.runtime.device import Runtime

__all__ = [
    "Action",
    "Axis",
    "BadInputError",
    "Description",
    "Diverged",
    "Failed",
    "Family",
    "FamilyConfig",
    "ImportRequest",
    "Inputs",
    "Key",
    "Picture",
    "Runtime",
    "Scene",
    "SlotModel",
    "Start",
    "Step",
    "TensorModel",
    "WorldserveError",
]
# Imported on first use, as the gateway and most commands start without torch.
_WITH_TORCH = {
    **dict.fromkeys(("Family", "FamilyConfig", "ImportRequest"), "model.family"),
    **dict.fromkeys(("Inputs", "Step", "TensorModel"), "model.tensor_model"),
    "Runtime": "runtime.device",
}


def __getattr__(name: str) -> object:
    if name not in _WITH_TORCH:
        raise AttributeError(f"module 'worldserve' has no attribute {name!r}")
    return getattr(import_module(f"worldserve.{_WITH_TORCH[name]}"), name)
