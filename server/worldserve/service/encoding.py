"""Where one session's frames are encoded: on the event loop if that is quick, or on a thread."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from worldserve.errors import FaultError, explain
from worldserve.model.interface import Picture
from worldserve.service.codecs import Encoder

# More threads than cores, as each may sleep on the device. A session uses one at a time.
_THREADS = ThreadPoolExecutor(32, "encoder")


class Encoded(NamedTuple):
    data: bytes
    began: float  # once the picture was on the host
    finished: float


class Encoding:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._one_at_a_time = encoder, asyncio.Lock()

    def is_quick(self, picture: Picture) -> bool:
        return self._encoder.is_quick and not picture.wait

    async def encode(self, picture: Picture) -> Encoded:
        if self.is_quick(picture):
            return self._encode_here(picture)
        async with self._one_at_a_time:
            return await asyncio.wrap_future(_THREADS.submit(self._encode_here, picture))

    def _encode_here(self, picture: Picture) -> Encoded:
        try:
            if picture.wait:
                picture.wait()
        except Exception as error:
            raise FaultError(f"the device failed: {explain(error)}") from None
        began = time.monotonic()
        return Encoded(self._encoder(picture.image), began, time.monotonic())
