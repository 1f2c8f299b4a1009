"""A pixel checkpoint: `config.json`, `weights.safetensors` and `starts.safetensors`."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save
from torch import Tensor

from worldserve.errors import CheckpointError
from worldserve.families.pixel.config import NetworkConfig, PixelConfig
from worldserve.families.pixel.network import Network
from worldserve.families.pixel.stacked import StackedNetwork
from worldserve.files import write_atomically
from worldserve.model import registry
from worldserve.runtime.weights import reading, require_finite, require_fit

AnyNetwork: TypeAlias = Network | StackedNetwork


def new_network(sizes: NetworkConfig) -> AnyNetwork:
    return StackedNetwork(sizes) if sizes.stacked else Network(sizes)


@dataclass
class Checkpoint:
    config: PixelConfig
    network: AnyNetwork  # fp32, on the CPU
    start_frames: Tensor  # uint8 [starts, frames, S, S, 3]; a game begins by pushing one row
    start_actions: Tensor  # int64 [starts, frames]: the action that made each frame
    # Where the world has them: "axes" [starts, frames, A], and the last frames' "info" [starts, I].
    start_extras: dict[str, Tensor] = field(default_factory=dict)

    def start_axes(self, row: int) -> NDArray[np.float32]:
        """[frames, A]"""
        if "axes" in self.start_extras:
            return self.start_extras["axes"][row].numpy()
        return np.zeros((self.start_actions.shape[1], len(self.config.world.axes)), np.float32)

    def start_info(self, row: int) -> dict[str, float]:
        values = self.start_extras["info"][row].tolist() if "info" in self.start_extras else []
        named = zip(self.config.network.info_names, values, strict=False)
        return {name: value for name, value in named if math.isfinite(value)}

    @property
    def cached_network(self) -> Network:
        assert isinstance(self.network, Network)
        return self.network

    def without_outputs(self) -> "Checkpoint":
        """A cached network as it was before it got a readout."""
        sizes = self.config.network.model_copy(update={"outputs": ()})
        config = self.config.model_copy(update={"network": sizes})
        weights = {n: each for n, each in self._weights().items() if not n.startswith("readout.")}
        return replace(self, config=config, network=network_from(weights, config))

    @classmethod
    def of(cls, config: PixelConfig, folder: Path | None) -> Self:
        return cls.load(folder, config) if folder else cls.random(config)

    @classmethod
    def load(cls, folder: Path, config: PixelConfig) -> Self:
        with reading(folder / "weights.safetensors") as path:
            network = network_from(load_file(path), config)
        with reading(folder / "starts.safetensors") as path:
            return cls(config, network, *_starts_from(load_file(path), config))

    @classmethod
    def random(cls, config: PixelConfig, seed: int = 0) -> Self:
        """Weights that are nowhere zero, for tests and timing."""
        sizes = config.network
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = new_network(sizes).requires_grad_(False)
            # Coarse blocks compress like a game's frame, where white noise would not.
            coarse = torch.randint(256, (2, sizes.memory, 4, 4, 3), dtype=torch.uint8)
            rows = torch.arange(sizes.size) * 4 // sizes.size
            actions = torch.randint(config.world.action_count, (2, sizes.memory))
        return cls(config, network, coarse[:, :, rows][:, :, :, rows], actions)

    def write(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        weights = {name: tensor.to("cpu", dtype) for name, tensor in self._weights().items()}
        starts = {"frames": self.start_frames.contiguous(), "actions": self.start_actions}
        write_atomically(folder / "weights.safetensors", save(weights))
        write_atomically(folder / "starts.safetensors", save(starts | self.start_extras))
        self.config.write(folder)

    @cached_property
    def fingerprint(self) -> str:
        """Names these weights, whatever device and precision serve them."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self._weights().items()):
            digest.update(name.encode())
            digest.update(tensor.numpy().astype("<f4", copy=False).data)
        return digest.hexdigest()[:32]

    def _weights(self) -> dict[str, Tensor]:
        return self.network.state_dict()


def load_checkpoint(name: str) -> Checkpoint:
    found = registry.find(name)
    if not isinstance(found.config, PixelConfig):
        raise CheckpointError(f"{name} is not a pixel world, so it has no game to be trained on")
    return Checkpoint.of(found.config, found.folder)


def network_from(weights: dict[str, Tensor], config: PixelConfig) -> AnyNetwork:
    with torch.device("meta"):
        network = new_network(config.network)
    require_fit(weights, network)
    require_finite(weights)
    wide = {
        name: tensor.to(torch.float32, copy=True).contiguous() for name, tensor in weights.items()
    }
    network.load_state_dict(wide, assign=True)
    return network.requires_grad_(False)


def _starts_from(
    tensors: dict[str, Tensor], config: PixelConfig
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    size, action_count = config.network.size, config.world.action_count
    if tensors.keys() - {"axes", "info"} != {"frames", "actions"}:
        raise ValueError("it must hold the tensors 'frames' and 'actions'")
    frames, actions = tensors["frames"], tensors["actions"].long()
    if frames.dtype != torch.uint8 or frames.shape[2:] != (size, size, 3) or not frames.numel():
        raise ValueError(f"frames must be uint8 [starts, frames, {size}, {size}, 3]")
    if actions.shape != frames.shape[:2] or actions.min() < 0 or actions.max() >= action_count:
        raise ValueError(f"actions must hold one number below {action_count} for each frame")
    shapes = {
        "axes": (*actions.shape, len(config.world.axes)),
        "info": (len(actions), len(config.network.info_names)),
    }
    extras = {name: tensors[name].float() for name in shapes if name in tensors}
    for name, tensor in extras.items():
        if tensor.shape != shapes[name]:
            raise ValueError(f"{name} must have the shape {list(shapes[name])}")
    return frames, actions, extras
