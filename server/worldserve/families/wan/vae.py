"""The Wan VAE of diffusers, on normalised latents, with a decoder that streams."""

from typing import Any

import torch
from torch import Tensor

from worldserve.families.wan.decoding import State
from worldserve.runtime.device import Runtime


class Vae:
    reach = 3  # frames that are decoded to begin a stream midway; earlier ones matter a little

    def __init__(self, model: Any, runtime: Runtime) -> None:
        # The library's own `to` always warns of layers to keep in fp32, of which this has none.
        torch.nn.Module.to(model, runtime.device, runtime.dtype)
        self._model = model
        self._mean, self._std = (
            torch.tensor(values, device=model.device)[:, None, None]
            for values in (model.config.latents_mean, model.config.latents_std)
        )

    def encode(self, pixels: Tensor) -> Tensor:
        """1 + 4k pixel frames [n, 3, H, W] in [-1, 1] to 1 + k frames [F, 16, h, w]."""
        video = pixels.transpose(0, 1)[None].to(self._model.dtype)
        raw: Tensor = self._model.encode(video).latent_dist.mode()[0].transpose(0, 1)
        return (raw.float() - self._mean) / self._std

    def __call__(self, latents: Tensor, state: State) -> tuple[Tensor, State]:
        """As `TinyDecoder`. The library's own `decode` forgets its cache on every call."""
        model, parts = self._model, []
        cache = list(state or [None] * model._cached_conv_counts["decoder"])
        raw = (latents * self._std + self._mean).transpose(0, 1)[None].to(model.dtype)
        for number, frame in enumerate(model.post_quant_conv(raw).split(1, dim=2)):
            first = not (state or number)
            parts.append(model.decoder(frame, feat_cache=cache, feat_idx=[0], first_chunk=first))
        pixels = torch.cat(parts, dim=2)[0].transpose(0, 1).float()
        return (pixels.clamp(-1, 1) + 1) / 2, tuple(cache)
