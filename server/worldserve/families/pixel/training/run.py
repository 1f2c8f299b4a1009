"""One training run in its folder: the loop, its time budget, checkpoints and resuming."""

import io
import json
import math
import os
import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import distributed

from worldserve.errors import WorldserveError, explain
from worldserve.families.pixel.checkpoint import Checkpoint, load_checkpoint, new_network
from worldserve.families.pixel.training.data import pool_bytes, sampler_for
from worldserve.families.pixel.training.fitting import fit_config
from worldserve.families.pixel.training.pictures import LossPoint, draw_loss_curves, draw_rollout
from worldserve.families.pixel.training.recipes import RECIPES, Recipe
from worldserve.families.pixel.training.starts import with_starts
from worldserve.families.pixel.training.trainer import Trainer
from worldserve.files import write_atomically
from worldserve.recording.episodes import Recording
from worldserve.recording.games import game_for
from worldserve.runtime.device import Runtime

STATE_FILE, STATE_VERSION = "training-state.pt", 2
STEPS_PER_REPORT = 10
WEIGHTS_DTYPE = torch.float16
CHUNK_CACHE_BYTES = 32 << 20  # the pool holds the frames; this only spares reading a game twice


@dataclass(frozen=True)
class Report:
    progress: float  # 0 to 1
    step: int
    stage: int  # from 1
    loss: float
    held_out_loss: float | None  # at the latest checkpoint
    steps_per_second: float  # 0 if only the last checkpoint was left to write


def join_torchrun(device: str) -> str:
    """Under torchrun, join the other processes. Returns the device for this one."""
    if "LOCAL_RANK" not in os.environ:
        return device
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if on_gpu:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    return device


def _read_state(path: Path) -> dict[str, Any]:
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        if state["format_version"] not in (1, STATE_VERSION):
            raise ValueError(f"its version, {state['format_version']}, needs a newer worldserve")
        # The first release stored no steps, and this is what its default recipe had.
        fields = {"steps": state.get("steps", RECIPES["flappy-mini"].steps)}
        return state | {"recipe": Recipe.model_validate(fields | json.loads(state["recipe"]))}
    except (OSError, EOFError, RuntimeError, KeyError, ValueError, pickle.UnpicklingError) as error:
        raise WorldserveError(f"cannot resume from {path}: {explain(error)}") from None


class Begun(NamedTuple):
    recipe: Recipe
    minutes: float | None  # the time that it was last given


def begun_run(folder: Path) -> Begun | None:
    if not (folder / STATE_FILE).exists():
        return None
    state = _read_state(folder / STATE_FILE)
    return Begun(state["recipe"], state.get("minutes"))


