"""Every world's state, a dict of tensors, in memory that is set aside once."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

State: TypeAlias = dict[str, Tensor]


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().reshape(-1).contiguous().view(torch.uint8)


class StatePool:
    def __init__(self, example: State, slots: int, device: torch.device) -> None:
        self.tensors = {
            name: torch.zeros(slots, *value.shape, dtype=value.dtype, device=device)
            for name, value in sorted(example.items())
        }
        # numpy copies whole rows, where a CPU's `index_copy_` copies value by value.
        self._arrays = {
            name: stored.numpy()
            for name, stored in self.tensors.items()
            if stored.is_cpu and stored.dtype in (torch.uint8, torch.int64, torch.float32)
        }

    @property
    def layout(self) -> str:
        """What `to_bytes` and `from_bytes` take a state's bytes to be."""
        return ";".join(f"{n}:{v.dtype}:{list(v.shape[1:])}" for n, v in self.tensors.items())

    def gather(self, slots: Tensor) -> State:
        return {name: stored.index_select(0, slots) for name, stored in self.tensors.items()}

    def scatter(self, slots: Tensor, state: State) -> None:
        for name, stored in self.tensors.items():
            if name in self._arrays:
                self._arrays[name][slots.numpy()] = state[name].numpy(force=True)
            else:
                stored.index_copy_(0, slots, state[name].detach())

    def get(self, slot: int) -> State:
        return {name: stored[slot] for name, stored in self.tensors.items()}

    def put(self, slot: int, state: State) -> None:
        for name, stored in self.tensors.items():
            stored[slot] = state[name].detach()

    def to_bytes(self, slot: int) -> NDArray[np.uint8]:
        parts = [as_bytes(value) for value in self.get(slot).values()]
        return torch.cat(parts).cpu().numpy() if parts else np.empty(0, np.uint8)

    def from_bytes(self, data: NDArray[np.uint8]) -> State:
        state, first = {}, 0
        for name, like in self.get(0).items():
            part = torch.tensor(data[first : (first := first + like.nbytes)], device=like.device)
            value = part.bool() if like.dtype == torch.bool else part.view(like.dtype)
            state[name] = value.view(like.shape)
        return state
