"""Small random worlds, and ways to play them."""

import torch

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import NetworkConfig, PixelConfig
from worldserve.model.interface import Action
from worldserve.worlds.flappy import FLAPPY

FLAP, GLIDE = Action(frozenset({"flap"})), Action()


def small_checkpoint(seed=0, passes=2, **sizes):
    sizes = {"size": 16, "patch": 4, "width": 32, "depth": 3, "heads": 2, "memory": 3} | sizes
    config = PixelConfig(name="small", network=NetworkConfig(**sizes), world=FLAPPY, passes=passes)
    checkpoint = Checkpoint.random(config, seed)
    # Fresh layers are gentle: stronger ones make any mistake in attention show in the frame.
    rng = torch.Generator().manual_seed(seed)
    for block in checkpoint.network.blocks:
        block.ada.weight *= 3
        block.proj.weight *= 4
        for norm in (block.qn, block.kn):
            norm.weight += torch.rand(norm.weight.shape, generator=rng)
    if config.network.centred:
        checkpoint.network.mean.uniform_(-0.5, 0.5, generator=rng)
    if config.network.gated:
        checkpoint.network.background.uniform_(-0.5, 0.5, generator=rng)
    return checkpoint


def step(model, moves):
    """Step the slots that `moves` names, and return each one's frame before rounding to bytes."""
    model.advance(list(moves), list(moves.values()))
    return {slot: model.runner.frames[row].cpu().clone() for row, slot in enumerate(moves)}


def play(model, slot, actions):
    return torch.stack([step(model, {slot: action})[slot] for action in actions])


def script(seed, length):
    taps = torch.rand(length, generator=torch.Generator().manual_seed(seed)) < 0.4
    return [FLAP if tap else GLIDE for tap in taps]
