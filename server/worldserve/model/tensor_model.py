"""The short way to serve a network: write `reset` and a batched `step` over a dict of tensors."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from worldserve.model.description import Description
from worldserve.model.weights_search import parts_of
from worldserve.runtime.device import Runtime
from worldserve.runtime.noise import normal_rows
from worldserve.runtime.state_pool import State as State
from worldserve.runtime.state_pool import as_bytes


class Inputs:
    """What a batch of players did for one step, and each world's own random numbers."""

    def __init__(
        self, keys: Tensor, mouse: Tensor, axes: Tensor, counters: Tensor, noise: Tensor
    ) -> None:
        self.keys = keys  # bool [B, K], in the description's order
        self.mouse = mouse  # float32 [B, 2]: pixels moved, right and down
        self.axes = axes  # float32 [B, A], in the description's order and within their ranges
        self._counters, self._noise, self._draws = counters, noise, 0

    @property
    def frame(self) -> Tensor:
        """int64 [B]: frames drawn so far."""
        return self._counters[:, 0]

    def randn(self, *shape: int) -> Tensor:
        """Normal float32 [B, *shape], set by each world's seed, frame and earlier draws alone."""
        sizes = torch.Size(shape[0] if shape and isinstance(shape[0], tuple | list) else shape)
        streams = self._counters[:, 1]
        rows, self._draws = normal_rows(self._noise, streams, self._draws, sizes.numel())
        return rows.view(-1, *sizes)

    def rand(self, *shape: int) -> Tensor:
        """The same, but uniform between 0 and 1."""
        return torch.special.ndtr(self.randn(*shape)).clamp(1e-7, 1 - 1e-7)  # type: ignore[no-any-return]


@dataclass(slots=True)
class Step:
    """With F frames a step, the numbers may be [B, F]; if not, they go with the last frame."""

    state: State
    frames: Tensor  # uint8 [B, H, W, 3], or [B, F, H, W, 3]
    reward: Tensor | None = None  # [B]
    ended: Tensor | None = None  # [B]; once true, it stays so until a restart
    info: Mapping[str, Tensor] | None = None  # each [B]


class TensorModel(ABC):
    """All that differs between two worlds must be in their state, and nothing of it on `self`."""

    description: Description
    max_batch = 32  # the most worlds in one step; a slow step gets fewer
    compile_step = True  # try torch.compile, and CUDA graphs
    compile_options: Mapping[str, Any] = MappingProxyType({})  # for Inductor
    mixed_precision = False  # run under autocast at `--precision`, and not as written

    @abstractmethod
    def reset(self, seed: int) -> tuple[State, Tensor]:
        """One world: its state, of fixed shapes, and its first frame, uint8 [H, W, 3].

        torch's own generator is seeded for it. With `start_images` in the description, write
        `reset(self, seed, images=None)`: a player's pictures come as uint8 [N, H, W, 3].
        """

    @abstractmethod
    def step(self, state: State, inputs: Inputs) -> Step:
        """A batch of worlds: every tensor has a leading axis B. It may change `state` in place."""

    def setup(self, runtime: Runtime) -> None:
        """Once, before any world: puts the modules and tensors that it holds on the device."""
        for part in parts_of(self):
            if isinstance(part, nn.Module):
                part.to(runtime.device).eval()
            elif isinstance(part, Tensor):
                part.data = part.data.to(runtime.device)

    def check_state(self, state: State) -> None:  # noqa: B027
        """Raise BadInputError to refuse the state in a save, which a client may have edited."""

    def fingerprint(self) -> str:
        """A save continues only on a model with the same. It is asked before `setup`."""
        parts = [part for part in parts_of(self) if not isinstance(part, nn.Module)]
        arrays = (as_bytes(p).cpu().numpy() if isinstance(p, Tensor) else p for p in parts)
        # Sorted, so that the order in which `__init__` makes its parts does not matter.
        digests = sorted(
            hashlib.sha256(np.ravel(a).view(np.uint8).data).digest()
            for a in arrays
            if a.dtype != object
        )
        return hashlib.sha256(b"".join(digests) or self.description.name.encode()).hexdigest()

    def baselines(self) -> Mapping[str, Callable[[], object]]:
        """For `bench`: ways to take one world's step, by name. By default, `step` uncompiled."""
        return {}
