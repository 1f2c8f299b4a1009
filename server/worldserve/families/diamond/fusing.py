"""Rewrites the published networks in place, into faster ones that give the same results."""

import torch
from torch import Tensor, nn

from worldserve.families.diamond.layers import AdaptiveNorm, Conditioned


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


class _Columns(nn.Module):
    def __init__(self, first: int, end: int) -> None:
        super().__init__()
        self.first, self.end = first, end

    def forward(self, joined: Tensor) -> Tensor:
        return joined[:, self.first : self.end]
