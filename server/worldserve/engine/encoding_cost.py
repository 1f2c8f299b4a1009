"""How many players' frames the host's cores can compress. An H100 has no video encoder."""

import math
import os
from contextlib import suppress
from pathlib import Path

ENCODING_SHARE = 0.5  # of the cores: the device thread, the service and the gateway need the rest
FRAMES_AVERAGED = 300


def usable_cores() -> float:
    """Within this process's affinity, and its container's quota."""
    cores = float(
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, quota / period)
    return cores


class EncodingCost:
    """It follows the frames that players are sent, in whatever codecs they chose."""

    def __init__(self, fps: float, cores: float = math.inf) -> None:
        self._seconds_a_frame = ENCODING_SHARE * cores / fps  # that there are, for all players
        self._mean, self._count = 0.0, 0

    def observe(self, cpu_seconds: float) -> None:
        self._count = min(self._count + 1, FRAMES_AVERAGED)
        self._mean += (cpu_seconds - self._mean) / self._count

    @property
    def most_players(self) -> float:
        return max(1, self._seconds_a_frame / self._mean) if self._mean else math.inf
