"""What the engine is compared with: one session on the plain streamer, and the arithmetic."""

import copy
from collections.abc import Callable
from functools import partial

import torch

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import to_images, to_tokens
from worldserve.families.pixel.plain import PlainStreamer, plain_pass
from worldserve.runtime.graphs import Graphs


def plain_frame(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, *, tuned: bool, compile: bool
) -> Callable[[], None]:
    """A function that draws a frame on a full shelf, brings its bytes to the host and pushes it.

    `tuned` does as one-session engines do: torch.compile, and CUDA graphs on a GPU.
    """
    config, sizes = checkpoint.config, checkpoint.config.network
    streamer = PlainStreamer(copy.deepcopy(checkpoint.cached_network).to(device, dtype), config)
    start = to_tokens(checkpoint.start_frames[0, -1], sizes.patch).to(device)
    action, face = torch.tensor(0, device=device), torch.tensor(sizes.face(0), device=device)
    for _ in range(sizes.memory):
        streamer.push(start, action, torch.randn_like(start))
    if tuned and compile:
        streamer.run_pass = torch.compile(plain_pass, dynamic=False)

    def work() -> torch.Tensor:
        frame = streamer.draw(action, face, torch.randn_like(start))
        streamer.push(frame, action, torch.randn_like(start))
        return to_images(frame, sizes.patch)

    graphs, shelf = Graphs(device), streamer.shelf

    def work_in_place() -> torch.Tensor:
        """A graph needs its shelf at one address."""
        image = work()
        for kept, new in zip(shelf, streamer.shelf, strict=True):
            kept[0].copy_(new[0])
            kept[1].copy_(new[1])
        streamer.shelf = shelf
        return image

    run = partial(graphs.run, "frame", work_in_place) if tuned and device.type == "cuda" else work

    def frame() -> None:
        run().cpu()

    return frame


def frame_flops(config: PixelConfig) -> float:
    """Products that the engine must do for a frame on a full shelf: its passes and its push."""
    sizes = config.network
    linears, ends = 12 * sizes.width**2, sizes.width * sizes.patch_values
    attention = 2 * (sizes.memory + 1) * sizes.tokens * sizes.width
    draw = sizes.depth * (linears + attention) + 2 * ends
    push = (sizes.depth - 1) * (linears + attention) + 3 * sizes.width**2 + ends
    return 2.0 * sizes.tokens * (config.passes * draw + push)
