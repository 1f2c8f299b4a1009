"""The start-up check: the fast path against plain fp32, on a short history and one noisy chunk."""

import torch
from torch import Tensor

from worldserve.families.wan.config import CHUNK, CONDITION_CHANNELS, ROWS_A_FRAME, WanConfig
from worldserve.families.wan.network import Network
from worldserve.families.wan.ring import Ring
from worldserve.families.wan.runner import BatchRow, ModelRunner
from worldserve.runtime.device import Runtime


def probe(runner: ModelRunner, config: WanConfig) -> Tensor:
    """The flow of fixed random inputs, in slot 0."""
    rng, sizes = torch.Generator().manual_seed(0), config.network

    def normal(*shape: int) -> Tensor:
        return runner.upload(torch.randn(shape, generator=rng))

    runner.set_context(0, normal(sizes.context_tokens, sizes.context_width))
    rings, (_, height, width) = (Ring(_window(config)), Ring(_window(config))), config.latent_shape
    for first in (0, CHUNK):
        rows = torch.rand(CHUNK, ROWS_A_FRAME, config.columns, generator=rng)
        condition = None
        if sizes.context == "image":
            condition = normal(CHUNK, CONDITION_CHANNELS, height, width)
        batch = runner.admit([BatchRow(0, range(first, first + CHUNK), *rings, rows, condition)])
        flow = runner.flow(batch, normal(CHUNK, *config.latent_shape), 0)
    return flow.cpu()


def reference_flow(network: Network, config: WanConfig, device: torch.device) -> Tensor:
    """`probe` of a network that is still in fp32, on shelves no longer than that needs."""
    short = config.model_copy(update={"window": _window(config)})
    return probe(ModelRunner(network, short, Runtime(device), 1, graphs=False), config)


def tolerance(runtime: Runtime) -> float:
    """Of the flow's error, as a share of its size. Wrong code gives about 1."""
    if runtime.fp8_linears or runtime.fp8_shelf:
        return 0.3
    return 1e-3 if runtime.dtype == torch.float32 else 0.1


def _window(config: WanConfig) -> int:
    return min(config.window, 2 * CHUNK)
