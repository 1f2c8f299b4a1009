"""Turns the published Flappy Bird model into a checkpoint, and shows how well it then draws."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from worldserve.errors import WorldserveError, explain
from worldserve.families.pixel.checkpoint import Checkpoint, network_from
from worldserve.families.pixel.config import PRESETS, PixelConfig
from worldserve.families.pixel.foreign_weights import choose_copy, infer_sizes, match_weights
from worldserve.families.pixel.model import PixelModel
from worldserve.model.family import Figures, ImportRequest
from worldserve.model.settings import changed
from worldserve.recording.checks.replays import errors_ahead
from worldserve.recording.dreams import CHECK_SEED, Dreamer
from worldserve.recording.episodes import Episode, starts_from
from worldserve.recording.flappy.checks import piloted
from worldserve.recording.games import game_for
from worldserve.runtime.device import Runtime
from worldserve.runtime.hub import asking_the_hub, is_hub_id
from worldserve.runtime.torch_files import read_tensors

_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")
GAMES, CHECKED_FRAMES = 4, 60


def import_checkpoint(request: ImportRequest) -> Figures:
    """It also measures the error on real frames."""
    runtime = Runtime.choose(request.device, compile=False)
    path, name = find_weights(request.source, request.file), request.folder.resolve().name
    checkpoint, prefix, games = import_weights(path, name, [*request.changes], [*request.ignore])
    checkpoint.write(request.folder)
    dreamer = Dreamer(PixelModel(checkpoint, runtime, GAMES), checkpoint.config.world)
    drawn, frozen = (row.model for row in errors_ahead(dreamer, games, 1))
    if drawn and frozen and drawn > frozen:
        request.say(
            "It draws worse than a frozen frame would: a constant in config.json is probably "
            "wrong. Change one there or with --set, and compare."
        )
    return {
        "file": path.name,
        "weights": prefix.rstrip(".") or "the only ones",
        "parameters": sum(parameter.numel() for parameter in checkpoint.network.parameters()),
        "one_step_error": drawn,
        "frozen_frame_error": frozen,
    }


def find_weights(source: str, file: str | None) -> Path:
    """A local file; or from the hub, `file` or else the last by name, which is the latest stage."""
    if not is_hub_id(source):
        return Path(source, file or "").expanduser()
    with asking_the_hub(source) as hub:
        names = [name for name in hub.list_repo_files(source) if name.endswith(_WEIGHT_SUFFIXES)]
        if not (file or names):
            raise ValueError("it holds no weights")
        latest = file or max(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name))
        return Path(hub.hf_hub_download(source, latest))


def import_weights(
    path: Path, name: str, changes: list[str], ignored: list[str]
) -> tuple[Checkpoint, str, list[Episode]]:
    """The checkpoint, the prefix that its weights were under, and real games to check it on."""
    prefix, tensors = choose_copy(read_tensors(path))
    fields: dict[str, Any] = PRESETS["flappy-base"].model_dump() | {"name": name}
    fields["network"] |= infer_sizes(tensors)
    try:
        config = changed(PixelConfig.model_validate(fields), changes)
        network = network_from(match_weights(tensors, config.network, ignored), config)
    except ValueError as error:
        raise WorldserveError(f"cannot import {path}: {explain(error)}") from None
    game, memory = (
        game_for(config.world.environment or "", config.network.size),
        config.network.memory,
    )
    env, rng = game.make_env(), np.random.default_rng(CHECK_SEED)
    games = [game.play(env, rng, memory + CHECKED_FRAMES, piloted()) for _ in range(GAMES)]
    return Checkpoint(config, network, *starts_from(games, memory)), prefix, games
