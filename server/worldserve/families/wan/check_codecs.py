"""The start-up check of pictures: the decoder and the VAE's encoder as served, against fp32."""

import numpy as np
import torch
from torch import Tensor

from worldserve.errors import WorldserveError
from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.config import TIME_STRIDE
from worldserve.families.wan.decoding import Decoding, State, to_bytes
from worldserve.families.wan.encoders import PictureEncoder, signed
from worldserve.families.wan.vae import Vae
from worldserve.runtime.device import Runtime

CHUNKS = 3  # the compiled decoder takes over at the second, and reads its own state in the third
TOLERANCE = 0.1  # of the reference's spread; wrong code is off by about 1


class CodecCheck:
    """Build it before the VAE is put in the serving precision."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        config, plain = checkpoint.config, Runtime(device)
        vae, rng = Vae(checkpoint.parts.vae, plain), torch.Generator().manual_seed(0)
        latents = torch.randn(CHUNKS * config.chunk, *config.latent_shape, generator=rng).to(device)
        self._chunks = latents.split(config.chunk)
        pixels = (
            vae.decode(latents)
            if config.decoder == "vae"
            else _frame_by_frame(checkpoint, plain, latents)
        )
        self._images = to_bytes(pixels).cpu()
        self._video = self._images[-1 - TIME_STRIDE :].numpy()
        self._encoded = vae.encode(signed(self._video, device)).cpu()

    def run(self, decoding: Decoding, encoder: PictureEncoder) -> None:
        """Through the same streams, compiled programs and copies to the host as in play."""
        state: State = ()
        found = []
        for latents in self._chunks:
            images, wait, state = decoding.next(latents, state)
            if wait:
                wait()
            found.append(images.copy())
        _require_close("decoder", torch.from_numpy(np.concatenate(found)), self._images)
        _require_close("VAE's encoder", encoder.history(tuple(self._video)), self._encoded)


def _frame_by_frame(checkpoint: Checkpoint, runtime: Runtime, latents: Tensor) -> Tensor:
    decoder, parts = checkpoint.tiny_decoder(runtime), []
    state: State = ()
    for latent in latents.split(1):
        pixels, state = decoder(latent, state)
        parts.append(pixels)
    return torch.cat(parts)


def _require_close(part: str, found: Tensor, expected: Tensor) -> None:
    """By the worst frame, so that one bad frame cannot hide among good ones."""
    errors = (found.float() - expected.float()).flatten(1).square().mean(dim=1).sqrt()
    error, spread = float(errors.max()), float(expected.float().std())
    if not error <= TOLERANCE * spread:  # NaN fails too
        raise WorldserveError(
            f"the {part} is off the reference by {error:.3g}, where {TOLERANCE * spread:.3g} is "
            "allowed: try --precision fp32 or --no-compile"
        )
