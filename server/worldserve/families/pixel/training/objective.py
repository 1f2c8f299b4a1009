"""The loss of a cached network on one batch of windows."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import mix, patchify, to_tokens
from worldserve.families.pixel.network import Network, denoise, draw_levels
from worldserve.families.pixel.training.data import Windows, WindowSampler
from worldserve.families.pixel.training.recipes import Recipe, Redraw, Stage
from worldserve.families.pixel.training.targets import outputs_loss
from worldserve.families.pixel.training.two_copies import TwoCopies
from worldserve.runtime.device import Runtime


def weighted_error(error: Tensor, weights: Tensor, huber: float | None) -> Tensor:
    costs = error.square()
    if huber is not None:
        costs = 2 * huber * ((costs + huber**2).sqrt() - huber)
    return (torch.unflatten(costs, -1, (3, -1)) * weights.unsqueeze(-2)).mean()


def moved(frames: Tensor, before: Tensor) -> Tensor:
    """Tokens [..., T, P] to [..., T, pixels a patch]: which pixels have visibly changed."""
    return torch.unflatten((frames - before).abs(), -1, (3, -1)).amax(-2) > 0.05


def player_weights(windows: Windows, config: PixelConfig, stage: Stage, margin: int) -> Tensor:
    """[B, W, T, pixels a patch], heavier where the player is or has just been."""
    ending = config.world.ending
    if not (ending and stage.player_weight):
        return torch.ones(*windows.actions.shape, 1, 1, device=windows.actions.device)
    near = ending.mask(windows.frames).float()
    near[:, 1:] = torch.maximum(near[:, 1:], near[:, :-1])
    for kernel, padding in (
        ((2 * margin + 1, 1), (margin, 0)),
        ((1, 2 * margin + 1), (0, margin)),
    ):
        near = functional.max_pool2d(near, kernel, stride=1, padding=padding)
    return 1 + stage.player_weight * patchify(near[..., None], config.network.patch)


class Objective:
    def __init__(
        self, recipe: Recipe, config: PixelConfig, runtime: Runtime, average: Network
    ) -> None:
        self._average = average
        self._recipe, self._config = recipe, config
        self._forward = TwoCopies(config.network, recipe.window, runtime.device)
        self._frame_numbers = torch.arange(recipe.window, device=runtime.device)
        self._mix, self._to_tokens, self._weighted_error = mix, to_tokens, weighted_error
        if runtime.compile:
            self._mix, self._to_tokens, self._weighted_error = (
                torch.compile(mix, dynamic=False),
                torch.compile(to_tokens, dynamic=False),
                torch.compile(weighted_error, dynamic=False),
            )

    def loss(
        self, network: nn.Module, data: WindowSampler, stage: Stage, rng: torch.Generator
    ) -> Tensor:
        recipe, outputs = self._recipe, self._config.network.outputs
        windows = data.sample(recipe.batch, stage.rare_share, rng)
        frames = self._to_tokens(windows.frames, self._config.network.patch)
        past = frames
        if stage.redraw:
            past = self._redrawn(frames, windows, stage.redraw, rng)
        past_levels = uniform(windows.actions.shape, rng) * recipe.past_noise
        levels = normal(windows.actions.shape, rng).sigmoid()
        levels = levels.masked_fill(uniform(levels.shape, rng) < recipe.pure_noise_share, 1)
        noise, level = normal(frames.shape, rng), levels[..., None, None]
        slopes, streams = self._forward(
            network,
            self._mix(past, normal(frames.shape, rng), past_levels[..., None, None]),
            past_levels,
            self._mix(frames, noise, level),
            levels,
            windows.actions,
            windows.faces,
            windows.controls,
        )
        error = slopes - (noise - frames)
        if self._config.network.predicts == "frame":
            error = error * level  # the error of the frame itself
        weights = player_weights(windows, self._config, stage, recipe.player_margin)
        if stage.motion_weight:
            before = torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
            weights = weights + stage.motion_weight * moved(frames, before)
        graded = slice(recipe.ungraded_frames, None)
        loss = self._weighted_error(error[:, graded], weights[:, graded], stage.huber)
        if not (outputs and recipe.trains("readout.place")):
            return loss
        readings = unwrapped(network).read(streams[:, graded].flatten(0, 1))
        targets = windows.targets[:, graded].flatten(0, 1)
        return loss + recipe.outputs_weight * outputs_loss(outputs, readings, targets)

    @torch.no_grad()
    def _redrawn(
        self,
        frames: Tensor,
        windows: Windows,
        redraw: Redraw,
        rng: torch.Generator,
    ) -> Tensor:
        chosen = self._frames_to_redraw(windows, redraw, rng)
        strength = chosen * (1 + uniform((len(frames), 1), rng) * (redraw.exaggeration - 1))
        noise, past_noise = normal(frames.shape, rng), normal(frames.shape, rng)
        past_levels = torch.full_like(strength, self._config.context_noise)
        levels = draw_levels(redraw.passes)

        def slope_at(noisy: Tensor, index: int) -> Tensor:
            level = torch.full_like(strength, levels[index])
            given = windows.actions, windows.faces, windows.controls
            return self._forward(self._average, seen, past_levels, noisy, level, *given)[0]

        past = frames
        for _ in range(redraw.rounds):
            seen = self._mix(past, past_noise, past_levels[..., None, None])
            drawn = denoise(noise, redraw.passes, slope_at)
            past = self._mix(frames, drawn, strength[..., None, None])
        return past

    def _frames_to_redraw(self, windows: Windows, redraw: Redraw, rng: torch.Generator) -> Tensor:
        numbers, window = self._frame_numbers, self._recipe.window
        count = len(windows.actions)
        first = torch.randint(1, window - 1, (count, 1), generator=rng, device=rng.device)
        if redraw.frames == "all":  # from some frame on, as in a game that began on real frames
            return numbers >= (first // 2).clamp(min=self._recipe.ungraded_frames)
        first = first.masked_fill(windows.ends_rare[:, None], window - 3)
        return (numbers == first) | (numbers == first + 1)


def unwrapped(network: nn.Module) -> Network:
    """Under torchrun, a loss is given the network inside a wrapper that shares its gradients."""
    return cast(Network, getattr(network, "module", network))


def uniform(shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=rng, device=rng.device)


def normal(shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=rng, device=rng.device)
