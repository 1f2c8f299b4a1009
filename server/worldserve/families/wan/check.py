"""The start-up check: the fast path against plain fp32, on a world that outlives its window."""

import torch
from torch import Tensor

from worldserve.families.wan.config import WanConfig
from worldserve.families.wan.controls import Controls
from worldserve.families.wan.network import Network
from worldserve.families.wan.runner import ModelRunner
from worldserve.families.wan.session import WanSession
from worldserve.families.wan.start_encoder import EncodedStart
from worldserve.model.interface import Action
from worldserve.runtime.device import Runtime

MOUSE_PIXELS = 60.0  # the spread of one step's movement


def probe(runner: ModelRunner, config: WanConfig, start: EncodedStart) -> Tensor:
    """Two flows [2, 3, 16, h, w] of a world in slot 0, with fixed random latents and play.

    One is of the chunk that fills the window, at which a GPU captures its graphs. The other
    comes two chunks later, so it depends on both graphs being replayed with new inputs.
    """
    rng, controls, keys = torch.Generator().manual_seed(0), Controls(config), config.world.keys
    world, tail = WanSession.begin(config, runner, 0, start), start.state.tail
    filling, last = config.chunks_to_fill - 1, config.chunks_to_fill + 1
    flows = []
    for chunk in range(last + 1):
        right, down = (MOUSE_PIXELS * torch.randn(2, generator=rng)).tolist()
        action = Action(frozenset(key.name for key in keys[chunk % 3 :: 3]), (right, down))
        frames = range(chunk * config.chunk, (chunk + 1) * config.chunk)
        rows, tail = controls.next_chunk(action, start.state.view, tail, frames[0])
        batch = runner.admit([world.batch_row(frames, rows)])
        noisy, clean = runner.upload(
            torch.randn(2, config.chunk, *config.latent_shape, generator=rng)
        )
        if chunk in (filling, last):
            step = 0 if chunk == filling else len(config.steps) - 1
            flows.append(runner.flow(batch, noisy, step).cpu())
        if chunk < last:
            runner.remember(batch, clean)
    return torch.stack(flows)


def reference_flows(
    network: Network, config: WanConfig, runtime: Runtime, start: EncodedStart
) -> Tensor:
    """`probe` of a network that is still in fp32.

    Its shelves are in the serving precision: beside these weights, fp32 ones would crowd 24 GB.
    """
    plain = Runtime(runtime.device, runtime.dtype)
    return probe(ModelRunner(network, config, plain, 1, graphs=False), config, start)


def error(flows: Tensor, reference: Tensor) -> float:
    """The worse flow's error, as a share of its size. Wrong code gives about 1."""
    return float(
        ((flows - reference).flatten(1).norm(dim=1) / reference.flatten(1).norm(dim=1)).max()
    )


def tolerance(runtime: Runtime) -> float:
    if runtime.fp8_linears or runtime.fp8_shelf:
        return 0.3
    return 1e-3 if runtime.dtype == torch.float32 else 0.1
