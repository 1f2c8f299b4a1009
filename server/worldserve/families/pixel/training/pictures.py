"""What to look at while a world trains."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from matplotlib.figure import Figure

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.frames import to_images, to_tokens
from worldserve.families.pixel.plain import PlainStreamer
from worldserve.files import write_atomically
from worldserve.recording.episodes import Episode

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


def draw_rollout(checkpoint: Checkpoint, game: Episode, device: torch.device, path: Path) -> None:
    """A real game above, and below it what the model draws from the same start and keys."""
    sizes = checkpoint.config.network
    streamer = PlainStreamer(checkpoint.network.to(device), checkpoint.config)
    rng = torch.Generator(device).manual_seed(0)
    real = game.frames[: sizes.memory + ROLLOUT_FRAMES]
    frames = to_tokens(torch.from_numpy(real).to(device), sizes.patch)
    actions = torch.from_numpy(game.actions).to(device)
    for number, frame in enumerate(frames):
        noise = torch.randn(2, *frame.shape, generator=rng, device=device)
        if number >= sizes.memory:
            face = torch.tensor(sizes.face(number), device=device)
            frame.copy_(streamer.draw(actions[number], face, noise[0]))
        streamer.push(frame, actions[number], noise[1])
    shown = np.linspace(0, len(real) - 1, ROLLOUT_COLUMNS).astype(int)
    rows = (real, to_images(frames, sizes.patch).cpu().numpy())
    picture = PIL.Image.fromarray(np.vstack([np.hstack(list(row[shown])) for row in rows]))
    picture.save(png := io.BytesIO(), "png")
    write_atomically(path, png.getvalue())
