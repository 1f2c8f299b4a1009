"""A frame as it arrived, decoded on demand."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from worldserve_client.v1 import world_pb2 as pb

Throttled: TypeAlias = Literal["quality", "speed"] | None
_THROTTLED: dict[int, Throttled] = {pb.THROTTLED_QUALITY: "quality", pb.THROTTLED_SPEED: "speed"}


@dataclass(frozen=True)
class Frame:
    index: int
    ended: bool
    input_id: int
    tick: int
    place: int  # frames of the same step before this one
    remaining: int  # and after it
    prompt_id: int  # real time: the last input whose prompt was applied
    timings: pb.Timings = field(repr=False)  # microseconds
    data: bytes = field(repr=False)  # in the session's codec
    raw_shape: tuple[int, int, int] | None = field(repr=False)
    reward: float | None = None  # None if the model gives no rewards
    info: dict[str, float] = field(default_factory=dict)  # the model's named numbers
    throttled: Throttled = None  # what the session has given up, as its network is too slow
    decoded: bytes | None = field(default=None, repr=False)  # a video frame's RGB bytes

    @classmethod
    def of(
        cls, message: pb.Frame, raw_shape: tuple[int, int, int] | None, decoded: bytes | None = None
    ) -> Self:
        return cls(
            message.index,
            message.ended,
            message.input_id,
            message.tick,
            message.place,
            message.remaining,
            message.prompt_id,
            message.timings,
            message.data,
            raw_shape,
            message.reward if message.HasField("reward") else None,
            dict(sorted(message.info.items())),
            _THROTTLED.get(message.throttled),
            decoded,
        )

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        """RGB, [height, width, 3]."""
        if self.raw_shape:
            pixels = self.decoded or self.data
            return np.frombuffer(pixels, dtype=np.uint8).reshape(self.raw_shape).copy()
        return np.array(PIL.Image.open(io.BytesIO(self.data)))
