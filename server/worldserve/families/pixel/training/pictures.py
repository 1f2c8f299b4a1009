"""What to look at while a world trains."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import torch
from matplotlib.figure import Figure

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.controls import encode_controls
from worldserve.families.pixel.frames import to_images, to_tokens
from worldserve.families.pixel.plain import PlainStreamer
from worldserve.families.pixel.serving import model_for
from worldserve.files import write_atomically
from worldserve.model.interface import Image, Start
from worldserve.recording.episodes import Episode, StoredGame
from worldserve.runtime.device import Runtime
from worldserve.video import captioned

ROLLOUT_FRAMES, ROLLOUT_COLUMNS = 60, 10


class LossPoint(NamedTuple):
    step: int
    training: float
    held_out: float | None


def draw_loss_curves(history: list[LossPoint], path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.plot([point.step for point in history], [point.training for point in history])
    checked = [(point.step, point.held_out) for point in history if point.held_out is not None]
    axes.plot(*zip(*checked, strict=True), marker="o")
    axes.legend(["training, by each stage's loss", "held out, by the first stage's loss"])
    axes.set(xlabel="step", yscale="log")
    figure.savefig(png := io.BytesIO(), format="png")
    write_atomically(path, png.getvalue())


def draw_rollout(
    checkpoint: Checkpoint, game: StoredGame, device: torch.device, path: Path
) -> None:
    """A real game above, and below it what the model draws from the same start and keys."""
    sizes = checkpoint.config.network
    real = game[: sizes.memory + ROLLOUT_FRAMES]
    drawn = (_stacked_rollout if sizes.stacked else _cached_rollout)(checkpoint, real, device)
    shown = np.linspace(0, len(real) - 1, ROLLOUT_COLUMNS).astype(int)
    rows = [
        captioned(np.hstack(list(frames[shown])), name)
        for name, frames in (("real game", real.frames), ("model", drawn))
    ]
    PIL.Image.fromarray(np.vstack(rows)).save(png := io.BytesIO(), "png")
    write_atomically(path, png.getvalue())


def _stacked_rollout(checkpoint: Checkpoint, real: Episode, device: torch.device) -> Image:
    model, rules = model_for(checkpoint, Runtime(device), 1), checkpoint.config.world
    pictures = [model.open(0, Start(images=(real.frames[0],)))[1]]
    for number, axes in zip(real.actions[1:].tolist(), real.axes[1:], strict=True):
        (result,) = model.advance([0], [rules.action(number, axes)])
        pictures += result if isinstance(result, list) else pictures[-1:]
    return np.stack([picture.image for picture in pictures])


def _cached_rollout(checkpoint: Checkpoint, real: Episode, device: torch.device) -> Image:
    config, sizes = checkpoint.config, checkpoint.config.network
    streamer = PlainStreamer(checkpoint.cached_network.to(device), config)
    rng = torch.Generator(device).manual_seed(0)
    frames = to_tokens(torch.from_numpy(real.frames).to(device), sizes.patch)
    encoded = encode_controls(config.world, False, real.actions, real.axes)
    actions, controls = (torch.from_numpy(part).to(device) for part in encoded)
    for number, frame in enumerate(frames):
        noise = torch.randn(2, *frame.shape, generator=rng, device=device)
        if number >= sizes.memory:
            face = torch.tensor(sizes.face(number), device=device)
            frame.copy_(streamer.draw(actions[number], face, noise[0], controls[number]))
        streamer.push(frame, actions[number], noise[1], controls[number])
    return to_images(frames, sizes.patch).cpu().numpy()
