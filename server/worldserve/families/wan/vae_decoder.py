"""The Wan VAE's decoder as a stream, on the library's layers. Shapes are [1, T, H, W, C].

The library keeps channels first, which cuDNN transposes around each convolution. It also copies
each input twice more, to pad it and to normalise it in fp32, and cannot be compiled whole.
The leading axis stays because Inductor takes any four axes for [N, C, H, W], and reorders them.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.wan.decoding import State
from worldserve.families.wan.vae import Vae

LOOK_BACK = 2  # frames, of each causal convolution
EPS = 1e-24  # the library divides by a length of at least 1e-12


class _Past:
    """Hands each causal convolution its last inputs, in the order in which they ask."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.kept: list[Tensor] = []

    def convolve(self, layer: Any, x: Tensor) -> Tensor:
        past = self.state[len(self.kept)] if self.state else x.new_zeros(1, LOOK_BACK, *x.shape[2:])
        joined = torch.cat([past, x], dim=1)
        # A view would keep all of `joined`, and its strides would have each length compiled anew.
        self.kept.append(joined[:, -LOOK_BACK:].clone(memory_format=torch.contiguous_format))
        padding = 0, layer.kernel_size[1] // 2, layer.kernel_size[2] // 2
        video = joined.movedim(-1, 1)
        return functional.conv3d(video, layer.weight, layer.bias, padding=padding).movedim(1, -1)


class VaeDecoder(nn.Module):
    reach = 3  # frames that are decoded to begin a stream midway; earlier ones matter a little

    def __init__(self, vae: Vae) -> None:
        super().__init__()
        self.mean, self.std = vae.mean, vae.std
        self.entry: Any = vae.model.post_quant_conv
        self.layers: Any = deepcopy(vae.model.decoder)
        for layer in self.layers.modules():
            if isinstance(layer, nn.Conv2d | nn.Conv3d):
                layer.weight.data = layer.weight.data.movedim(1, -1).contiguous().movedim(-1, 1)

    def forward(self, latents: Tensor, state: State) -> tuple[Tensor, State]:
        """As `TinyDecoder`."""
        layers, past = self.layers, _Past(state)
        raw = (latents * self.std + self.mean)[None].movedim(2, -1).to(self.entry.weight.dtype)
        x = past.convolve(layers.conv_in, _pointwise(self.entry, raw))
        middle = layers.mid_block
        x = _attend(middle.attentions[0], _residual(middle.resnets[0], x, past))
        x = _residual(middle.resnets[1], x, past)
        for stage in layers.up_blocks:
            for block in stage.resnets:
                x = _residual(block, x, past)
            if stage.upsamplers is not None:
                x = _upsample(stage.upsamplers[0], x, past)
        x = past.convolve(layers.conv_out, functional.silu(_norm(layers.norm_out, x)))
        return (x[0].float().clamp(-1, 1).movedim(-1, 1) + 1) / 2, tuple(past.kept)


def _norm(layer: Any, x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], layer.gamma.flatten(), EPS)


def _pointwise(layer: Any, x: Tensor) -> Tensor:
    return functional.linear(x, layer.weight.flatten(1), layer.bias)


def _residual(block: Any, x: Tensor, past: _Past) -> Tensor:
    y = past.convolve(block.conv1, functional.silu(_norm(block.norm1, x)))
    y = past.convolve(block.conv2, functional.silu(_norm(block.norm2, y)))
    return y + (x if block.in_dim == block.out_dim else _pointwise(block.conv_shortcut, x))


def _attend(block: Any, x: Tensor) -> Tensor:
    """One head, within each frame."""
    projected = _pointwise(block.to_qkv, _norm(block.norm, x))
    q, k, v = projected.flatten(2, 3).transpose(0, 1).chunk(3, dim=-1)
    attended = functional.scaled_dot_product_attention(q, k, v)
    return x + _pointwise(block.proj, attended.reshape(x.shape))


def _upsample(layer: Any, x: Tensor, past: _Past) -> Tensor:
    if layer.mode == "upsample3d":
        # A clip's first frame is not doubled, and later frames see zeros in its place.
        seen = x if past.state else torch.cat([torch.zeros_like(x[:, :1]), x[:, 1:]], dim=1)
        pairs = past.convolve(layer.time_conv, seen)
        doubled = pairs.unflatten(-1, (2, -1)).movedim(4, 2).flatten(1, 2)
        x = doubled if past.state else torch.cat([x[:, :1], doubled[:, 2:]], dim=1)
    _, frames, height, width, channels = x.shape
    larger = x[0, :, :, None, :, None].expand(frames, height, 2, width, 2, channels)
    images = larger.reshape(frames, 2 * height, 2 * width, channels).movedim(-1, 1)
    convolved: Tensor = layer.resample[1](images)
    return convolved[None].movedim(2, -1)
