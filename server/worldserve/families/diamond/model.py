"""What the Atari and CS:GO worlds share: how they start, and how they are made fast."""

from abc import abstractmethod
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from worldserve import Inputs, Runtime, TensorModel
from worldserve.families.diamond import fusing
from worldserve.families.diamond.checkpoint import Checkpoint, idle_actions
from worldserve.families.diamond.config import QUALITY_STEPS
from worldserve.families.diamond.pixels import to_values
from worldserve.families.diamond.sampler import Sampler
from worldserve.model.tensor_model import State


class DiamondModel(TensorModel):
    """A state holds `frames`, uint8 [T, 3, H, W], and the T - 1 `actions` between them."""

    mixed_precision = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.config = checkpoint, checkpoint.config
        self.networks = checkpoint.networks

    def setup(self, runtime: Runtime) -> None:
        self.place(runtime.device)
        fusing.join_modulations(self.networks)
        fusing.arrange_weights(self.networks, runtime.dtype)
        # On a CPU, compiling it all takes minutes and leaves the convolutions as they are.
        self.compile_step = runtime.on_gpu or self.config.compile_on_cpu
        if not self.compile_step:  # in 16 bits, Winograd's transforms would lose too much
            fusing.tune_for_cpu(self.networks, runtime.compile and runtime.dtype == torch.float32)

    def place(self, device: torch.device) -> None:
        """All that `reset` and `step` need, with the networks still as they were published."""
        self.device = device
        self.networks.to(device)
        steps, _ = QUALITY_STEPS[self.config.quality]
        self.sampler = Sampler(self.networks.denoiser, self.config.sampler, steps)

    def reset(self, seed: int, images: Tensor | None = None) -> tuple[State, Tensor]:
        if images is None:
            start = {name: each[seed % len(each)] for name, each in self.checkpoint.starts.items()}
        else:  # the oldest stands in for any that are missing
            places = torch.arange(len(images) - self.config.history, len(images)).clamp(min=0)
            frames = images[places].movedim(-1, 1)
            start = {"frames": frames, "actions": idle_actions(self.config)}
        return self.begin({name: value.to(self.device) for name, value in start.items()})

    @abstractmethod
    def begin(self, start: State) -> tuple[State, Tensor]:
        """As `reset`, from one of the checkpoint's starts or from the player's frames."""

    def advance(self, state: State, action: Tensor, inputs: Inputs) -> State:
        """The history, with one new frame at its end."""
        actions = torch.cat([state["actions"], action[:, None]], dim=1)
        frame = self.sampler(to_values(state["frames"].flatten(1, 2)), actions, inputs)
        frames = torch.cat([state["frames"][:, 1:], frame[:, None]], dim=1)
        return {"frames": frames, "actions": actions[:, 1:]}

    @torch.no_grad()
    def baselines(self) -> Mapping[str, Callable[[], object]]:
        """As the authors' player runs: one world, eager, fp32, channels first, nothing fused."""
        plain = type(self)(Checkpoint.random(self.config))
        plain.place(self.device)
        with self.device:
            state = {name: value[None] for name, value in plain.reset(0)[0].items()}
            inputs = _IdlePlayer(len(self.description.keys))
        return {"plain": torch.no_grad()(lambda: plain.step(state, inputs).frames.cpu())}


class _IdlePlayer(Inputs):
    def __init__(self, keys: int) -> None:
        self.keys, self.mouse = torch.zeros(1, keys, dtype=torch.bool), torch.zeros(1, 2)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(1, *shape, device=self.mouse.device)
