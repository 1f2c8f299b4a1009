"""Training's peak memory on a huge recording: `python -m tests.benchmarks.large_recording`.

Its games are hard links to one file, so it takes no room on the disk.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.families.pixel import corridor
from tests.processes import WORLDSERVE
from worldserve.recording.episodes import Episode, Step, episode_path, write_episode

SIZE, GAME_FRAMES = 128, 1_000
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def peak_megabytes(folder, frame_bytes):
    """It trains for long enough that the pool is filled three times."""
    games = corridor.record(folder / "games", 0, SIZE)
    steps = [
        Step(corridor.picture(at % corridor.CELLS, SIZE), 1, (0,), numbers=(0, 0, 0))
        for at in range(GAME_FRAMES)
    ]
    write_episode(games, 0, Episode.of(steps))
    for number in range(1, frame_bytes // (GAME_FRAMES * 3 * SIZE**2) + 1):
        episode_path(games, number).hardlink_to(episode_path(games, 0))
    flags = ["--recipe", "small", "--steps", "350", "--device", "cpu"]
    process = subprocess.Popen([*WORLDSERVE, "train", games, folder / "world", *flags])
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return used.ru_maxrss / 1024


if __name__ == "__main__":
    for frame_bytes in (2 << 30, 10 * MEMORY):
        with tempfile.TemporaryDirectory() as scratch:
            peak = peak_megabytes(Path(scratch), frame_bytes)
        print(f"{frame_bytes / 2**30:.0f} GB of frames: {peak:.0f} MB at the peak", flush=True)
