"""The loss of a cached student, which plays a window beside its teacher, from the same noise."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import mix, to_tokens
from worldserve.families.pixel.network import Network
from worldserve.families.pixel.training.data import WindowSampler
from worldserve.families.pixel.training.objective import (
    normal,
    player_weights,
    uniform,
    unwrapped,
    weighted_error,
)
from worldserve.families.pixel.training.recipes import Recipe, Stage
from worldserve.families.pixel.training.streams import Moves, Streams
from worldserve.families.pixel.training.targets import as_targets, outputs_loss

STREAM_WEIGHT = 0.002
SKIPPED_SHARE = 0.25  # of the teacher's passes, where it finishes the student's frame
WHOLE_PATH_EVERY = 3  # frames; these keep the odds of each future as the teacher has them


class Distillation:
    def __init__(
        self, recipe: Recipe, config: PixelConfig, teacher: Network, teacher_passes: int
    ) -> None:
        self._recipe, self._config = recipe, config
        self._teacher, self._teacher_passes = teacher, teacher_passes

    def loss(
        self, network: nn.Module, data: WindowSampler, stage: Stage, rng: torch.Generator
    ) -> Tensor:
        """In a stage that redraws, both go on from the student's frames, and not the real ones."""
        recipe, sizes = self._recipe, self._config.network
        windows = data.sample(recipe.batch, stage.rare_share, rng)
        real = to_tokens(windows.frames, sizes.patch)
        weights = player_weights(windows, self._config, stage, recipe.player_margin)
        student, teacher = (Streams(each, sizes, rng.device) for each in (network, self._teacher))
        most = stage.redraw.exaggeration if stage.redraw else 1
        exaggeration = 1 + uniform((recipe.batch, 1, 1), rng) * (most - 1)

        losses = []
        for at, frame in enumerate(real.unbind(1)):
            moves = Moves.of(windows, at)
            if at >= recipe.ungraded_frames:
                noise, skipped = normal(frame.shape, rng), self._skipped_passes(stage, at)
                drawn, stream = student.draw(noise, recipe.passes, moves)
                with torch.no_grad():
                    noisy = mix(drawn, noise, 1 - skipped / self._teacher_passes)
                    wanted, wanted_stream = teacher.draw(
                        noisy, self._teacher_passes, moves, skipped
                    )
                    wanted = wanted.clamp(-1, 1)
                error = (drawn - wanted) * (drawn.clamp(-1, 1) != wanted)  # overshoot is cut off
                loss = weighted_error(error, weights[:, at], stage.huber)
                losses.append(loss + self._stream_loss(unwrapped(network), stream, wanted_stream))
                if stage.redraw:
                    frame = mix(wanted, drawn.detach(), exaggeration).clamp(-1, 1)
            if at + 1 < recipe.window:
                levels = uniform((recipe.batch,), rng) * recipe.past_noise
                noisy = mix(frame, normal(frame.shape, rng), levels[:, None, None])
                student.push(noisy, levels, moves)
                teacher.push(noisy, levels, moves)
        return torch.stack(losses).mean()

    def _skipped_passes(self, stage: Stage, at: int) -> int:
        """A student that is unsure which future the noise leads to draws a blend of them.

        A teacher that begins from the student's frame ends in the one that the student leant to.
        """
        has_fewer_passes = self._recipe.passes < self._teacher_passes
        if has_fewer_passes and stage.redraw and at % WHOLE_PATH_EVERY:
            return math.ceil(SKIPPED_SHARE * self._teacher_passes)
        return 0

    def _stream_loss(self, student: Network, stream: Tensor, wanted: Tensor) -> Tensor | float:
        """Of the last residual stream [B, T, D], and of what is read from it."""
        loss: Tensor | float = 0
        if self._recipe.passes == self._teacher_passes:  # or else they are of other noise levels
            ours, theirs = (
                functional.layer_norm(x.float(), x.shape[-1:]) for x in (stream, wanted)
            )
            loss = STREAM_WEIGHT * functional.mse_loss(ours, theirs)
        if outputs := self._config.network.outputs:
            targets = as_targets(outputs, self._teacher.read(wanted))
            told = outputs_loss(outputs, student.read(stream), targets)
            loss = loss + self._recipe.outputs_weight * told
        return loss
