"""A world's controls as a Gymnasium action space."""

from itertools import compress
from typing import Any

import numpy as np
from gymnasium import spaces

from worldserve_client.v1 import world_pb2 as pb


class ActionSpace:
    """It has up to three parts, and is a `Dict` of them if it has more than one.

    - `keys` is `Discrete`: the game's own actions if the world lists them, and otherwise 0 for no
      key and i for key i - 1. With `combine_keys` it is `MultiBinary`, with a flag for each key.
    - `axes` is a `Box` with the ranges of the world's axes.
    - `mouse`, if `mouse_pixels` is given, is a `Box` of that many pixels right and down.
    """

    def __init__(self, world: pb.World, combine_keys: bool, mouse_pixels: float) -> None:
        self._keys = [key.name for key in world.keys]
        self._axes = [axis.name for axis in world.axes]
        listed = [list(combination.keys) for combination in world.combinations]
        self._numbered = listed or [[], *([key] for key in self._keys)]
        self._parts: dict[str, spaces.Space[Any]] = {}
        if self._keys and combine_keys:
            self._parts["keys"] = spaces.MultiBinary(len(self._keys))
        elif self._keys or not (self._axes or mouse_pixels):
            self._parts["keys"] = spaces.Discrete(len(self._numbered))
        if self._axes:
            low, high = np.array([(axis.low, axis.high) for axis in world.axes], np.float32).T
            self._parts["axes"] = spaces.Box(low, high)
        if mouse_pixels:
            self._parts["mouse"] = spaces.Box(-mouse_pixels, mouse_pixels, (2,))
        first, *others = self._parts.values()
        self.space = spaces.Dict(self._parts) if others else first

    def read(self, action: Any) -> dict[str, Any]:
        """The arguments of `World.send`."""
        parts = action if len(self._parts) > 1 else dict.fromkeys(self._parts, action)
        given: dict[str, Any] = {}
        for name, space in self._parts.items():
            if isinstance(space, spaces.Discrete):
                if not 0 <= parts[name] < space.n:
                    raise ValueError(f"action {parts[name]} is not in {space}")
                given[name] = self._numbered[parts[name]]
            elif (values := np.ravel(parts[name])).shape != space.shape:
                raise ValueError(f"action {parts[name]} is not in {space}")
            elif name == "keys":
                given[name] = list(compress(self._keys, values))
            elif name == "axes":
                given[name] = dict(zip(self._axes, values.tolist(), strict=True))
            else:
                given[name] = tuple(values.tolist())
        return given
