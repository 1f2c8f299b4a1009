"""Turns the published DIAMOND files into our folders."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from worldserve import ImportRequest, WorldserveError
from worldserve.extras import needs_extra
from worldserve.families.diamond.checkpoint import Checkpoint, check_starts, empty_networks, fill
from worldserve.families.diamond.config import CSGO, DiamondConfig
from worldserve.families.diamond.games import ACTIONS
from worldserve.families.diamond.policy import Policy
from worldserve.families.diamond.presets import PRESETS
from worldserve.model.settings import changed
from worldserve.runtime.hub import asking_the_hub, is_hub_id
from worldserve.runtime.torch_files import read_tensors
from worldserve.runtime.weights import reading

REPO = "eloialonso/diamond"
LICENCE = (
    f"DIAMOND's code is under the MIT licence. {REPO} is not known to state a licence for the "
    "weights, and the games that they imitate belong to their publishers."
)
_POLICY, _ACTION_ROWS = "actor_critic.", "denoiser.inner_model.act_emb.0.weight"
_SPAWNS = "csgo/spawn"


def import_diamond(request: ImportRequest) -> Checkpoint:
    named = {"name": request.folder.resolve().name, "licence": LICENCE}
    config = changed(PRESETS[request.source].model_copy(update=named), request.changes)
    request.say(f"Licence: {config.licence}")
    return (_import_csgo if config.game == CSGO else _import_atari)(config, request)


def _import_atari(config: DiamondConfig, request: ImportRequest) -> Checkpoint:
    if not any(change.startswith("game=") for change in request.changes):
        raise WorldserveError(f"choose a game with --set game=NAME: {', '.join(sorted(ACTIONS))}")
    with needs_extra("atari"):
        from worldserve.families.diamond.emulator import STEPS, record_starts
    networks = empty_networks(config)
    with torch.device("meta"):
        policy = Policy(config.height, config.width, config.num_actions)
    with reading(_weights_file(request, f"atari_100k/models/{config.game}.pt")) as path:
        weights = _read_weights(path, config)
        own = [name for name in weights if name.startswith(_POLICY)]
        policy_weights = {name.removeprefix(_POLICY): weights.pop(name) for name in own}
        fill(networks, weights)
        if not policy_weights:
            raise ValueError("it has no actor_critic, which plays the game for the start frames")
        fill(policy, policy_weights)
    request.say(f"Playing {STEPS} steps of {config.game} in the emulator, for start frames.")
    return Checkpoint(config, networks, record_starts(config, policy))


def _import_csgo(config: DiamondConfig, request: ImportRequest) -> Checkpoint:
    spawns = _repository(request, f"{_SPAWNS}/*") / _SPAWNS
    with reading(spawns):
        folders = sorted(folder for folder in spawns.iterdir() if folder.is_dir())
        if not folders:
            raise ValueError("it holds no folders of start frames")
    each = [_read_spawn(folder, config) for folder in folders]
    starts = {name: torch.cat([start[name] for start in each]) for name in each[0]}
    networks = empty_networks(config)
    with reading(_weights_file(request, "csgo/model/csgo.pt")) as path:
        fill(networks, _read_weights(path, config))
    return Checkpoint(config, networks, starts)


def _repository(request: ImportRequest, wanted: str) -> Path:
    """A folder that holds at least the repository's files that match this glob."""
    repo = request.repo or REPO
    if request.repo and not is_hub_id(repo):
        return Path(repo).expanduser()
    with asking_the_hub(repo) as hub:
        return Path(hub.snapshot_download(repo, allow_patterns=[wanted]))


def _weights_file(request: ImportRequest, published: str) -> Path:
    if request.file and (own := Path(request.file).expanduser()).exists():
        return own
    if request.file and not request.repo:
        raise WorldserveError(f"{request.file} is missing")
    file = request.file or published
    return _repository(request, file) / file


def _read_weights(path: Path, config: DiamondConfig) -> dict[str, Tensor]:
    """Copies, as a pickle's tensors may share memory."""
    weights = read_tensors(path)
    if (rows := weights.get(_ACTION_ROWS)) is None or rows.ndim != 2:
        raise ValueError(f"it is not a DIAMOND model, as it has no {_ACTION_ROWS}")
    if len(rows) != config.num_actions:
        raise ValueError(
            f"it is for another game: it has {len(rows)} actions, "
            f"and {config.game} has {config.num_actions}"
        )
    return {name: tensor.clone() for name, tensor in weights.items()}


def _read_spawn(folder: Path, config: DiamondConfig) -> dict[str, Tensor]:
    """One start. Its last action is left out, as the player's takes that place."""
    small, full, actions = (
        _read_bytes(folder / f"{name}.npy") for name in ("low_res", "full_res", "act")
    )
    start = {"frames": small[None], "full_frame": full[-1:], "actions": actions[None, :-1]}
    with reading(folder):
        check_starts(start, config)
    return start


def _read_bytes(path: Path) -> Tensor:
    with reading(path), path.open("rb") as file:
        values = np.lib.format.read_array(file, allow_pickle=False)
        if values.dtype.kind not in "buif" or not values.ndim:
            raise ValueError("it is not an array of numbers")
        if not np.isin(values, np.arange(256)).all():
            raise ValueError("its values are not whole numbers from 0 to 255")
        return torch.from_numpy(values.astype(np.uint8))
