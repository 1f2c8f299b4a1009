"""Prompts and pictures to what the transformer reads. The large encoders stay on the CPU."""

import html
from functools import lru_cache
from typing import Any

import ftfy
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from worldserve.errors import BadInputError
from worldserve.families.wan.config import TIME_STRIDE
from worldserve.families.wan.vae import Vae
from worldserve.model.interface import Image
from worldserve.runtime.streams import SideStream

CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
CONDITION_FRAMES = 30  # the VAE's reach: later frames of the condition equal the last of these
REMEMBERED_PROMPTS = 32


class TextEncoder:
    def __init__(self, tokenizer: Any, model: Any, most_tokens: int) -> None:
        self._tokenizer, self._model, self._most_tokens = tokenizer, model, most_tokens
        self.encode = lru_cache(REMEMBERED_PROMPTS)(self._encode)

    def _encode(self, prompt: str) -> Tensor:
        """[tokens, width]. Padding is masked and then zeroed, so it need not be run at all."""
        cleaned = " ".join(html.unescape(html.unescape(ftfy.fix_text(prompt))).split())
        tokens = self._tokenizer(cleaned, return_tensors="pt", verbose=False).input_ids
        if (count := tokens.shape[1]) > self._most_tokens:
            raise BadInputError(
                f"the prompt is too long: it has {count} tokens, and this world takes "
                f"{self._most_tokens}"
            )
        encoded: Tensor = self._model(input_ids=tokens).last_hidden_state[0]
        return encoded


class PictureEncoder:
    def __init__(self, vae: Vae, clip: Any, stream: SideStream) -> None:
        self._vae, self._clip, self._stream = vae, clip, stream

    def history(self, images: tuple[Image, ...]) -> Tensor:
        """Latents [F, 16, h, w] on the host, of as many of the last images as fill whole frames."""
        usable = np.stack(images[(len(images) - 1) % TIME_STRIDE :])
        with self._stream.after():
            return self._vae.encode(signed(usable, self._stream.device)).cpu()

    def condition(self, image: Image) -> Tensor:
        """[30, 20, h, w] on the host: a mask, and the latents of the image followed by grey."""
        with self._stream.after():
            first = signed(image[None], self._stream.device)
            grey_frames = TIME_STRIDE * (CONDITION_FRAMES - 1)
            latents = self._vae.encode(functional.pad(first, (0, 0) * 3 + (0, grey_frames))).cpu()
        mask = torch.zeros_like(latents[:, :TIME_STRIDE])
        mask[0] = 1
        return torch.cat([mask, latents], dim=1)

    def context(self, image: Image) -> Tensor:
        """CLIP's tokens before its last block."""
        side, cpu = self._clip.config.image_size, torch.device("cpu")
        resized = functional.interpolate(signed(image[None], cpu), (side, side), mode="bicubic")
        mean, std = (torch.tensor(values)[:, None, None] for values in (CLIP_MEAN, CLIP_STD))
        pixels = (((resized + 1) / 2 - mean) / std).to(self._clip.dtype)
        tokens: Tensor = self._clip(pixels, output_hidden_states=True).hidden_states[-2][0]
        return tokens


def signed(images: Image, device: torch.device) -> Tensor:
    """Bytes [n, H, W, 3] to [n, 3, H, W] in [-1, 1]."""
    return torch.tensor(images).to(device).permute(0, 3, 1, 2) / 127.5 - 1
