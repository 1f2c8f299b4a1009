"""The openings that a trained world's games start from."""

from collections.abc import Sequence

import numpy as np
import torch

from worldserve.families.pixel.checkpoint import AnyNetwork, Checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.controls import encode_controls
from worldserve.families.pixel.frames import to_tokens
from worldserve.families.pixel.outputs import first_outcome, next_outcome
from worldserve.families.pixel.plain import PlainStreamer
from worldserve.recording.episodes import Recording, StoredGame, openings


def with_starts(
    config: PixelConfig,
    network: AnyNetwork,
    recording: Recording,
    held_out: Sequence[StoredGame],
    kept: Checkpoint | None,
) -> Checkpoint:
    """`kept` is a checkpoint whose pictures must not change, and so neither may its starts."""
    if kept:
        extras = {name: each for name, each in kept.start_extras.items() if name == "axes"}
        checkpoint = Checkpoint(config, network, kept.start_frames, kept.start_actions, extras)
        rows = range(len(kept.start_frames))
        extras["info"] = torch.tensor([_read_start(checkpoint, row) for row in rows])
        return checkpoint
    sizes, count = config.network, recording.header.starts
    games = held_out if len(held_out) >= count else recording.games
    # A stacked network can begin with a game's very first frame, before any move has been made.
    starts = (
        openings(games[:count], 1, count) if sizes.stacked else openings(games, sizes.memory, count)
    )
    frames, actions, axes, numbers = (
        torch.from_numpy(np.stack([getattr(start, name) for start in starts]))
        for name in ("frames", "actions", "axes", "numbers")
    )
    recorded = [number.name for number in recording.header.world.numbers]
    extras = {"axes": axes} if config.world.axes else {}
    if sizes.info_names and set(sizes.info_names) <= set(recorded):
        extras["info"] = numbers[:, -1, [recorded.index(name) for name in sizes.info_names]]
    return Checkpoint(config, network, frames, actions, extras)


def _read_start(checkpoint: Checkpoint, row: int) -> list[float]:
    """The numbers that the network tells when it draws a start's last frame itself."""
    config, sizes, network = checkpoint.config, checkpoint.config.network, checkpoint.cached_network
    frames = to_tokens(checkpoint.start_frames[row], sizes.patch)
    encoded = encode_controls(
        config.world, False, checkpoint.start_actions[row].numpy(), checkpoint.start_axes(row)
    )
    actions, controls = map(torch.from_numpy, encoded)
    noise = torch.randn(frames.shape, generator=torch.Generator().manual_seed(row))
    streamer = PlainStreamer(network, config)
    for at in range(len(frames) - 1):
        streamer.push(frames[at], actions[at], noise[at], controls[at])
    streamer.draw(actions[-1], torch.tensor(sizes.face(0)), noise[-1], controls[-1])
    first = first_outcome(sizes.outputs, {})
    info = next_outcome(sizes.outputs, network.read(streamer.stream).tolist(), first).info
    return [first.info.get(name, info[name]) for name in sizes.info_names]
