"""The transformer under its published tensor names, cut at each attention into segments.

Shapes: N frames of any sessions, T tokens a frame, width D, H heads of size d. `time` is [7, D]:
what a noise level adds to a block's six modulations, and then to the head's.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.wan.actions import ActionModule, Steering
from worldserve.families.wan.config import CHANNELS, PATCH, NetworkConfig
from worldserve.families.wan.rope import Rope, rotate
from worldserve.runtime.device import Runtime
from worldserve.runtime.linear import serving_linear
from worldserve.runtime.pool import Shelves, shelve

EPS = 1e-6


class Memory(NamedTuple):
    """One block's part of the pools."""

    past: Shelves
    context: Shelves
    keyboard: Shelves | None
    mouse: Shelves | None


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(x, x.shape[-1:], eps=EPS), 1 + scale)


def _mlp(inputs: int, hidden: int, outputs: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), activation, nn.Linear(hidden, outputs))


class Attention(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.heads, width = config.heads, config.width
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.norm_q, self.norm_k = nn.RMSNorm(width, EPS), nn.RMSNorm(width, EPS)

    def queries(self, x: Tensor) -> Tensor:
        return torch.unflatten(self.norm_q(self.q(x)), -1, (self.heads, -1))

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        k, v = self.norm_k(self.k(x)), self.v(x)
        return k.unflatten(-1, (self.heads, -1)), v.unflatten(-1, (self.heads, -1))


class Block(nn.Module):
    def __init__(self, config: NetworkConfig, number: int) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.zeros(1, 6, config.width))
        self.self_attn, self.cross_attn = Attention(config), Attention(config)
        self.norm3 = nn.LayerNorm(config.width, EPS)
        self.ffn = _mlp(config.width, config.ffn, config.width, nn.GELU("tanh"))
        if config.actions and number < config.actions.blocks:
            self.action_model = ActionModule(config.width, config.actions)

    def ask_past(
        self, x: Tensor, time: Tensor, past: Shelves, slots: Tensor, places: Tensor, rotation: Rope
    ) -> Tensor:
        """Shelve these frames' k and v, and return their queries [N, T, H, d]."""
        shift, scale = self.modulation[0, :2] + time[:2]
        modulated = _modulate(x, shift, scale).to(x.dtype)
        k, v = self.self_attn.keys_and_values(modulated)
        shelve(past[0], slots, places, rotate(k, rotation))
        shelve(past[1], slots, places, v)
        return rotate(self.self_attn.queries(modulated), rotation)

    def ask_context(self, x: Tensor, time: Tensor, attended: Tensor) -> tuple[Tensor, Tensor]:
        gate = self.modulation[0, 2] + time[2]
        x = torch.addcmul(x, gate, self.self_attn.o(attended)).to(x.dtype)
        return x, self.cross_attn.queries(self.norm3(x))

    def finish(
        self,
        x: Tensor,
        time: Tensor,
        attended: Tensor,
        memory: Memory,
        slots: Tensor,
        steering: Steering | None,
    ) -> Tensor:
        x = x + self.cross_attn.o(attended)
        if memory.keyboard is not None:
            x = self.action_model(x, slots, steering, memory.keyboard, memory.mouse)
        shift, scale, gate = self.modulation[0, 3:] + time[3:6]
        return torch.addcmul(x, gate, self.ffn(_modulate(x, shift, scale))).to(x.dtype)


class Head(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.zeros(1, 2, width))
        self.head = nn.Linear(width, PATCH**2 * CHANNELS)


class Network(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config, width, given = config, config.width, config.context_width
        patch = (1, PATCH, PATCH)
        self.patch_embedding = nn.Conv3d(config.input_channels, width, patch, patch)
        self.time_embedding = _mlp(config.time_features, width, width, nn.SiLU())
        self.time_projection = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))
        if config.context == "text":
            self.text_embedding = _mlp(given, width, width, nn.GELU("tanh"))
        else:
            layers = nn.LayerNorm(given), *_mlp(given, given, width, nn.GELU()), nn.LayerNorm(width)
            self.img_emb = nn.ModuleDict({"proj": nn.Sequential(*layers)})
        self.block_list = [Block(config, number) for number in range(config.depth)]
        self.blocks = nn.ModuleList(self.block_list)
        self.head = Head(width)

    def time(self, level: float) -> Tensor:
        half = self.config.time_features // 2
        angles = 1000 * level * 10_000.0 ** (-torch.arange(half, dtype=torch.float64) / half)
        features = torch.cat([angles.cos(), angles.sin()]).to(self.head.modulation)
        embedded = self.time_embedding(features)
        return torch.cat([self.time_projection(embedded).view(6, -1), embedded[None]])

    def embed_context(self, encoded: Tensor) -> Tensor:
        """An encoder's output to all the tokens that cross-attention reads; text is padded."""
        embed = self.text_embedding if self.config.context == "text" else self.img_emb["proj"]
        padded = functional.pad(encoded, (0, 0, 0, self.config.context_tokens - len(encoded)))
        return embed(padded.to(self.patch_embedding.weight.dtype))  # type: ignore[no-any-return]

    def enter(self, latents: Tensor) -> Tensor:
        """[N, C, h, w] to [N, T, D]."""
        weight = self.patch_embedding.weight
        patches = functional.pixel_unshuffle(latents, PATCH).flatten(2).mT.to(weight.dtype)
        return functional.linear(patches, weight.flatten(1), self.patch_embedding.bias).contiguous()

    def leave(self, x: Tensor, time: Tensor, grid: tuple[int, int]) -> Tensor:
        """[N, T, D] to the flow [N, C, h, w], in fp32."""
        shift, scale = self.head.modulation[0] + time[6]
        patches: Tensor = self.head.head(_modulate(x, shift, scale)).float()
        split = patches.view(-1, *grid, PATCH, PATCH, CHANNELS).permute(0, 5, 1, 3, 2, 4)
        return split.reshape(-1, CHANNELS, PATCH * grid[0], PATCH * grid[1])

    def convert(self, runtime: Runtime) -> None:
        """Go from fp32 to the runtime's precision and linears, in place. `time` stays in fp32."""
        for block in self.block_list:
            for name, parent in list(block.named_modules()):
                children = dict(parent.named_children())
                for key, child in children.items():
                    if not isinstance(child, nn.Linear):
                        continue
                    after = str(int(key) + 1) if key.isdigit() else ""
                    fused = isinstance(children.get(after), nn.GELU)
                    large = not name.startswith("action_model")
                    swap = serving_linear(
                        child, runtime, "tanh" if fused else None, may_use_fp8=large
                    )
                    parent.add_module(key, swap)
                    if fused:
                        parent.add_module(after, nn.Identity())
        self.head.add_module("head", serving_linear(self.head.head, runtime, may_use_fp8=False))
        for name, parameter in self.named_parameters():
            if not (name.startswith("time_") or name.endswith("modulation")):
                parameter.data = parameter.data.to(runtime.dtype)
