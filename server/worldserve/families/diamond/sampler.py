"""Draws a frame by Euler steps from noise."""

import math

import torch
from torch import Tensor

from worldserve import Inputs
from worldserve.families.diamond.config import SamplerConfig
from worldserve.families.diamond.denoiser import Denoiser
from worldserve.families.diamond.pixels import to_values, truncate_to_bytes


def noise_levels(config: SamplerConfig, steps: int) -> list[float]:
    first, last = (sigma ** (1 / config.rho) for sigma in (config.sigma_max, config.sigma_min))
    return [(first + k / max(1, steps - 1) * (last - first)) ** config.rho for k in range(steps)]


class Sampler:
    def __init__(self, denoiser: Denoiser, config: SamplerConfig, usual_steps: int) -> None:
        """The denoiser must be on its device already."""
        steps = config.num_steps_denoising or usual_steps
        self.denoiser, self.s_cond = denoiser, config.s_cond
        self.sigmas = noise_levels(config, steps)
        self.raised = 1 + min(config.s_churn / steps, math.sqrt(2) - 1)  # by churn, of each sigma
        self.churn = config.s_noise * math.sqrt(self.raised**2 - 1)
        self.noise_features = torch.stack(
            [denoiser.noise_features(sigma, config.s_cond) for sigma in self.sigmas]
        )

    def __call__(self, context: Tensor, actions: Tensor | None, inputs: Inputs) -> Tensor:
        """uint8 [B, 3, H, W], from the values of past frames, [B, 3 T, H, W]."""
        conds = self.denoiser.inner_model.condition(self.noise_features, actions)
        x = inputs.randn(3, *context.shape[2:])  # not scaled by the first sigma, as published
        for step, sigma in enumerate(self.sigmas):
            if self.churn:
                x = x + self.churn * sigma * inputs.randn(*x.shape[1:])
            if self.s_cond:  # it adds up over the steps
                context = context + self.s_cond * inputs.randn(*context.shape[1:])
            frame = truncate_to_bytes(self.denoiser(x, sigma, context, conds[step]))
            if step + 1 < len(self.sigmas):  # the last step would land on `frame`
                x = torch.lerp(to_values(frame), x, self.sigmas[step + 1] / (self.raised * sigma))
        return frame
