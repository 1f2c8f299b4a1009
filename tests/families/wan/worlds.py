"""Small random latent worlds, and ways to play them."""

import numpy as np
import torch

from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.presets import PRESETS
from worldserve.model.interface import Action, Start
from worldserve.model.settings import changed

WALK, LOOK = Action(frozenset({"forward"})), Action(mouse=(40.0, -15.0))


def small_config(preset="dreamforge-tiny", **changes):
    """A preset's own window, steps and controls on the tiny network, at 48 x 32."""
    config, tiny = PRESETS[preset], PRESETS["dreamforge-tiny"]
    actions = config.network.actions and config.network.actions.model_copy(
        update=tiny.network.actions.model_dump(exclude={"key_columns", "mouse"})
    )
    network = tiny.network.model_copy(
        update={"actions": actions, "context": config.network.context}
        | ({"context_tokens": 257} if config.network.context == "image" else {})
    )
    small = {"network": network, "tiny_decoder_widths": tiny.tiny_decoder_widths}
    small["world"] = config.world.model_copy(update={"width": 48, "height": 32})
    return changed(config.model_copy(update=small), [f"{k}={v}" for k, v in changes.items()])


def small_checkpoint(preset="dreamforge-tiny", seed=0, **changes):
    return Checkpoint.random(small_config(preset, **changes), seed=seed)


def pictures(count, seed=0):
    coarse = np.random.default_rng(seed).integers(256, size=(count, 4, 6, 3), dtype=np.uint8)
    return tuple(coarse.repeat(8, axis=1).repeat(8, axis=2))


def begin(model, slot, **start):
    return ready(model.open(slot, model.prepare(Start(**start)))[1])


def ready(picture):
    if picture.wait:
        picture.wait()
    return picture


def play(model, slot, actions):
    """The latents, and the pictures."""
    latents, shown = [], []
    for action in actions:
        shown += map(ready, model.advance([slot], [model.prepare(action)])[0])
        latents += [each.latent for each in model.worlds[slot].state.past.values()][-3:]
    return torch.stack(latents), shown


def images(shown):
    return np.stack([picture.image for picture in shown]).astype(np.int16)
