"""A pixel checkpoint: `config.json`, `weights.safetensors` and `starts.safetensors`."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from worldserve.errors import CheckpointError
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.network import Network
from worldserve.files import write_atomically
from worldserve.model import registry
from worldserve.runtime.weights import reading, require_finite, require_fit


@dataclass
class Checkpoint:
    config: PixelConfig
    network: Network  # fp32, on the CPU
    start_frames: Tensor  # uint8 [starts, frames, S, S, 3]; a game begins by pushing one row
    start_actions: Tensor  # int64 [starts, frames]: the action that made each frame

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
            network = Network(sizes).requires_grad_(False)
            # Coarse blocks compress like a game's frame, where white noise would not.
            coarse = torch.randint(256, (2, sizes.memory, 4, 4, 3), dtype=torch.uint8)
            rows = torch.arange(sizes.size) * 4 // sizes.size
            actions = torch.randint(sizes.actions, (2, sizes.memory))
        return cls(config, network, coarse[:, :, rows][:, :, :, rows], actions)

    def write(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        weights = {name: tensor.to("cpu", dtype) for name, tensor in self._weights().items()}
        starts = {"frames": self.start_frames.contiguous(), "actions": self.start_actions}
        write_atomically(folder / "weights.safetensors", save(weights))
        write_atomically(folder / "starts.safetensors", save(starts))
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


def network_from(weights: dict[str, Tensor], config: PixelConfig) -> Network:
    with torch.device("meta"):
        network = Network(config.network)
    require_fit(weights, network)
    require_finite(weights)
    wide = {
        name: tensor.to(torch.float32, copy=True).contiguous() for name, tensor in weights.items()
    }
    network.load_state_dict(wide, assign=True)
    return network.requires_grad_(False)


def _starts_from(tensors: dict[str, Tensor], config: PixelConfig) -> tuple[Tensor, Tensor]:
    size, action_count = config.network.size, config.network.actions
    if tensors.keys() != {"frames", "actions"}:
        raise ValueError("it must hold the tensors 'frames' and 'actions'")
    frames, actions = tensors["frames"], tensors["actions"].long()
    if frames.dtype != torch.uint8 or frames.shape[2:] != (size, size, 3) or not frames.numel():
        raise ValueError(f"frames must be uint8 [starts, frames, {size}, {size}, 3]")
    if actions.shape != frames.shape[:2] or actions.min() < 0 or actions.max() >= action_count:
        raise ValueError(f"actions must hold one number below {action_count} for each frame")
    return frames, actions
