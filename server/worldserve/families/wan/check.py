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


def probe(runner: ModelRunner, config: WanConfig, start: EncodedStart, slots: int = 1) -> Tensor:
    """Flows [slots, n, F, 16, h, w] of one world, with fixed random latents and play.

    The first is of the chunk that fills the window, at which a GPU captures its graphs. The world
    is then forked into each slot. The second comes two chunks later, so it depends on that slot's
    graphs being replayed with new inputs. In a world with prompts, a third follows a switch.
    """
    world, filling = WanSession.begin(config, runner, 0, start), config.chunks_to_fill - 1
    for chunk in range(filling):
        _play(world, chunk)
    first = _play(world, filling, step=0)
    flows = []
    for twin in [world, *map(world.fork, range(1, slots))]:
        _play(twin, filling + 1)
        flows.append([*first, *_play(twin, filling + 2, step=len(config.steps) - 1)])
    if config.network.context == "text":
        world.switch("", -start.context)
        switched = _play(world, filling + 3, step=0)  # its long pass has no graph: one slot will do
        flows = [[*each, *switched] for each in flows]
    return torch.stack([torch.stack(each) for each in flows])


def _play(world: WanSession, chunk: int, step: int | None = None) -> list[Tensor]:
    """Add a chunk, and return its flow at this denoising step, if one is given."""
    config, runner, state = world.config, world.runner, world.state
    rng = torch.Generator().manual_seed(chunk)
    right, down = (MOUSE_PIXELS * torch.randn(2, generator=rng)).tolist()
    action = Action(frozenset(key.name for key in config.world.keys[chunk % 3 :: 3]), (right, down))
    frames = range(chunk * config.chunk, (chunk + 1) * config.chunk)
    rows, state.tail = Controls(config).next_chunk(action, state.view, state.tail, frames[0])
    batch = runner.admit([row := world.batch_row(frames, rows)])
    noisy, clean = torch.randn(2, config.chunk, *config.latent_shape, generator=rng)
    flows = [] if step is None else [runner.flow(batch, runner.upload(noisy), step).cpu()]
    runner.remember(batch, runner.upload(clean))
    world.record(row, clean)
    return flows


def reference_flows(
    network: Network, config: WanConfig, runtime: Runtime, start: EncodedStart
) -> Tensor:
    """`probe` of a network that is still in fp32.

    Its shelves are in the serving precision: beside these weights, fp32 ones would crowd 24 GB.
    """
    plain = Runtime(runtime.device, runtime.dtype)
    return probe(ModelRunner(network, config, plain, 1, graphs=False), config, start)


def error(flows: Tensor, reference: Tensor) -> float:
    """The worst flow's error, as a share of its size. Wrong code gives about 1."""
    errors = (flows - reference).flatten(2).norm(dim=2) / reference.flatten(2).norm(dim=2)
    return float(errors.max())


def tolerance(runtime: Runtime) -> float:
    if runtime.fp8_linears or runtime.fp8_shelf:
        return 0.3
    return 1e-3 if runtime.dtype == torch.float32 else 0.1
