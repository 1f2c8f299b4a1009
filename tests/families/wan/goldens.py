"""The golden files, as checkpoints of ours and as the inputs of sessions."""

import json
from dataclasses import replace

import torch
from safetensors import safe_open

from tests.goldens import GOLDENS
from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.config import CHUNK, ActionConfig, NetworkConfig, WanConfig
from worldserve.families.wan.controls import TAIL_ROWS, Controls
from worldserve.families.wan.model import WanModel
from worldserve.families.wan.start_encoder import EncodedStart
from worldserve.families.wan.state import SessionState
from worldserve.model.interface import Action, Start

FOLDER = GOLDENS / "wan"


def read(name):
    with safe_open(FOLDER / f"golden_{name}.safetensors", "pt") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        return tensors, json.loads(file.metadata()["config"])


def under(tensors, prefix):
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def network_config(stated):
    actions, by_text = stated.get("action_config"), stated["model_type"] == "t2v"
    return NetworkConfig(
        width=stated["dim"],
        depth=stated["num_layers"],
        heads=stated["num_heads"],
        ffn=stated["ffn_dim"],
        time_features=stated["freq_dim"],
        context="text" if by_text else "image",
        context_tokens=stated["text_len"] if by_text else 257,
        context_width=stated["text_dim" if by_text else "clip_dim"],
        actions=actions
        and ActionConfig(
            blocks=len(actions["blocks"]),
            heads=actions["heads_num"],
            head_size=actions["keyboard_hidden_dim"] // actions["heads_num"],
            key_width=actions["hidden_size"],
            key_columns=actions["keyboard_dim_in"],
            mouse=actions["enable_mouse"],
        ),
    )


class Case(Controls):
    """One rollout. Seed 0 plays it; other seeds play with noise, prompts and rows of their own."""

    def __init__(self, file, name=None):
        self.tensors, stated = tensors, _ = read(file)
        case = stated["cases"][name] if name else {"window": stated["model"]["local_attn_size"]}
        self.expected, self.tolerance = tensors[f"output.{name or 'latents'}"], stated["atol"]
        height, width = (8 * side for side in self.expected.shape[2:])
        self.config = WanConfig(
            name="golden",
            network=network_config(stated["model"]),
            world={"title": "", "width": width, "height": height},
            loras=[{"file": "a.safetensors", "alpha": stated["lora"]["alpha"]}]
            if case.get("lora")
            else [],
            steps=stated["steps"],
            shift=stated["shift"],
            window=case["window"],
            sink=case.get("sink", 0),
            keeps_sink=case.get("global_sink", True),
            tiny_decoder_widths=(4, 4, 4, 4),
            **({"last_position": case["window"] - 1} if case.get("rope") == "slot" else {}),
        )
        super().__init__(self.config)
        self.chunks = len(self.expected) // CHUNK
        self._switches = [-(-frame // CHUNK) for frame in case.get("switch_frames", [])]
        given = [tensors[n] for n in ("input.keyboard", "input.mouse") if n in tensors]
        self.given_rows = (
            torch.cat(given, dim=1) if given else torch.zeros(4 * len(self.expected), 0)
        )

    def model(self, runtime, slots):
        checkpoint = replace(
            Checkpoint.random(self.config),
            weights=under(self.tensors, "weights.model."),
            loras=[under(self.tensors, "lora.base_model.model.")] * len(self.config.loras),
        )
        model = WanModel(checkpoint, runtime, slots)
        model.warm_up()
        model.noise, model.controls = self._noise, self
        return model

    def start(self, seed):
        context, condition = self._context(seed, 0), self.tensors.get("input.cond")
        state = SessionState(seed, "", "0", "0", None, torch.zeros(TAIL_ROWS, self.config.columns))
        if seed and condition is not None:
            condition = condition.roll(seed, 1)
        return Start(prepared=EncodedStart(state, context, context, condition))

    def action(self, seed, chunk):
        """Its one key says which rows it stands for."""
        action = Action(frozenset({(seed, chunk)}))
        switches = [at + seed % 3 for at in self._switches]
        if chunk not in switches:
            return action
        number = switches.index(chunk) + 1
        return replace(action, prompt=str(number), prepared=self._context(seed, number))

    def rows(self, action, view, count):
        ((seed, chunk),) = action.keys or {(1, 0)}
        return self.given_rows.roll(5 * seed, 0)[max(0, 12 * chunk - 3) :][:count]

    def _context(self, seed, number):
        if "input.clip" in self.tensors:
            return self.tensors["input.clip"].roll(seed, 1)
        return self.tensors["input.prompts"][(number + seed) % 3]

    def _noise(self, seed, frame):
        return self.tensors["input.noise"][frame // CHUNK % self.chunks].roll(seed, -1)
