"""One session's work as ONNX graphs, traced from the network: a denoising pass, and a push."""

from typing import cast

import torch
from torch import Tensor, nn

from worldserve.families.pixel import segments
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.folded import FoldedNetwork
from worldserve.families.pixel.frames import mix
from worldserve.families.pixel.network import euler_step
from worldserve.runtime.device import Runtime
from worldserve.runtime.linear import Gelu, ServingLinear
from worldserve.runtime.onnx.attention import shelve_and_attend
from worldserve.runtime.onnx.graph import Graph
from worldserve.runtime.onnx.precision import largest_weight
from worldserve.runtime.onnx.program import Traced
from worldserve.runtime.onnx.tracing import Tracer

HEAD_NAMES = "q", "k", "v"


def plain_linear(
    source: nn.Module, runtime: Runtime, gelu: Gelu = None, *, may_use_fp8: bool = True
) -> nn.Module:
    return ServingLinear(source, runtime, gelu)


def shelf_names(config: PixelConfig) -> list[str]:
    return [f"{half}_{n}" for n in range(config.network.depth) for half in ("keys", "values")]


class Graphs:
    """A push's tables have a row for each condition, and a pass's have those of each pass in turn.

    `first_heads` is [condition, 3, T, H, d], if nothing else decides the first q, k and v.
    """

    @torch.no_grad()
    def __init__(self, folded: FoldedNetwork, config: PixelConfig) -> None:
        self._folded, self._network, self._config = folded, folded.network, config
        sizes = config.network
        self._blank = torch.zeros(sizes.tokens, sizes.patch_values)
        # A centred network fades pure noise to nothing, so that its only pass begins the same way
        # for every frame, unless it keeps some of the noise or adds controls.
        self._opening = self.first_heads = None
        if sizes.centred and config.passes == 1 and not (sizes.controls or sizes.noise_gain):
            self._opening = self._network.enter(self._blank, folded.levels[0])
            first = self._network.blocks.all()[0]
            projected = first.project(self._opening, folded.block_tables[0][0])
            self.first_heads = torch.stack(first.split_heads(projected), dim=1)

    @torch.no_grad()
    def denoising_pass(self, int8: bool) -> Traced:
        # The last layer's rounding would go straight into the pixels.
        graph = Graph(int8, largest_weight(), exact=[cast(ServingLinear, self._network.out).weight])
        inputs = {"noisy": self._blank, "level": self._folded.levels[0][None]}
        if self.first_heads is not None:
            inputs |= zip(HEAD_NAMES, self.first_heads[0], strict=True)
        given = self._declare(graph, slice(-1), inputs)
        out_modulation = graph.table("out_modulation", torch.cat(self._folded.out_table[:-1]))
        noisy, level = given["noisy"], given["level"]
        if self._opening is not None and self._config.network.predicts == "frame":
            noisy, level = torch.tensor(0.0), torch.tensor(1.0)  # the noise cancels
        with Tracer(graph):
            x = self._network.enter(noisy, level) if self._opening is None else self._opening
            x, shelves = self._blocks(graph, x, given)
            slope = self._network.leave(x, out_modulation, noisy, level)
            denoised = euler_step(noisy, slope, self._config.passes)
            frames = denoised.clamp(-1, 1).unsqueeze(0)
            pixels = segments.to_bytes(frames, self._config)
            outputs = {"denoised": denoised, "frames": frames, "bytes": pixels}
            if self._config.network.outputs:
                graph.int8 = False  # the readout is small, and its numbers need the precision
                outputs["readings"] = self._network.read(x)
        return graph.finish(shelves | outputs)

    @torch.no_grad()
    def push(self, int8: bool) -> Traced:
        """Its outputs are the shelves alone, so what follows the last of them is left out."""
        graph, level = Graph(int8, largest_weight()), self._config.context_noise
        given = self._declare(graph, slice(-1, None), {"frame": self._blank, "noise": self._blank})
        with Tracer(graph):
            noisy = mix(given["frame"], given["noise"], level)
            x = self._network.enter(noisy, torch.tensor(level))
            return graph.finish(self._blocks(graph, x, given)[1])

    def _declare(self, graph: Graph, levels: slice, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        sizes = self._config.network
        examples = {name: example.clone() for name, example in inputs.items()}
        examples |= {name: torch.zeros(sizes.head_size // 2) for name in ("cos", "sin")}
        examples["first_token"] = torch.zeros(1, dtype=torch.int64)
        if sizes.controls:
            examples["controls"] = torch.zeros(sizes.controls)
        given = {name: graph.input(name, example) for name, example in examples.items()}
        for number, table in enumerate(self._folded.block_tables):
            name = f"modulation_{number}"
            given[name] = graph.table(name, torch.cat(table[levels]))
        for name in shelf_names(self._config):
            shelf = torch.zeros(1, sizes.tokens, sizes.width)
            given[name] = graph.input(name, shelf, free_axis=1)
        return given

    def _blocks(
        self, graph: Graph, x: Tensor, given: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor | str]]:
        written: dict[str, Tensor | str] = {}
        x = self._network.steered(x, given.get("controls"))
        for number, block in enumerate(self._network.blocks.all()):
            modulation = given[f"modulation_{number}"]
            if number == 0 and "q" in given:
                heads = given["q"], given["k"], given["v"]
            else:
                heads = block.split_heads(block.project(x, modulation))
            keys, values = f"keys_{number}", f"values_{number}"
            attended, written[f"new_{keys}"], written[f"new_{values}"] = shelve_and_attend(
                graph,
                heads,
                (given["cos"], given["sin"]),
                (given[keys], given[values]),
                given["first_token"],
            )
            x = block.after_attention(x, attended, modulation)
        return x, written
