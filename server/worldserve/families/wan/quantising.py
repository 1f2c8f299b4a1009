"""A latent frame in a few bits a value, for backups. It is coded much as JPEG codes pixels."""

import struct
import zlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

_FINEST_STEP = 1 / 64  # latents have a spread of about 1
_STEP = struct.Struct("<f")
_FEWEST_BYTES = 64

Floats = NDArray[np.float32]


def encode(latent: Floats, bits: float) -> bytes:
    """[16, h, w] in at most `bits` a value: a step, and its spectrum in multiples of that."""
    _, height, width = latent.shape
    spectrum = _hartley(latent).reshape(len(latent), -1)
    values = spectrum.T[_by_frequency(height, width)].ravel()
    # A value of spread s takes log2(s / step) + 2.05 bits, and log2 |value| averages log2 s - 0.92.
    typical = np.log2(np.abs(values[::7]) + 1e-6).mean()
    step = max(2 ** (typical + 3.05 - bits), _FINEST_STEP, np.abs(values).max() / 32_000)
    while True:
        coded = _STEP.pack(step) + _deflate(np.rint(values / np.float32(step)).astype(np.int16))
        excess = 8 * (len(coded) - _FEWEST_BYTES) / values.size - bits
        if excess <= 0:
            return coded
        step *= 2 ** (excess + 0.03)


def decode(coded: bytes, shape: tuple[int, int, int]) -> Floats:
    """Raises ValueError if it is damaged."""
    channels, height, width = shape
    size = 2 * channels * height * width
    try:
        (step,) = _STEP.unpack_from(coded)
        planes = zlib.decompressobj().decompress(coded[_STEP.size :], size + 1)
    except (struct.error, zlib.error) as error:
        raise ValueError(str(error)) from None
    low, high = np.frombuffer(planes, np.uint8).reshape(2, size // 2).astype(np.int32)
    folded = low | high << 8
    spectrum = np.empty((height * width, channels), np.float32)
    spectrum[_by_frequency(height, width)] = (folded >> 1 ^ -(folded & 1)).reshape(-1, channels)
    with np.errstate(all="ignore"):  # the caller refuses values that are not finite
        return _hartley(spectrum.T.reshape(shape) * np.float32(step))


def _deflate(numbers: NDArray[np.int16]) -> bytes:
    """With signs folded into the lowest bit, the high bytes are nearly all zero."""
    folded = (numbers << 1 ^ numbers >> 15).astype("<i2")
    deflater = zlib.compressobj(1, strategy=zlib.Z_RLE)  # quick: it looks for no other matches
    return deflater.compress(folded.view(np.uint8).reshape(-1, 2).T.tobytes()) + deflater.flush()


def _hartley(planes: Floats) -> Floats:
    """The Fourier transform's real twin. It keeps the size of errors, and is its own inverse."""
    spectrum = np.fft.fft2(planes, norm="ortho")
    return np.asarray(spectrum.real - spectrum.imag, np.float32)


@cache
def _by_frequency(height: int, width: int) -> NDArray[np.intp]:
    """Values of a like size then follow each other, and share one of deflate's Huffman codes."""
    down, across = (np.minimum(np.arange(n), n - np.arange(n)) for n in (height, width))
    squares = (down[:, None] * width) ** 2 + (across * height) ** 2  # whole, so alike on any host
    return np.argsort(squares.ravel(), kind="stable")
