"""Chooses each picture's quality, so that frames average no more than a given size."""

import math

COARSEST = 0.95  # JPEG's quality 11, and VP9's quantizer 60
# Sizes fall about twentyfold over the scale. A finer picture costs a video extra at first, so the
# way back is the slower one.
GAIN, MOST_COARSER, MOST_FINER = 0.08, 0.2, 0.04


class Quality:
    """On one scale for all codecs, `coarseness`, where 0 is quality 100 and 1 is quality 1."""

    def __init__(self, asked: int) -> None:
        self.coarseness = self._finest = math.sqrt((100 - asked) / 99)
        self.most_bytes = math.inf  # any thread may set it

    @property
    def percent(self) -> int:
        return round(100 - 99 * self.coarseness**2)

    @property
    def loss(self) -> float:
        """How much coarser it is than was asked."""
        return self.coarseness - self._finest

    def follow(self, size: int) -> None:
        change = min(max(GAIN * (size / self.most_bytes - 1), -MOST_FINER), MOST_COARSER)
        self.coarseness = max(self._finest, min(self.coarseness + change, COARSEST))
