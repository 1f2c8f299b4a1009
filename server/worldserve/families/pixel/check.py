"""Holds the fast path against the plain streamer, at every batch size."""

import copy
import math

import torch
from torch import Tensor

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import to_tokens
from worldserve.families.pixel.noise import NoiseTable
from worldserve.families.pixel.plain import PlainStreamer
from worldserve.families.pixel.runner import BatchRow
from worldserve.families.pixel.runners import Runner
from worldserve.families.pixel.segments import to_bytes
from worldserve.runtime.device import Runtime
from worldserve.runtime.streams import HostBuffer, mark

# Readings are in standard deviations or are logits, and a tenth of one matters as little as a
# hundredth in a pixel.
READINGS_WEIGHT = 0.1


def tolerance(runtime: Runtime) -> float:
    """The root-mean-square error, of pixels in [-1, 1], that rounding may explain."""
    if runtime.fp8_linears or runtime.fp8_shelf:
        return 0.1
    if runtime.int8:
        return 0.005
    return 1e-3 if runtime.dtype == torch.float32 else 0.02


def fast_path_error(
    runner: Runner, checkpoint: Checkpoint, noise_table: NoiseTable, max_batch: int
) -> float:
    """The worst root-mean-square error of a frame or of its readings.

    It compiles and captures all that serving will use. One session joins in each round, and all
    live the same life, so every batch mixes ages and each of its frames has been drawn before. They
    push real frames, so errors do not add up.
    """
    sizes, device = checkpoint.config.network, runner.frames.device
    rounds = max(max_batch + 1, sizes.memory + 2)  # long enough for the ring to wrap
    real = to_tokens(checkpoint.start_frames[0], sizes.patch).to(device)
    draws = [noise_table.draw(0, age) for age in range(rounds)]
    controls = [(age % sizes.actions, sizes.face(age)) for age in range(rounds)]
    rng = torch.Generator().manual_seed(0)
    vectors = torch.rand(rounds, sizes.controls, generator=rng).to(device)

    on_host, read_on_host = HostBuffer(), HostBuffer()

    def draw(ages: list[int]) -> Tensor:
        runner.controls[: len(ages)] = vectors[ages]
        runner.set_rows(
            [
                BatchRow(slot, age, runner.folded.row(*controls[age]), *draws[age][:2])
                for slot, age in enumerate(ages)
            ]
        )
        sent, read = on_host.fetch(runner.draw()), read_on_host.fetch(runner.readings)
        if wait := mark(device):
            wait()
        frames = runner.frames[: len(ages)]
        drawn = _joined(frames, read[: len(ages)])
        return drawn if _shows(sent, frames.cpu(), checkpoint.config) else drawn + math.inf

    draw([0] * max_batch)  # kernels are tuned for the size that they meet first
    eldest: list[Tensor] = []
    errors: list[Tensor] = []
    for age in range(rounds):
        ages = [age - slot for slot in range(min(age + 1, max_batch))]
        drawn = draw(ages)
        eldest.append(drawn[0])
        errors.append(drawn - torch.stack([eldest[age] for age in ages]))
        runner.frames[: len(ages)] = real[[age % len(real) for age in ages]]
        runner.push()

    network = checkpoint.cached_network
    network = network if device.type == "cpu" else copy.deepcopy(network)
    reference = PlainStreamer(network.to(device), checkpoint.config)

    def noise_at(offset: int) -> Tensor:
        return noise_table.noise[offset : offset + real[0].numel()].view_as(real[0]).to(device)

    actions, faces = torch.tensor(controls, device=device).unbind(1)
    for age in range(rounds - 1):
        reference.push(
            real[age % len(real)], actions[age], noise_at(draws[age].push_noise), vectors[age]
        )
    frame = reference.draw(actions[-1], faces[-1], noise_at(draws[-1].draw_noise), vectors[-1])
    expected = _joined(frame[None], network.read(reference.stream)[None])
    errors += [eldest[-1][None] - expected, draw([rounds - 1]) - expected]
    parts = torch.cat(errors).square().split(frame.numel(), dim=1)
    return torch.stack([part.mean(dim=1) for part in parts]).max().sqrt().item()


def _joined(frames: Tensor, readings: Tensor) -> Tensor:
    """[B, T * P + R]. A large logit may be further off, as it decides nothing by a little."""
    weighted = READINGS_WEIGHT * readings.to(frames.device).asinh()
    return torch.cat([frames.flatten(1), weighted], dim=1)


def _shows(sent: Tensor, frames: Tensor, config: PixelConfig) -> bool:
    """Whether the bytes that reach the host are these frames, with the verdict on those bytes."""
    size, pixels = config.network.size, sent[:, :-1]
    if (pixels.int() - to_bytes(frames, config)[:, :-1].int()).abs().max() > 1:
        return False
    seen = to_tokens(pixels.reshape(-1, size, size, 3), config.network.patch)
    return torch.equal(sent[:, -1], to_bytes(seen, config)[:, -1])
