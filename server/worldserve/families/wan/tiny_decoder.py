"""The tiny decoder (TAEHV's `taew2_1`), under its published layer numbers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.wan.config import CHANNELS, TIME_STRIDE
from worldserve.families.wan.decoding import State

_STAGES = ((3, 1), (9, 2), (15, 2))  # the first layer's number, and the growth in time


def _conv(inputs: int, outputs: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)


class _Wrapped(nn.Module):
    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)  # type: ignore[no-any-return]


class TinyDecoder(nn.Module):
    reach = 9  # frames; earlier ones have no effect on a frame's pixels

    def __init__(self, widths: tuple[int, int, int, int]) -> None:
        super().__init__()
        layers: dict[int, nn.Module] = {1: _conv(CHANNELS, widths[0]), 22: _conv(widths[-1], 3)}
        for (first, growth), width, narrower in zip(_STAGES, widths, widths[1:], strict=False):
            for number in range(first, first + 3):
                convs = _conv(2 * width, width), _conv(width, width), _conv(width, width)
                relu = nn.ReLU(inplace=True)
                layers[number] = _Wrapped(nn.Sequential(convs[0], relu, convs[1], relu, convs[2]))
            layers[first + 4] = _Wrapped(nn.Conv2d(width, growth * width, 1, bias=False))
            layers[first + 5] = _conv(width, narrower, bias=False)
        self.decoder = nn.ModuleDict({str(number): layer for number, layer in layers.items()})

    def forward(self, latents: Tensor, state: State) -> tuple[Tensor, State]:
        """A stream's next frames [F, 16, h, w] to its next pixel frames [n, 3, H, W] in [0, 1]."""
        layers = self.decoder
        kept: list[Tensor] = []
        x = (3 * torch.tanh(latents / 3)).to(layers["1"].get_parameter("weight").dtype)
        x = layers["1"](_channels_last(x)).relu_()
        for first, growth in _STAGES:
            for number in range(first, first + 3):
                last = state[len(kept)] if state else torch.zeros_like(x[:1])
                kept.append(x[-1:].clone())
                both = torch.cat([x, _channels_last(torch.cat([last, x[:-1]]))], dim=1)
                x = layers[str(number)](both).add_(x).relu_()
            # A 1 x 1 convolution commutes with upsampling, and costs a quarter before it.
            x = layers[str(first + 4)](x).unflatten(1, (growth, -1)).flatten(0, 1)
            x = layers[str(first + 5)](functional.interpolate(_channels_last(x), scale_factor=2.0))
        pixels = layers["22"](x.relu_()).clamp(0, 1)
        return pixels[0 if state else TIME_STRIDE - 1 :], tuple(kept)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
