"""GateProbe: ranks a network's blocks by how much its frames depend on each."""

import copy
from functools import partial

import torch
from torch import Tensor, nn

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import mix, to_tokens
from worldserve.families.pixel.network import draw_levels
from worldserve.families.pixel.stacked import StackedNetwork
from worldserve.families.pixel.training.data import WindowSampler, pool_bytes, sampler_for
from worldserve.families.pixel.training.objective import normal
from worldserve.families.pixel.training.recipes import Recipe
from worldserve.families.pixel.training.rollouts import Rollouts
from worldserve.families.pixel.training.streams import Moves, Streams
from worldserve.recording.episodes import Recording

BATCHES = 32


def probe(
    checkpoint: Checkpoint, recording: Recording, recipe: Recipe, device: torch.device, seed: int
) -> Tensor:
    """Each block's share of the curvature of the squared error, in a gate on all that it adds.

    A trained network's loss is flat in the gates, so its gradient is mostly noise. For a random
    error in its place, the mean square of the gradient is the curvature (the Fisher information).
    """
    config, network = checkpoint.config, copy.deepcopy(checkpoint.network).to(device)
    games = recording.split(recipe.held_out_games)[0]
    data = sampler_for(recording, games, config, recipe, device, pool_bytes(device) // 2)
    gates: dict[nn.Module, Tensor] = {}  # [B, 1, 1] for each block, so one for each world
    layers = [block.ada for block in network.blocks.all()]
    for layer in layers:
        layer.register_forward_hook(partial(_gated, gates))
    rng, totals = torch.Generator(device).manual_seed(seed), torch.zeros(len(layers), device=device)
    for _ in range(BATCHES):
        gates.clear()
        if isinstance(network, StackedNetwork):
            frames = _stacked_frames(config, recipe, network, data, rng)
        else:
            frames = _cached_frames(config, recipe, network, data, rng)
        opened = [gates[layer] for layer in layers]
        gradients = torch.autograd.grad(frames, opened, normal(frames.shape, rng))
        totals += torch.stack(gradients).square().flatten(1).sum(1)
    return totals / totals.sum().clamp(min=torch.finfo().tiny)


def _gated(
    gates: dict[nn.Module, Tensor], ada: nn.Module, _inputs: object, modulation: Tensor
) -> Tensor:
    gate = gates.setdefault(ada, torch.ones_like(modulation[..., :1], requires_grad=True))
    parts = list(modulation.chunk(6, dim=-1))
    parts[2::3] = (part * gate for part in parts[2::3])  # attention's own gate, and the MLP's
    return torch.cat(parts, dim=-1)


def _stacked_frames(
    config: PixelConfig,
    recipe: Recipe,
    network: StackedNetwork,
    data: WindowSampler,
    rng: torch.Generator,
) -> Tensor:
    """What it draws in a step of training."""
    drawn: list[Tensor] = []
    with network.register_forward_hook(lambda _self, _past, output: drawn.append(output.frames)):
        Rollouts(recipe, config, network).loss(network, data, recipe.stages[0], rng)
    return torch.cat(drawn)


def _cached_frames(
    config: PixelConfig,
    recipe: Recipe,
    network: nn.Module,
    data: WindowSampler,
    rng: torch.Generator,
) -> Tensor:
    """Real frames as it denoises them, from the noise levels of its passes."""
    sizes, batch, stage = config.network, recipe.batch, recipe.stages[0]
    windows = data.sample(batch, stage.rare_share, rng, range(-sizes.memory, 1))
    *past, frame = to_tokens(windows.frames, sizes.patch).unbind(1)
    streams, levels = (
        Streams(network, sizes, rng.device),
        frame.new_full((batch,), config.context_noise),
    )
    for at, earlier in enumerate(past):
        noisy = mix(earlier, normal(frame.shape, rng), config.context_noise)
        streams.push(noisy, levels, Moves.of(windows, at))
    passes = torch.randint(config.passes, (batch,), generator=rng, device=rng.device)
    levels, noise = frame.new_tensor(draw_levels(config.passes))[passes], normal(frame.shape, rng)
    level = levels[:, None, None]
    noisy = mix(frame, noise, level)
    return noisy - level * streams.run(noisy, levels, Moves.of(windows, -1))[0]
