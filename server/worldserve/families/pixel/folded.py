"""The network as it is served: conditioning folded into tables, and linears swapped."""

import copy
import math
from collections.abc import Callable

import torch
from torch import nn

from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.network import Block, Network, draw_levels
from worldserve.runtime.device import Runtime
from worldserve.runtime.linear import Gelu, serving_linear


class FoldedNetwork:
    """Tables have a row for each action and face; their first axis is the passes, then the push."""

    @torch.no_grad()
    def __init__(
        self,
        source: Network,
        config: PixelConfig,
        runtime: Runtime,
        serving_linear: Callable[..., nn.Module] = serving_linear,
    ) -> None:
        sizes, device = config.network, runtime.device
        self._faces = sizes.die_faces + 1
        levels = torch.tensor([*draw_levels(config.passes), config.context_noise])
        rows = torch.arange(sizes.actions * self._faces).expand(len(levels), -1)
        faces = rows % self._faces
        faces[-1] = 0  # a push draws no die
        condition = source.condition(rows // self._faces, levels[:, None].expand_as(rows), faces)

        def table(layer: nn.Module) -> list[torch.Tensor]:
            return [level.to(device, copy=True) for level in layer(condition)]

        self.levels = [level.to(device, copy=True) for level in levels]
        self.block_tables = [table(block.ada) for block in source.blocks.all()]
        self.out_table = table(source.ada_out)
        self.score_bounds = [_score_bound(block) for block in source.blocks.all()]

        # Seeding deepcopy's memo puts the new layers in place, and copies none of the old weights.
        swaps: dict[int, nn.Module] = {
            id(layer): serving_linear(layer, runtime, may_use_fp8=False)
            for layer in (source.embed, source.out, *([source.gate] if sizes.gated else []))
        }
        unused = [source.act, source.time, source.ada_out]
        gelu: Gelu = "tanh" if sizes.gelu == "tanh" else "none"
        for block in source.blocks.all():
            widen, activation, narrow = block.mlp
            swaps[id(widen)] = serving_linear(widen, runtime, gelu)
            for layer in (block.qkv, block.proj, narrow):
                swaps[id(layer)] = serving_linear(layer, runtime)
            unused += [block.ada, activation]
        swaps |= {id(layer): nn.Identity() for layer in unused}
        self.network = copy.deepcopy(source, swaps).to(device)

    def row(self, action: int, face: int) -> int:
        return action * self._faces + face


def _score_bound(block: Block) -> float:
    """Normalised heads have length sqrt(d) before their gains, and RoPE keeps lengths."""
    query_gain, key_gain = (norm.weight.abs().max().item() for norm in (block.qn, block.kn))
    return math.sqrt(len(block.qn.weight)) * query_gain * key_gain
