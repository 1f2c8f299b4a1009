"""VP9 with no frame delay: each picture gives one packet, at a quantizer of the caller's choice."""

from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from worldserve.model.description import Description
from worldserve.model.interface import Image

COARSEST_QUANTIZER = 63
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M, for the stream's header


class Vp9Encoder:
    def __init__(self, description: Description, subsampling: str) -> None:
        self._context = context = av.CodecContext.create("libvpx-vp9", "w")
        assert isinstance(context, av.VideoCodecContext)
        context.width, context.height = description.width, description.height
        context.pix_fmt = f"yuv{subsampling}p"
        context.colorspace, context.color_range = _BT601, ColorRange.MPEG
        context.time_base = 1 / Fraction(description.fps).limit_denominator(1001)
        context.thread_count = 1  # sessions are encoded side by side
        context.gop_size = 1 << 30  # a stream loses nothing, so it needs no regular key frames
        # FFmpeg cannot change the bit rate of an open encoder, but it can change `qmax`. A rate
        # that no picture meets holds the quantizer there.
        context.bit_rate, context.qmin = 1000, 0
        context.options = {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"}
        self._reformatter, self._count = VideoReformatter(), 0

    def __call__(self, image: Image, quantizer: int, *, is_key: bool) -> bytes:
        context = self._context
        assert isinstance(context, av.VideoCodecContext)
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), "rgb24"),
            format=context.pix_fmt,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.pict_type = self._count, PictureType.I if is_key else PictureType.NONE
        self._count += 1
        context.qmax = quantizer
        (packet,) = context.encode(frame)
        return bytes(packet)
