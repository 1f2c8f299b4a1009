"""The Wan VAE of diffusers as the library runs it, on normalised latents."""

from typing import Any

import torch
from torch import Tensor

from worldserve.runtime.device import Runtime


class Vae:
    def __init__(self, model: Any, runtime: Runtime) -> None:
        # The library's own `to` always warns of layers to keep in fp32, of which this has none.
        torch.nn.Module.to(model, runtime.device, runtime.dtype)
        self.model = model
        self.mean, self.std = (
            torch.tensor(values, device=model.device)[:, None, None]
            for values in (model.config.latents_mean, model.config.latents_std)
        )

    def encode(self, pixels: Tensor) -> Tensor:
        """1 + 4k pixel frames [n, 3, H, W] in [-1, 1] to 1 + k frames [F, 16, h, w]."""
        video = pixels.transpose(0, 1)[None].to(self.model.dtype)
        raw: Tensor = self.model.encode(video).latent_dist.mode()[0].transpose(0, 1)
        return (raw.float() - self.mean) / self.std

    def decode(self, latents: Tensor) -> Tensor:
        """A whole clip to pixel frames [n, 3, H, W] in [0, 1]. The library cannot stream."""
        raw = (latents * self.std + self.mean).transpose(0, 1)[None].to(self.model.dtype)
        pixels: Tensor = self.model.decode(raw).sample[0].transpose(0, 1)
        return (pixels.float() + 1) / 2
