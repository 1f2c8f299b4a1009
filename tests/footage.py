"""Moving pictures for the stand-in to replay."""

import av
import numpy as np
import PIL.Image


def scrolling(size=(128, 128), frames=60):
    """Two layers of smooth shapes that move apart, so that video must work for each frame."""
    rng, (width, height) = np.random.default_rng(0), size
    shapes = rng.integers(0, 128, (2, height // 8 + 1, width // 8 + 1, 3), np.uint8)
    back, front = (np.array(PIL.Image.fromarray(each).resize(size)) for each in shapes)
    return np.stack([np.roll(back, at, 1) + np.roll(front, 2 * at, 0) for at in range(frames)])


def clip(path, size, frames=120):
    with av.open(str(path)) as container:
        decoded = zip(range(frames), container.decode(video=0), strict=False)
        width, height = size
        return np.stack(
            [each.to_ndarray(width=width, height=height, format="rgb24") for _, each in decoded]
        )


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((np.asarray(first, np.float32) - second) ** 2))
