"""One stream's frames, as the caller gets them. Video needs the `video` extra."""

from worldserve_client.errors import ConnectionLostError
from worldserve_client.frame import Frame
from worldserve_client.v1 import world_pb2 as pb


class BrokenVideoError(ConnectionLostError):
    """Only a new stream, with its key frame, can mend it."""


class Decoder:
    """It must be given every frame of its stream, in order."""

    def __init__(self, opened: pb.Opened, codec: int) -> None:
        self._video = _Vp9Decoder() if opened.video else None
        has_pixels = opened.video or codec == pb.CODEC_RAW
        self._shape = (opened.world.height, opened.world.width, 3) if has_pixels else None

    def __call__(self, message: pb.Frame) -> Frame:
        return Frame.of(message, self._shape, self._video(message.data) if self._video else None)


class _Vp9Decoder:
    def __init__(self) -> None:
        from av import CodecContext
        from av.video.reformatter import VideoReformatter

        self._context = CodecContext.create("vp9", "r")
        self._context.thread_count = 1  # each further thread would hold back a frame
        self._reformatter = VideoReformatter()

    def __call__(self, data: bytes) -> bytes:
        """RGB, row by row."""
        from av import FFmpegError, Packet, VideoCodecContext

        assert isinstance(self._context, VideoCodecContext)
        try:
            (frame,) = self._context.decode(Packet(data))
        except (FFmpegError, ValueError) as error:
            message = f"a video frame could not be decoded: {error}"
            raise BrokenVideoError(message, "UNAVAILABLE") from None
        return self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray().tobytes()
