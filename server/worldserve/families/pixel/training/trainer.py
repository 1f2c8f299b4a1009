"""The weights, their average and their optimizers, advanced one step at a time."""

import copy
from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import AnyNetwork, Checkpoint
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.stacked import StackedNetwork
from worldserve.families.pixel.training.data import WindowSampler
from worldserve.families.pixel.training.distillation import Distillation
from worldserve.families.pixel.training.first_weights import first_network
from worldserve.families.pixel.training.frozen import FrozenStreams
from worldserve.families.pixel.training.muon import WideMuon
from worldserve.families.pixel.training.objective import Objective
from worldserve.families.pixel.training.recipes import Recipe, Stage
from worldserve.families.pixel.training.rollouts import Rollouts
from worldserve.runtime.device import Runtime

# How often a frame is learned from, on average, before the pool takes its next turn.
CPU_VIEWS, GPU_VIEWS = 1, 4
_HIDDEN_LAYERS = ("blocks.", "near.", "down.", "up.")


class Loss(Protocol):
    def loss(
        self, network: nn.Module, data: WindowSampler, stage: Stage, rng: torch.Generator
    ) -> Tensor: ...


@dataclass
class Position:
    step: int = 0
    stage: int = 0
    stage_began: int = 0  # the step
    seconds: float = 0.0


def _optimizers(
    network: AnyNetwork, recipe: Recipe, runtime: Runtime
) -> list[torch.optim.Optimizer]:
    learning = {name: each for name, each in network.named_parameters() if each.requires_grad}
    if not learning:
        raise WorldserveError(f"the recipe's `learns` names no parameter: {recipe.learns}")
    matrices = {
        name: parameter
        for name, parameter in learning.items()
        if recipe.optimizer == "muon" and parameter.ndim == 2
        if name.startswith(_HIDDEN_LAYERS) and ".ada." not in name
    }
    others = [parameter for name, parameter in learning.items() if name not in matrices]
    adamw = partial(torch.optim.AdamW, betas=(0.9, 0.95), eps=1e-10, fused=True)
    muon = partial(
        torch.optim.Muon if runtime.dtype == torch.bfloat16 else WideMuon,
        adjust_lr_fn="match_rms_adamw",
    )
    groups = (adamw, others), (muon, list(matrices.values()))
    return [kind(parameters, weight_decay=0.01) for kind, parameters in groups if parameters]


def _compile_parts(network: AnyNetwork) -> None:
    """All blocks share one compiled program, so compiling takes no longer for a deep network."""
    for block in network.blocks.all():
        block.compile(dynamic=False)
    for name in ("enter", "leave"):
        setattr(network, name, torch.compile(getattr(network, name), dynamic=False))


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        config: PixelConfig,
        data: WindowSampler,
        runtime: Runtime,
        seed: int,
        source: Checkpoint | None = None,
    ) -> None:
        self._recipe, self._data, self._runtime, self._seed = recipe, data, runtime, seed
        self.position = Position()
        torch.manual_seed(seed)
        first = source.network if source else None
        self.network = first_network(recipe, config, data.survey(), first)
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(recipe.trains(name))
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self._objective: Loss
        if source and recipe.teacher:
            self._objective = self._imitating(source, config)
        elif isinstance(self.average, StackedNetwork):
            self._objective = Rollouts(recipe, config, self.average)
        elif recipe.readout_frames:
            self._objective = FrozenStreams(recipe, config, self.average, runtime, seed)
        else:
            if runtime.compile:
                _compile_parts(self.network)
                _compile_parts(self.average)
            self._objective = Objective(recipe, config, runtime, self.average)
        self._optimizers = _optimizers(self.network, recipe, runtime)
        self._synchronised = self._learner(self.network)
        self._rank = 0
        if distributed.is_initialized():
            self._synchronised = DistributedDataParallel(
                self._synchronised, broadcast_buffers=False
            )
            self._rank = distributed.get_rank()

    def _imitating(self, source: Checkpoint, config: PixelConfig) -> Loss:
        recipe, teacher = self._recipe, copy.deepcopy(source.network).to(self._runtime.device)
        if isinstance(teacher, StackedNetwork):
            return Rollouts(recipe, config, teacher, teacher)
        return Distillation(recipe, config, teacher, source.config.passes)

    def _learner(self, network: AnyNetwork) -> nn.Module:
        return network.readout if self._recipe.readout_frames else network

    def step(self, progress: float) -> Tensor:
        """One update, `progress` of the way through the run. Returns its loss."""
        stage, position = self._enter_stage(progress), self.position
        rate = stage.rate * min(1, (position.step - position.stage_began + 1) / stage.warm_up)
        if self._recipe.rate_decays:
            rate *= 1 - progress
        if not self._recipe.readout_frames:
            views = self._data.frames_held * (GPU_VIEWS if self._runtime.on_gpu else CPU_VIEWS)
            self._data.hold(position.step * self._recipe.frames_per_step // views)
        loss = self._loss(self._synchronised, self._data, stage, position.step, self._rank)
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        position.step += 1
        decay = min(self._recipe.average_decay, (1 + position.step) / (10 + position.step))
        with torch.no_grad():
            averaged, current = list(self.average.parameters()), list(self.network.parameters())
            torch._foreach_lerp_(averaged, current, 1 - decay)  # type: ignore[arg-type]
        return loss.detach()

    @torch.no_grad()
    def held_out_loss(self, data: WindowSampler) -> float:
        """The average's first-stage loss, always on the same windows and noise."""
        stage = self._recipe.stages[0]
        average = self._learner(self.average)
        losses = [self._loss(average, data, stage, batch, 0) for batch in range(4)]
        return torch.stack(losses).mean().item()

    def _loss(
        self, network: nn.Module, data: WindowSampler, stage: Stage, step: int, rank: int
    ) -> Tensor:
        # Seeded by the step, so that a resumed run draws what the interrupted one would have.
        seed = np.random.SeedSequence([self._seed, step, rank]).generate_state(1)
        runtime = self._runtime
        rng = torch.Generator(runtime.device).manual_seed(int(seed[0]))
        with torch.autocast(runtime.device.type, torch.bfloat16, runtime.dtype == torch.bfloat16):
            return self._objective.loss(network, data, stage, rng)

    def _enter_stage(self, progress: float) -> Stage:
        stages, position = self._recipe.stages, self.position
        ends = list(accumulate(stage.share for stage in stages))
        number = sum(progress * ends[-1] >= end for end in ends[:-1])
        if number > position.stage:
            position.stage, position.stage_began = number, position.step
            if stages[number].from_average:
                self.network.load_state_dict(self.average.state_dict())
                for optimizer in self._optimizers:
                    optimizer.state.clear()
        return stages[position.stage]

    def state_dict(self) -> dict[str, Any]:
        return {
            "position": asdict(self.position),
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = Position(**state["position"])
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
