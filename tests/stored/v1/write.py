"""Wrote the files beside it, with the code of commit 8be31b0. Later code must never rewrite them.

It imports that commit's modules, so it runs only with a checkout of it (OLD) on the path:

    PYTHONPATH=OLD/server:OLD/clients/python python tests/stored/v1/write.py EMPTY_FOLDER
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import diffusers
import numpy as np
import torch
from worldserve.models.device import Runtime
from worldserve.models.interface import Action, Start
from worldserve.models.loading import changed, load_model
from worldserve.models.pixel.checkpoint import Checkpoint as PixelCheckpoint
from worldserve.models.pixel.config import FLAPPY, NetworkConfig, PixelConfig
from worldserve.models.wan.checkpoint import Checkpoint as WanCheckpoint
from worldserve.models.wan.presets import PRESETS
from worldserve.training import recorder
from worldserve.training.recipes import RECIPES
from worldserve.training.run import Run

from worldserve.service.backups import pack, unpack

CPU = Runtime(torch.device("cpu"))
SEED = 7
FLAPS = [{"keys": keys} for keys in (["flap"], [], [], ["flap"], [])]
# Long enough for frames to leave the window, and with a prompt that is not the sink's.
WALK = [{"keys": ["forward"]}, {"mouse": [40, -15], "prompt": "it snows"}, {"keys": ["left"]}]


def write_pixel_checkpoint(folder):
    sizes = NetworkConfig(size=16, patch=4, width=16, depth=2, heads=2, memory=3)
    checkpoint = PixelCheckpoint.random(PixelConfig(name="small", network=sizes, world=FLAPPY))
    for block in checkpoint.network.blocks:  # so that the past shows in the frame
        block.ada.weight *= 3
        block.proj.weight *= 4
    checkpoint.write(folder, torch.float16)


def write_wan_checkpoint(folder):
    sizes = ["network.width=16", "ffn=16", "time_features=8", "context_width=8", "window=6"]
    sizes += ["world.width=32", "world.height=16", "tiny_decoder_widths=[8,8,4,4]"]
    checkpoint = WanCheckpoint.random(changed(PRESETS["dreamforge-tiny"], sizes))
    checkpoint.parts.vae = diffusers.AutoencoderKLWan(base_dim=2, num_res_blocks=1).half()
    checkpoint.write(folder)


def play(model, start, script):
    shown = [model.open(0, model.prepare(start))[1]]
    for move in script:
        keys, mouse = frozenset(move.get("keys", ())), tuple(move.get("mouse", (0.0, 0.0)))
        shown += model.step([0], [model.prepare(Action(keys, mouse, move.get("prompt")))])[0]
        model.commit()
    for picture in shown:
        if picture.wait:
            picture.wait()
    return np.stack([picture.image for picture in shown]), [picture.index for picture in shown]


def write_worlds(folder):
    """Each case names a model, how its world starts, and the moves that made its frames."""
    cases, frames = {}, {}

    def keep(name, model, start, script, /, **case):
        frames[name], indices = play(model, start, script)
        cases[name] = case | {"script": script, "indices": indices}

    for name, script in (("pixel", FLAPS), ("wan", WALK), ("flappy-mini", FLAPS)):
        model = load_model(name if name == "flappy-mini" else str(folder / name), CPU, 1)
        start = {"seed": SEED} | ({"view": "third-person"} if name == "wan" else {})
        keep(name, model, Start(**start), script, model=name, start=start)
        blobs = {f"{name}.world": model.save(0)}
        if name == "flappy-mini":
            play(model, Start(seed=SEED + 1), script * 2)
            blobs[f"{name}.backup"] = pack(model.save(0))
        for file, blob in blobs.items():
            (folder / file).write_bytes(blob)
            # With no prompt among the moves, the one in the save has to hold.
            moves = [{k: v for k, v in move.items() if k != "prompt"} for move in script[:2]]
            keep(file, model, Start(save=unpack(blob)), moves, model=name, save=file)
    (folder / "cases.json").write_text(json.dumps(cases) + "\n")
    np.savez_compressed(folder / "frames.npz", **frames)


def write_training(folder):
    recording, run = folder / "recording", folder / "run"
    list(recorder.record(recording, "FrozenLake-v1", size=16, frames=40, seed=0, workers=1))
    network = RECIPES["tiny"].network.model_copy(update={"patch": 4})
    recipe = RECIPES["tiny"].model_copy(update={"network": network, "steps": 20})
    (folder / "recipe.json").write_text(recipe.model_dump_json(indent=2) + "\n")
    next(Run(recording, run, recipe, CPU, SEED).train(None, 0))  # stops after its first checkpoint
    for picture in run.glob("*.png"):  # which nothing reads
        picture.unlink()
    with tempfile.TemporaryDirectory() as scratch:
        resumed = shutil.copytree(run, Path(scratch, "run"))
        list(Run(recording, resumed, recipe, CPU, SEED).train(None, 0))
        state = torch.load(resumed / "training-state.pt")
    finished = {name: tensor.numpy() for name, tensor in state["network"].items()}
    np.savez_compressed(folder / "finished-network.npz", **finished)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    torch.manual_seed(SEED)
    write_pixel_checkpoint(target / "pixel")
    write_wan_checkpoint(target / "wan")
    write_worlds(target)
    write_training(target)
