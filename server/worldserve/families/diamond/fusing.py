"""Rewrites the published networks in place, into faster ones that give the same results."""

import torch
from torch import Tensor, nn

from worldserve.families.diamond.layers import AdaptiveNorm, Conditioned, norm_groups
from worldserve.families.diamond.winograd import WinogradConv

FEWEST_WINOGRAD_CHANNELS = 32  # with fewer on either side, the transforms outweigh the products


def join_modulations(networks: nn.Module) -> None:
    """One product for all of a network's adaptive norms, in all passes of a frame."""
    for network in [each for each in networks.modules() if isinstance(each, Conditioned)]:
        weights, biases, first = [], [], 0
        for norm in [each for each in network.modules() if isinstance(each, AdaptiveNorm)]:
            linear = norm.linear
            assert isinstance(linear, nn.Linear)
            weights.append(linear.weight)
            biases.append(linear.bias)
            norm.linear = _Columns(first, first := first + linear.out_features)
        network.modulate = joined = nn.Linear(weights[0].shape[1], first, device="meta")
        joined.weight, joined.bias = (
            nn.Parameter(torch.cat(list(parts)), requires_grad=False) for parts in (weights, biases)
        )


def arrange_weights(networks: nn.Module, dtype: torch.dtype) -> None:
    """Channels last, as convolution kernels want, and cast once, not by autocast at each step."""
    for layer in networks.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.to(memory_format=torch.channels_last)
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.to(dtype)


def tune_for_cpu(module: nn.Module, winograd: bool) -> None:
    for name, layer in list(module.named_children()):
        tune_for_cpu(layer, winograd)
        if isinstance(layer, AdaptiveNorm):
            setattr(module, name, _OnePassNorm(layer))
        elif winograd and isinstance(layer, nn.Conv2d) and _suits_winograd(layer):
            setattr(module, name, WinogradConv(layer))


def _suits_winograd(layer: nn.Conv2d) -> bool:
    is_wide = min(layer.in_channels, layer.out_channels) >= FEWEST_WINOGRAD_CHANNELS
    return is_wide and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1))


class _OnePassNorm(nn.Module):
    """A group norm applies a scale and a shift for nothing, but only one set for all its images."""

    def __init__(self, norm: AdaptiveNorm) -> None:
        super().__init__()
        self.linear = norm.linear

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        modulation = self.linear.forward(cond).to(x.dtype)
        if len(x) == 1:
            return _normalise(x, modulation[0])
        return torch.cat(list(map(_normalise, x.split(1), modulation.expand(len(x), -1))))


def _normalise(image: Tensor, modulation: Tensor) -> Tensor:
    scale, shift = modulation.chunk(2)
    return torch.group_norm(image, norm_groups(image.shape[1]), 1 + scale, shift)


class _Columns(nn.Module):
    def __init__(self, first: int, end: int) -> None:
        super().__init__()
        self.first, self.end = first, end

    def forward(self, joined: Tensor) -> Tensor:
        return joined[:, self.first : self.end]
