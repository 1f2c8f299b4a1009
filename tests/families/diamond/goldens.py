"""The golden files as checkpoints, and as models that replay their noise and report errors."""

import json
from dataclasses import replace

import torch
from safetensors import safe_open

from tests.goldens import GOLDENS
from worldserve import Action
from worldserve.families.diamond import config as configs
from worldserve.families.diamond.atari import AtariModel
from worldserve.families.diamond.checkpoint import Checkpoint, empty_networks, fill
from worldserve.families.diamond.csgo import CsgoModel
from worldserve.families.diamond.csgo_controls import KEYS, MOUSE_BINS

FOLDER = GOLDENS / "diamond"


def settings(kind, stated):
    stated = stated | stated.get("inner_model", {})
    return kind(**{name: value for name, value in stated.items() if name in kind.model_fields})


def to_bytes(values):
    return ((values + 1) * 127.5).round().clamp(0, 255)


class Golden:
    def __init__(self, case, device="cpu", **fields):
        """The case is "atari", or one of CS:GO's."""
        self.case, self.is_atari = case, case == "atari"
        path = FOLDER / f"golden-{'atari' if self.is_atari else 'csgo'}.safetensors"
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            self.stated = stated = json.loads(file.metadata()["config"])
        self.tensors = {
            name: (value.float() if value.is_floating_point() else value).to(device)
            for name, value in tensors.items()
        }
        if self.is_atari:
            fields |= {
                "game": "Qbert",  # its actions are the emulator's first six
                "sampler": settings(configs.SamplerConfig, stated["sampler"]),
                "rew_end_model": settings(configs.RewardConfig, stated["rew_end_model"]),
            }
        else:
            samplers = stated["cases"][case]
            fields |= {
                "game": "csgo",
                "sampler": settings(configs.SamplerConfig, samplers["sampler"]),
                "upsampler": settings(configs.UpsamplerConfig, stated["upsampler"]),
                "upsampler_sampler": settings(configs.SamplerConfig, samplers["up_sampler"]),
            }
        (height, width), denoiser = stated["size"], stated["denoiser"]
        self.config = configs.DiamondConfig(
            name="golden",
            height=height,
            width=width,
            denoiser=settings(configs.DenoiserConfig, denoiser),
            **fields,
        )

    def __getitem__(self, name):
        """`input.noise` is `input.fast.noise` in the case `fast`."""
        own = name.replace(".", f".{self.case}.", 1)
        return self.tensors[own if own in self.tensors else name]

    def under(self, prefix):
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def checkpoint(self):
        networks, weights = empty_networks(self.config), self.under("weights.")
        fill(networks, {k: v for k, v in weights.items() if not k.startswith("actor_critic")})
        start = {"frames": self["input.start_frames"], "actions": self["input.start_actions"][:-1]}
        if not self.is_atari:
            start["full_frame"] = self["input.start_full_frames"][-1]
        return Checkpoint(self.config, networks, {k: v[None].byte() for k, v in start.items()})

    def replaying_model(self):
        return (ReplayedAtari if self.is_atari else ReplayedCsgo)(self)

    def actions(self):
        """What a player does for the file's actions."""
        for action in self["input.actions"].tolist():
            if self.is_atari:
                yield Action(frozenset(["", "fire", "up", "right", "left", "down"][action].split()))
                continue
            keys, moves = action[:13], iter(action[13:])
            mouse = [sum(size * next(moves) for size in bins) for bins in MOUSE_BINS]
            names = (key.name for key, down in zip(KEYS, keys, strict=False) if down)
            yield Action(frozenset(names), tuple(mouse))

    def draws(self):
        """Each [T, ...], in the order in which a step asks for them."""
        if self.is_atari:
            exponential = torch.cat([self["input.reward_draw"], self["input.end_draw"]], dim=1)
            return [self["input.noise"], (-exponential).exp()]
        small = [self["input.noise"], *self["input.cond_noise"].unbind(1)]
        return [*small, self["input.up_noise"], *self["input.up_churn_noise"].unbind(1)]


class Replay:
    """Stands in for a step's `inputs`, and collects the step's errors."""

    def __init__(self, inputs, draws, forced):
        self.keys, self.mouse = inputs.keys, inputs.mouse
        self.frame = inputs.frame % len(draws[0])  # the warm-up goes on for longer
        self.draws, self.forced, self.errors = list(draws), forced, {}

    def randn(self, *shape):
        draw = self.draws.pop(0)
        assert draw.shape[1:] == shape
        return draw[self.frame]

    rand = randn


def compared(sampler, name, expected):
    """The sampler, noting its errors. A forced world goes on from the golden frame."""

    def sample(context, actions, inputs):
        frame, golden = sampler(context, actions, inputs), expected[inputs.frame]
        error = (frame - golden).abs().flatten(1)
        inputs.errors[f"{name} largest"] = error.amax(1)
        inputs.errors[f"{name} mean"] = error.mean(1)
        return torch.where(inputs.forced.view(-1, 1, 1, 1), golden.byte(), frame)

    return sample


class Replayed:
    """Worlds with an odd seed are forced. The errors leave as each frame's `info`."""

    def __init__(self, golden):
        super().__init__(golden.checkpoint())
        self.golden, self.draws = golden, golden.draws()

    def setup(self, runtime):
        super().setup(runtime)
        self.sampler = compared(self.sampler, "frames", to_bytes(self.golden["output.frames"]))

    def reset(self, seed, images=None):
        state, frame = super().reset(seed)
        return state | {"forced": torch.tensor(seed % 2 == 1)}, frame

    def step(self, state, inputs):
        replay = Replay(inputs, self.draws, state["forced"])
        step = super().step(state, replay)
        assert not replay.draws
        return replace(step, state=step.state | {"forced": state["forced"]}, info=replay.errors)


class ReplayedAtari(Replayed, AtariModel):
    def setup(self, runtime):
        super().setup(runtime)
        parts = [self.golden[f"output.{name}_logits"] for name in ("reward", "end")]
        self.logits = torch.cat(parts, dim=1)

    def sample_outcome(self, logits, inputs):
        inputs.errors["logits largest"] = (logits - self.logits[inputs.frame]).abs().amax(1)
        return super().sample_outcome(logits, inputs)


class ReplayedCsgo(Replayed, CsgoModel):
    def setup(self, runtime):
        super().setup(runtime)
        expected = to_bytes(self.golden["output.full_frames"])
        self.upsampler = compared(self.upsampler, "full_frames", expected)
