"""The fastest outside baseline on a CPU: the network as ONNX Runtime's own guide would serve it.

It is exported by torch.onnx, and run in fp32 and after dynamic quantization. In its favour,
conditioning is tabulated, the push stops early, and it is spared RoPE, the write to the cache
and the conversion to bytes. So it is for timing only.
"""

import logging
import tempfile
import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import worldserve.runtime.onnx  # noqa: F401  # switches telemetry off
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.folded import FoldedNetwork
from worldserve.families.pixel.network import denoise
from worldserve.runtime.device import Runtime


class _Frame(nn.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.config = config = checkpoint.config
        cpu = Runtime(torch.device("cpu"))
        self.folded = FoldedNetwork(checkpoint.cached_network, config, cpu, _as_it_is)
        self.network = self.folded.network

    def forward(self, noise: Tensor, condition: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
        def slope_at(noisy: Tensor, index: int) -> Tensor:
            x, _ = self._blocks(noisy, index, condition, cache)
            table = self.folded.out_table[index][condition]
            return self.network.leave(x, table, noisy, self.folded.levels[index])

        frames = denoise(noise, self.config.passes, slope_at)
        return frames, *self._blocks(frames, -1, condition, cache)[1]

    def _blocks(
        self, noisy: Tensor, index: int, condition: Tensor, cache: tuple[Tensor, ...]
    ) -> tuple[Tensor, list[Tensor]]:
        x, new = self.network.enter(noisy, self.folded.levels[index]), list[Tensor]()
        for block, tables in zip(self.network.blocks.all(), self.folded.block_tables, strict=True):
            modulation = tables[index][condition]
            heads = block.project(x, modulation).reshape(*x.shape[:2], 3, block.heads, -1)
            q, k, v = heads.permute(2, 0, 3, 1, 4).unbind(0)
            # The exporter has no translation for torch's own RMS norm.
            q, k = (part * (part * part).mean(-1, True).add(1e-6).rsqrt() for part in (q, k))
            keys, values = cache[len(new) : len(new) + 2]
            new += [k, v]
            scores = (q @ torch.cat([keys, k], 2).transpose(2, 3)).softmax(-1)
            attended = (scores @ torch.cat([values, v], 2)).transpose(1, 2)
            x = block.after_attention(x, attended, modulation)
        return x, new


def _as_it_is(source: nn.Module, runtime: Runtime, gelu: str | None = None, **_: bool) -> nn.Module:
    return nn.Sequential(source, nn.GELU(gelu)) if gelu else source


def stock_steps(checkpoint: Checkpoint, batch: int) -> dict[str, Callable[[], object]]:
    """A step of `batch` worlds with full shelves, at each precision."""
    import onnxruntime
    from onnxruntime.quantization import QuantType, quantize_dynamic

    sizes = checkpoint.config.network
    past = (batch, sizes.heads, sizes.memory * sizes.tokens, sizes.head_size)
    inputs = (
        torch.randn(batch, sizes.tokens, sizes.patch_values),
        torch.zeros(1, dtype=torch.int64),
        *torch.randn(2 * sizes.depth, *past),
    )
    feeds = {f"input_{number}": tensor.numpy() for number, tensor in enumerate(inputs)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        fp32, int8 = f"{folder}/fp32.onnx", f"{folder}/int8.onnx"
        frame = _Frame(checkpoint)
        torch.onnx.export(frame, inputs, fp32, input_names=[*feeds], opset_version=20, dynamo=False)
        logging.disable(logging.WARNING)  # its advice on models with dynamic shapes
        quantize_dynamic(
            fp32, int8, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True
        )
        logging.disable(logging.NOTSET)
        return {
            f"onnxruntime_{name}": partial(
                onnxruntime.InferenceSession(path, options).run, None, feeds
            )
            for name, path in (("fp32", fp32), ("int8", int8))
        }
