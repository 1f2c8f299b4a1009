"""Latents to bytes on the host. On a GPU it runs beside whatever is drawn next."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor

from worldserve.model.interface import Image
from worldserve.runtime.streams import SideStream

# The last inputs of the layers that look back; empty at the start. Forks share it, so it is
# never changed in place.
State: TypeAlias = tuple[Tensor, ...]


class Decoder(Protocol):
    reach: int

    def __call__(self, latents: Tensor, state: State) -> tuple[Tensor, State]: ...


class Decoded(NamedTuple):
    images: Image  # [n, H, W, 3]
    wait: Callable[[], None] | None  # until they are filled
    state: State


def to_bytes(pixels: Tensor) -> Tensor:
    """[n, 3, H, W] in [0, 1] to images [n, H, W, 3]."""
    return (pixels.float() * 255 + 0.5).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _alone(kept: Tensor) -> Tensor:
    """Inductor leaves out the copy of a slice, which would then keep all of its chunk in memory."""
    return kept.clone() if kept.untyped_storage().nbytes() > kept.nbytes else kept


class Decoding:
    def __init__(self, decoder: Decoder, steady: Decoder, stream: SideStream, chunk: int) -> None:
        """`steady` is the same decoder, compiled for a whole chunk in the middle of a stream."""
        self._decoder, self._steady, self._stream, self._chunk = decoder, steady, stream, chunk

    def next(self, latents: Tensor, state: State) -> Decoded:
        with self._stream.after(latents):
            decoder = self._steady if state and len(latents) == self._chunk else self._decoder
            pixels, state = decoder(latents, state)
            on_host = to_bytes(pixels).to("cpu", non_blocking=True)
            return Decoded(on_host.numpy(), self._stream.mark(), tuple(map(_alone, state)))

    def catch_up(self, past: Tensor) -> Decoded:
        """Begin a stream with the last of these consecutive frames."""
        state: State = ()
        for latents in past[-self._decoder.reach :].split(self._chunk):
            decoded = self.next(latents, state)
            state = decoded.state
        return decoded
