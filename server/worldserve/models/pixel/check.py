"""Holds the fast path against the plain streamer, at every batch size."""

import copy

import torch
from torch import Tensor

from worldserve.models.device import Runtime
from worldserve.models.pixel.chance import Chance
from worldserve.models.pixel.checkpoint import Checkpoint
from worldserve.models.pixel.frames import to_tokens
from worldserve.models.pixel.plain import PlainStreamer
from worldserve.models.pixel.stepper import Order, Stepper


def tolerance(runtime: Runtime) -> float:
    """The root-mean-square error, of pixels in [-1, 1], that rounding may explain."""
    if runtime.fp8_linears or runtime.fp8_shelf:
        return 0.1
    return 1e-3 if runtime.dtype == torch.float32 else 0.02


def fast_path_error(
    stepper: Stepper, checkpoint: Checkpoint, chance: Chance, max_batch: int
) -> float:
    """The worst frame's root-mean-square error. Compiles and captures all that serving will use.

    One session joins in each round, and all live the same life, so every batch mixes ages and
    each of its frames has been drawn before. They push real frames, so errors do not add up.
    """
    sizes, device = checkpoint.config.network, stepper.frames.device
    rounds = max(max_batch + 1, sizes.memory + 2)  # long enough for the ring to wrap
    real = to_tokens(checkpoint.start_frames[0], sizes.patch).to(device)
    throws = [chance.throw(0, age) for age in range(rounds)]
    controls = [(age % sizes.actions, sizes.face(age)) for age in range(rounds)]

    def draw(ages: list[int]) -> Tensor:
        stepper.order(
            [
                Order(slot, age, stepper.folded.row(*controls[age]), *throws[age][:2])
                for slot, age in enumerate(ages)
            ]
        )
        stepper.draw()
        return stepper.frames[: len(ages)].clone()

    draw([0] * max_batch)  # kernels are tuned for the size that they meet first
    eldest: list[Tensor] = []
    errors: list[Tensor] = []
    for age in range(rounds):
        ages = [age - slot for slot in range(min(age + 1, max_batch))]
        drawn = draw(ages)
        eldest.append(drawn[0])
        errors.append(drawn - torch.stack([eldest[age] for age in ages]))
        stepper.frames[: len(ages)] = real[[age % len(real) for age in ages]]
        stepper.push()

    network = checkpoint.network if device.type == "cpu" else copy.deepcopy(checkpoint.network)
    reference = PlainStreamer(network.to(device), checkpoint.config)

    def noise_at(offset: int) -> Tensor:
        return chance.noise[offset : offset + real[0].numel()].view_as(real[0]).to(device)

    actions, faces = torch.tensor(controls, device=device).unbind(1)
    for age in range(rounds - 1):
        reference.push(real[age % len(real)], actions[age], noise_at(throws[age].push_noise))
    expected = reference.draw(actions[-1], faces[-1], noise_at(throws[-1].draw_noise))
    errors += [eldest[-1][None] - expected, draw([rounds - 1]) - expected]
    return torch.cat(errors).square().mean(dim=(1, 2)).max().sqrt().item()
