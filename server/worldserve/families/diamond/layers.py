"""The layers that DIAMOND's networks share. Attribute names are those of the published tensors."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldserve.families.diamond.config import GROUP_SIZE, HEAD_SIZE
from worldserve.families.diamond.winograd import WinogradConv


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def projection(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)


def norm_groups(channels: int) -> int:
    return max(1, channels // GROUP_SIZE)


class GroupNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(norm_groups(channels), channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm.forward(x)


class AdaptiveNorm(nn.Module):
    def __init__(self, channels: int, cond_channels: int) -> None:
        super().__init__()
        self.linear: nn.Module = nn.Linear(cond_channels, 2 * channels)

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        modulation: Tensor = self.linear(cond)
        scale, shift = modulation[:, :, None, None].chunk(2, dim=1)
        return F.group_norm(x, norm_groups(x.shape[1])) * (1 + scale) + shift


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = GroupNorm(channels)
        self.qkv_proj = nn.Conv2d(channels, 3 * channels, 1)
        self.out_proj = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)  # the residual too is the normalised input
        batch, channels, height, width = x.shape
        qkv = self.qkv_proj(x).permute(0, 2, 3, 1).contiguous()
        q, k, v = qkv.view(batch, height * width, 3, -1, HEAD_SIZE).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v)
        joined = heads.transpose(1, 2).reshape(batch, height, width, channels)
        return x + self.out_proj(joined.permute(0, 3, 1, 2))  # type: ignore[no-any-return]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, cond_channels: int, attends: bool) -> None:
        super().__init__()
        self.proj = projection(inputs, outputs)
        self.norm1, self.conv1 = AdaptiveNorm(inputs, cond_channels), conv3x3(inputs, outputs)
        self.norm2, self.conv2 = AdaptiveNorm(outputs, cond_channels), conv3x3(outputs, outputs)
        self.attn = Attention(outputs) if attends else nn.Identity()

    def forward(self, x: Tensor, cond: Tensor, skip: Tensor | None = None) -> Tensor:
        if skip is not None:
            x = torch.cat([x, skip], dim=1)
        y = _activate_and_convolve(self.conv1, self.norm1(x, cond))
        y = _activate_and_convolve(self.conv2, self.norm2(y, cond), self.proj(x))
        return self.attn(y)  # type: ignore[no-any-return]


def _activate_and_convolve(conv: nn.Module, x: Tensor, residual: Tensor | None = None) -> Tensor:
    if isinstance(conv, WinogradConv):
        return conv.forward(x, True, residual)
    y: Tensor = conv(F.silu(x))
    return y if residual is None else y + residual


class Blocks(nn.Module):
    def __init__(
        self, widths: Iterable[tuple[int, int]], cond_channels: int, attends: bool
    ) -> None:
        super().__init__()
        self.resblocks = nn.ModuleList(Block(*pair, cond_channels, attends) for pair in widths)

    def forward(self, x: Tensor, cond: Tensor, skips: Sequence[Tensor] = ()) -> list[Tensor]:
        """The input, and then every block's output."""
        outputs = [x]
        for number, block in enumerate(self.resblocks):
            outputs.append(block(outputs[-1], cond, skips[number] if skips else None))
        return outputs


class Downsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels, channels, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)  # type: ignore[no-any-return]


class Upsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=2.0))  # type: ignore[no-any-return]


class Conditioned(nn.Module):
    """A network with adaptive norms. They are given `modulate` of its conditioning vector."""

    def __init__(self) -> None:
        super().__init__()
        self.modulate: nn.Module = nn.Identity()  # until `fusing` puts all their products here
