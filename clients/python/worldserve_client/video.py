"""The end of a video file, as pictures to start a world from. Needs the `video` extra."""

from collections import deque
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from worldserve_client.v1 import world_pb2 as pb


def video_frames(path: str | Path, world: pb.World) -> list[NDArray[np.uint8]]:
    """As many last frames as the world takes, at its rate and size: the `images` of a start."""
    import av

    if not world.start_images:
        raise ValueError("this world cannot start from a video")
    span = (world.start_images - 1) / world.fps
    recent: deque[tuple[float, av.VideoFrame]] = deque()  # each with its time
    try:
        with Path(path).open("rb") as file, av.open(file, "r") as container:
            for stream in container.streams.video[:1]:
                for frame in container.decode(stream):
                    if frame.time is None:  # a bare stream has no clock
                        raise ValueError(f"the frames of {path} have no times")
                    recent.append((frame.time, frame))
                    while len(recent) > 1 and recent[1][0] <= frame.time - span:
                        recent.popleft()
    except av.FFmpegError as error:
        raise ValueError(f"cannot read {path} as a video: {error.strerror}") from None
    if not recent:
        raise ValueError(f"{path} holds no video")
    times = recent[-1][0] - np.arange(world.start_images)[::-1] / world.fps
    times = times[times > recent[0][0] - 0.5 / world.fps]  # a short clip gives fewer
    nearest = (min(recent, key=lambda timed: abs(timed[0] - time))[1] for time in times)
    return [_fit(frame.to_image().rotate(frame.rotation, expand=True), world) for frame in nearest]


def _fit(picture: PIL.Image.Image, world: pb.World) -> NDArray[np.uint8]:
    size = world.width, world.height
    if picture.size != size:  # the world's own frames stay as they are
        shown = round(world.height * world.aspect), world.height
        picture = PIL.ImageOps.fit(picture, shown).resize(size)
    return np.asarray(picture)
