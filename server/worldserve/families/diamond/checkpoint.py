"""A DIAMOND checkpoint: its networks, and the moments of play that a world can start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from worldserve.families.diamond.config import CSGO, DiamondConfig
from worldserve.families.diamond.csgo_controls import IDLE_BITS
from worldserve.families.diamond.denoiser import Denoiser
from worldserve.families.diamond.reward import RewardModel
from worldserve.runtime.weights import reading, require_finite, require_fit

WEIGHTS, STARTS = "weights.safetensors", "starts.safetensors"
RANDOM_STARTS = 4


class Networks(nn.Module):
    """Its `state_dict` has the published names."""

    def __init__(self, config: DiamondConfig) -> None:
        super().__init__()
        actions = config.num_actions
        self.denoiser = Denoiser(config.denoiser, config.history, actions, config.game == CSGO)
        if config.upsampler:  # it sees the last full frame, and the new small one
            self.upsampler = Denoiser(config.upsampler, 2, actions=0, noisy_context=True)
        if config.rew_end_model:
            pixels = config.height * config.width
            self.rew_end_model = RewardModel(config.rew_end_model, pixels, actions)


def empty_networks(config: DiamondConfig) -> Networks:
    with torch.device("meta"):
        return Networks(config)


def fill(module: nn.Module, weights: dict[str, Tensor]) -> None:
    """Gives a module on the meta device these weights, in fp32. Raises ValueError on a misfit."""
    require_fit(weights, module)
    weights = {name: tensor.float() for name, tensor in weights.items()}
    require_finite(weights)
    module.load_state_dict(weights, assign=True)
    module.requires_grad_(False)


def start_shapes(config: DiamondConfig) -> dict[str, tuple[int, ...]]:
    """Of one start, all uint8: its frames, oldest first, and the actions between them."""
    shapes: dict[str, tuple[int, ...]] = {
        "frames": (config.history, 3, config.height, config.width),
        "actions": (config.history - 1,),
    }
    if config.game == CSGO:
        shapes["actions"] += (config.num_actions,)
        shapes["full_frame"] = (3, *config.frame_size)
    return shapes


def idle_actions(config: DiamondConfig) -> Tensor:
    actions = torch.zeros(start_shapes(config)["actions"], dtype=torch.uint8)
    if config.game == CSGO:
        actions[:, IDLE_BITS] = 1
    return actions


def check_starts(starts: dict[str, Tensor], config: DiamondConfig) -> None:
    for name, shape in start_shapes(config).items():
        found = starts.get(name)
        if found is None or found.dtype != torch.uint8 or found.shape[1:] != shape:
            has = "absent" if found is None else f"{found.dtype} {list(found.shape)}"
            raise ValueError(f"{name} is {has}, and each start needs uint8 {list(shape)}")
        if not 0 < len(found) == len(starts["frames"]):
            raise ValueError("it needs at least one start, and as many of each tensor")
    if starts["actions"].max() >= (2 if config.game == CSGO else config.num_actions):
        raise ValueError(f"it holds an action that {config.game} does not have")


@dataclass
class Checkpoint:
    config: DiamondConfig
    networks: Networks
    starts: dict[str, Tensor]  # `start_shapes`, behind one axis for the starts

    @classmethod
    def load(cls, folder: Path, config: DiamondConfig) -> Self:
        networks = empty_networks(config)
        with reading(folder / WEIGHTS) as path:
            fill(networks, load_file(path))
        with reading(folder / STARTS) as path:
            check_starts(starts := load_file(path), config)
        return cls(config, networks, {name: starts[name] for name in start_shapes(config)})

    @classmethod
    def random(cls, config: DiamondConfig) -> Self:
        """Weights that are nowhere zero, for tests and timing."""
        rng, networks = torch.Generator().manual_seed(0), empty_networks(config)
        weights = {}
        for name, empty in networks.state_dict().items():
            bound = empty[0].numel() ** -0.5 if empty.ndim > 1 else 0.1
            mean = float(name.endswith("norm.weight"))
            weights[name] = torch.empty(empty.shape).uniform_(
                mean - bound, mean + bound, generator=rng
            )
        if config.rew_end_model:  # one unit votes to go on, or every other step would end the game
            weights["rew_end_model.head.0.bias"][0] = 8
            weights["rew_end_model.head.2.weight"][3, 0] = 1
        fill(networks, weights)
        starts = {
            name: torch.randint(256, (RANDOM_STARTS, *shape), generator=rng, dtype=torch.uint8)
            for name, shape in start_shapes(config).items()
        }
        starts["actions"][:] = idle_actions(config)
        return cls(config, networks, starts)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, tensors in ((WEIGHTS, self.networks.state_dict()), (STARTS, self.starts)):
            save_file({key: value.contiguous() for key, value in tensors.items()}, folder / name)
        self.config.write(folder)