class Run:
    def __init__(
        self,
        recording: Path | Recording,
        folder: Path,
        recipe: Recipe,
        runtime: Runtime,
        seed: int,
        source: Checkpoint | None = None,
    ) -> None:
        if (folder / "config.json").exists() and not (folder / STATE_FILE).exists():
            raise WorldserveError(
                f"{folder} holds a checkpoint that cannot be resumed: give a new folder"
            )
        if not source and ("*" not in recipe.learns or recipe.readout_frames):
            raise WorldserveError("this recipe trains a part of a network: name one with --from")
        state = _read_state(folder / STATE_FILE) if (folder / STATE_FILE).exists() else None
        version = state["format_version"] if state else STATE_VERSION
        if version == 1 and source:  # the bundled checkpoint had no readout then
            source = source.without_outputs()
        if isinstance(recording, Path):
            recording = Recording(recording, CHUNK_CACHE_BYTES)
        header, device = recording.header, runtime.device
        game = game_for(header.world.environment or "", header.size)
        trained, self._held_out = recording.split(recipe.held_out_games)
        self.config = fit_config(folder.resolve().name, recipe, recording, game, source)
        data, self._held_out_data = (
            sampler_for(recording, games, self.config, recipe, device, pool_bytes(device) // part)
            for games, part in ((trained, 1), (self._held_out, 8))
        )
        self._recording, self._source = recording, source
        self._trainer = Trainer(recipe, self.config, data, runtime, seed, source)
        self._folder, self._recipe, self._runtime = folder, recipe, runtime
        self._identity = {
            "format_version": version,
            "seed": seed,
            "first checkpoint": source and source.fingerprint,
            "recording": [len(episode) for episode in recording.games],
        }
        self._history: list[LossPoint] = []
        self.leads = not distributed.is_initialized() or distributed.get_rank() == 0
        if state:
            self._resume(state)
        self.saved_step = self._trainer.position.step

    def train(self, minutes: float | None, save_seconds: float) -> Iterator[Report]:
        """Train to the recipe's last step, or fit the whole schedule into `minutes`."""
        trainer, position = self._trainer, self._trainer.position

        def progress() -> float:
            if minutes is None:
                return position.step / self._recipe.steps
            return position.seconds / (60 * minutes)

        if progress() >= 1 and self.leads and not self._checkpoint_is_current():
            self._write_checkpoint()
            _, loss, last_held_out_loss = self._history[-1]
            yield Report(1, position.step, position.stage + 1, loss, last_held_out_loss, 0)
        saved_at, held_out_loss = position.seconds, None
        while progress() < 1:
            began, losses = time.monotonic(), list[torch.Tensor]()
            while len(losses) < STEPS_PER_REPORT and progress() < 1:
                losses.append(trainer.step(progress()))
            loss = torch.stack(losses).mean().item()
            if not math.isfinite(loss):
                raise WorldserveError(f"the loss is {loss} at step {position.step}: lower the rate")
            seconds = self._agreed(time.monotonic() - began)
            position.seconds += seconds
            saving = progress() >= 1 or position.seconds - saved_at >= save_seconds
            if saving and self.leads:
                held_out_loss = trainer.held_out_loss(self._held_out_data)
            self._history.append(LossPoint(position.step, loss, held_out_loss if saving else None))
            if saving and self.leads:
                saved_at = position.seconds
                self._save(minutes)
            rate = len(losses) / seconds
            yield Report(
                min(progress(), 1), position.step, position.stage + 1, loss, held_out_loss, rate
            )

    def _agreed(self, seconds: float) -> float:
        """The leader's clock, so that all processes change stage and stop at the same step."""
        if not distributed.is_initialized():
            return seconds
        shared = torch.tensor(seconds, device=self._runtime.device)
        distributed.broadcast(shared, src=0)
        return shared.item()

    def _save(self, minutes: float | None) -> None:
        """The state comes first, because every other file can be made again from it."""
        state = io.BytesIO()
        history = [tuple(point) for point in self._history]
        recipe = self._recipe.model_dump_json(exclude={"steps"})
        run = {
            "history": history,
            "recipe": recipe,
            "steps": self._recipe.steps,
            "minutes": minutes,
        }
        torch.save(self._identity | self._trainer.state_dict() | run, state)
        write_atomically(self._folder / STATE_FILE, state.getvalue())
        self.saved_step = self._trainer.position.step
        self._write_checkpoint()

    def _write_checkpoint(self) -> None:
        """The pictures come first, so that a current checkpoint shows that all was written."""
        checkpoint = self._checkpoint()
        longest = max(self._held_out, key=lambda episode: len(episode))
        draw_rollout(checkpoint, longest, self._runtime.device, self._folder / "rollout.png")
        draw_loss_curves(self._history, self._folder / "loss.png")
        checkpoint.write(self._folder, WEIGHTS_DTYPE)

    def _checkpoint_is_current(self) -> bool:
        try:
            written = load_checkpoint(str(self._folder.resolve())).network.state_dict()
        except WorldserveError:
            return False
        return all(
            name in written and written[name].equal(tensor.to("cpu", WEIGHTS_DTYPE).float())
            for name, tensor in self._trainer.average.state_dict().items()
        )

    def _checkpoint(self) -> Checkpoint:
        network = new_network(self.config.network).requires_grad_(False)
        network.load_state_dict(self._trainer.average.state_dict())
        if self._source and self._recipe.teacher:
            return replace(self._source, config=self.config, network=network)
        kept = self._source if self._recipe.readout_frames else None
        return with_starts(self.config, network, self._recording, self._held_out, kept)

    def _resume(self, state: dict[str, Any]) -> None:
        path = self._folder / STATE_FILE
        # A run may be made longer, and the first release stored a size that it did not use.
        free: dict[str, Any] = {"steps": True, "network": {"size"}}
        state["recipe"] = state["recipe"].model_dump(exclude=free)
        for name, value in (
            self._identity | {"recipe": self._recipe.model_dump(exclude=free)}
        ).items():
            if state.get(name) != value:
                fields = value if isinstance(value, dict) else {}
                changed = [
                    f", with another {key}" for key in fields if state[name][key] != fields[key]
                ]
                raise WorldserveError(
                    f"{path} has another {name}{''.join(changed[:1])}: train into a new folder"
                )
        self._trainer.load_state_dict(state)
        self._history = [LossPoint(*point) for point in state["history"]]
