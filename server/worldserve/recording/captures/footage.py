"""A video's frames at a steady rate, by their timestamps, as screen recorders vary theirs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from worldserve.errors import WorldserveError
from worldserve.model.interface import Image


class Footage:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as (container, stream):
            packets = (
                each for each in container.demux(stream) if each.size and not each.is_discard
            )
            stamps = [packet.pts for packet in packets]
            if None in stamps or not stream.time_base:
                raise WorldserveError(f"the frames of {path} have no times: save it as MP4 or MKV")
            seconds = np.sort(np.array(stamps, np.float64)) * float(stream.time_base)
        with self._open() as (container, stream):
            first = next(container.decode(stream), None)
            if first is None or seconds[-1] == seconds[0]:
                raise WorldserveError(f"{path} has fewer than two frames")
            aspect = first.width * float(stream.sample_aspect_ratio or 1) / first.height
        self._began, self._turns = seconds[0], round(first.rotation / 90)
        self.aspect = 1 / aspect if self._turns % 2 else aspect
        self.times: NDArray[np.float64] = seconds - seconds[0]  # of each frame, from the first

    @property
    def usual_fps(self) -> float:
        """Without its pauses. Containers round times to a millisecond, so one gap is too rough."""
        gaps = np.diff(np.unique(self.times))
        lengths = gaps / np.quantile(gaps, 0.5, method="lower")
        periods = np.round(lengths)
        # A dropped frame or two still leaves the clock's beat. Half a period could go either way.
        counted = (periods <= 4) & (np.abs(lengths - periods) < 0.45)
        return round(float(periods[counted].sum() / gaps[counted].sum()), 2)

    def schedule(self, fps: float) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """For each tick of a steady clock: the frame that is on screen, and the moment it shows."""
        ticks = np.arange(round(self.times[-1] * fps) + 1) / fps
        # A frame that is less than half a period late still counts for its tick.
        late = 0.45 / max(fps, self.usual_fps)
        shown = np.searchsorted(self.times, ticks + late, "right") - 1
        return shown, np.where(self.times[shown] > ticks - late, self.times[shown], ticks)

    def frames(self, shown: NDArray[np.intp], width: int, height: int) -> Iterator[Image]:
        """Those with these numbers, which never decrease."""
        if self._turns % 2:
            width, height = height, width
        times, done = self.times[shown] + self._began, 0
        with self._open() as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            for frame in container.decode(stream):
                if due := int(np.searchsorted(times, (frame.time or 0) + 1e-6, "right")) - done:
                    image = frame.to_ndarray(
                        width=width, height=height, format="rgb24", interpolation="AREA"
                    )
                    yield from [np.rot90(image, self._turns).astype(np.uint8)] * due
                    if (done := done + due) == len(times):
                        return
        raise WorldserveError(
            f"{self.path} is damaged: no frame follows {times[done] - self._began:.2f} s"
        )

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            with self.path.open("rb") as file, av.open(file, "r") as container:
                if not container.streams.video:
                    raise WorldserveError(f"{self.path} holds no video")
                yield container, container.streams.video[0]
        except (av.FFmpegError, OSError) as error:
            raise WorldserveError(f"cannot read {self.path} as a video: {error.strerror}") from None
