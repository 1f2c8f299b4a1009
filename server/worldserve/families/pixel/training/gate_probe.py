"""GateProbe: ranks a network's blocks by how much its loss depends on each."""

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
from worldserve.families.pixel.training.recipes import Recipe, Stage
from worldserve.families.pixel.training.rollouts import Rollouts
from worldserve.families.pixel.training.streams import Moves, Streams
from worldserve.recording.episodes import Recording

BATCHES = 32


def probe(
    checkpoint: Checkpoint, recording: Recording, recipe: Recipe, device: torch.device, seed: int
) -> Tensor:
    """Each block's share of the sum of |d loss / d gate|, for a gate of 1 on all that it adds.

    Every frame has gates of its own, as training has brought a shared one's gradient near to 0.
    """
    config, network = checkpoint.config, copy.deepcopy(checkpoint.network).to(device)
    games = recording.split(recipe.held_out_games)[0]
    data = sampler_for(recording, games, config, recipe, device, pool_bytes(device) // 2)
    totals = torch.zeros(config.network.depth, device=device)
    for total, block in zip(totals, network.blocks.all(), strict=True):
        block.ada.register_forward_hook(partial(_gated, total))
    loss = partial(_denoising_loss, config, recipe.batch)
    if isinstance(network, StackedNetwork):
        loss = partial(Rollouts(recipe, config, network).loss)
    rng = torch.Generator(device).manual_seed(seed)
    for _ in range(BATCHES):
        loss(network, data, recipe.stages[0], rng).backward()
    return totals / totals.sum().clamp(min=torch.finfo().tiny)


def _gated(total: Tensor, _ada: nn.Module, _inputs: object, modulation: Tensor) -> Tensor:
    def count(gradient: Tensor) -> None:
        total.add_(gradient.abs().sum())

    gate = torch.ones_like(modulation[..., :1], requires_grad=True)
    gate.register_hook(count)
    parts = list(modulation.chunk(6, dim=-1))
    parts[2::3] = (part * gate for part in parts[2::3])  # attention's own gate, and the MLP's
    return torch.cat(parts, dim=-1)


def _denoising_loss(
    config: PixelConfig,
    batch: int,
    network: nn.Module,
    data: WindowSampler,
    stage: Stage,
    rng: torch.Generator,
) -> Tensor:
    """A cached network's error on a real frame, at the noise levels that it draws from."""
    sizes = config.network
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
    slope, _ = streams.run(mix(frame, noise, level), levels, Moves.of(windows, -1))
    return ((slope - (noise - frame)) * level).square().mean()
