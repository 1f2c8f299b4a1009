"""Counter-Strike as a world: a small frame from the history, and then the upsampler's full one."""

import torch
from torch import Tensor
from torch.nn import functional as F

from worldserve import Description, Inputs, Step
from worldserve.families.diamond.checkpoint import Checkpoint
from worldserve.families.diamond.config import QUALITY_STEPS
from worldserve.families.diamond.csgo_controls import KEYS, CsgoControls
from worldserve.families.diamond.model import DiamondModel
from worldserve.families.diamond.pixels import to_values
from worldserve.families.diamond.sampler import Sampler
from worldserve.model.tensor_model import State


class CsgoModel(DiamondModel):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.frame_size = height, width = self.config.frame_size
        self.description = Description(
            name=self.config.name,
            title="Counter-Strike (DIAMOND)",
            width=width,
            height=height,
            fps=self.config.fps,
            keys=KEYS,
            takes_mouse=True,
            start_images=self.config.history,
        )

    def place(self, device: torch.device) -> None:
        super().place(device)
        config = self.config
        assert config.upsampler_sampler
        _, steps = QUALITY_STEPS[config.quality]
        self.upsampler = Sampler(self.networks.upsampler, config.upsampler_sampler, steps)
        self.controls = CsgoControls(config.mouse_scale).to(device)

    def begin(self, start: State) -> tuple[State, Tensor]:
        if "full_frame" not in start:  # a player's images, reduced as the training frames were
            full, size = start["frames"], (self.config.height, self.config.width)
            small = F.interpolate(full.float(), size, mode="bicubic", antialias=True)
            start = start | {"frames": small.round().clamp(0, 255).byte(), "full_frame": full[-1]}
        held_for = torch.zeros(len(KEYS), dtype=torch.int32, device=self.device)
        state = start | {"actions": start["actions"].bool(), "held_for": held_for}
        return state, state["full_frame"].movedim(0, -1)

    def step(self, state: State, inputs: Inputs) -> Step:
        action, held_for = self.controls(inputs.keys, inputs.mouse, state["held_for"])
        history = self.advance(state, action, inputs)
        small = to_values(history["frames"][:, -1])
        enlarged = F.interpolate(small, self.frame_size, mode="bicubic")  # not clamped
        context = torch.cat([to_values(state["full_frame"]), enlarged], dim=1)
        frame = self.upsampler(context, None, inputs)
        state = history | {"full_frame": frame, "held_for": held_for}
        return Step(state, frame.movedim(1, -1).contiguous())
