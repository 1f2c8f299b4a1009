"""The U-Net, and the scaling around it that makes it a denoiser."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldserve.families.diamond.config import DenoiserConfig, LevelsConfig
from worldserve.families.diamond.layers import (
    Blocks,
    Conditioned,
    Downsample,
    GroupNorm,
    Upsample,
    conv3x3,
)


def down_path(config: LevelsConfig) -> tuple[nn.ModuleList, nn.ModuleList]:
    """For each level, the layer that leads into it, and its blocks."""
    widths = config.channels
    levels = zip((widths[0], *widths), widths, config.depths, config.attn_depths, strict=False)
    return nn.ModuleList([nn.Identity(), *map(Downsample, widths[:-1])]), nn.ModuleList(
        Blocks([(above, width), *[(width, width)] * (depth - 1)], config.cond_channels, attends)
        for above, width, depth, attends in levels
    )


def middle_blocks(config: LevelsConfig) -> Blocks:
    return Blocks([(config.channels[-1],) * 2] * 2, config.cond_channels, attends=True)


class UNet(nn.Module):
    def __init__(self, config: LevelsConfig) -> None:
        super().__init__()
        widths, self.stride = config.channels, config.stride
        self.downsamples, self.d_blocks = down_path(config)
        self.mid_blocks = middle_blocks(config)
        self.upsamples = nn.ModuleList([nn.Identity(), *map(Upsample, widths[-2::-1])])
        self.u_blocks = nn.ModuleList()
        for level in reversed(range(len(widths))):
            width, above = widths[level], widths[max(level - 1, 0)]
            pairs = [*[(2 * width, width)] * config.depths[level], (width + above, above)]
            self.u_blocks.append(Blocks(pairs, config.cond_channels, config.attn_depths[level]))

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        height, width = x.shape[2:]
        if height % self.stride or width % self.stride:
            x = F.pad(x, (0, -width % self.stride, 0, -height % self.stride))
        skips: list[list[Tensor]] = []
        for downsample, blocks in zip(self.downsamples, self.d_blocks, strict=True):
            skips.append(blocks(downsample(x), cond))
            x = skips[-1][-1]
        x = self.mid_blocks.forward(x, cond)[-1]
        for upsample, blocks in zip(self.upsamples, self.u_blocks, strict=True):
            x = blocks(upsample(x), cond, skips.pop()[::-1])[-1]
        return x[:, :, :height, :width]


class FourierFeatures(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(1, channels // 2))

    def forward(self, sigma: float) -> Tensor:
        """[channels], for a level of noise. No noise at all has the features of a level of 1."""
        angles = 2 * math.pi * math.log(sigma or 1) / 4 * self.weight[0]
        return torch.cat([angles.cos(), angles.sin()])


class InnerModel(Conditioned):
    def __init__(
        self, config: DenoiserConfig, context_frames: int, actions: int, noisy_context: bool
    ) -> None:
        super().__init__()
        cond, width = config.cond_channels, config.channels[0]
        self.noise_emb = FourierFeatures(cond)
        self.noise_cond_emb = FourierFeatures(cond) if noisy_context else None
        if actions:
            self.act_emb = nn.Sequential(nn.Embedding(actions, cond // context_frames))
        self.cond_proj = nn.Sequential(nn.Linear(cond, cond), nn.SiLU(), nn.Linear(cond, cond))
        self.conv_in = conv3x3(3 * (context_frames + 1), width)
        self.unet = UNet(config)
        self.norm_out: nn.Module = GroupNorm(width)
        self.act_out: nn.Module = nn.SiLU()
        self.conv_out = conv3x3(width, 3)

    def condition(self, noise: Tensor, actions: Tensor | None) -> Tensor:
        """[N, B or 1, ...] for all N passes at once, from their noise features [N, cond].

        Actions are numbers, int64 [B, T], or sets of bits, bool [B, T, actions].
        """
        summed = noise[:, None]
        if actions is not None:
            rows = self.act_emb.get_parameter("0.weight")
            embedded = actions.to(rows.dtype) @ rows if actions.ndim == 3 else rows[actions]
            summed = summed + embedded.flatten(1)
        return self.modulate(self.cond_proj(summed))  # type: ignore[no-any-return]

    def forward(self, x: Tensor, context: Tensor, cond: Tensor) -> Tensor:
        x = self.unet(self.conv_in(torch.cat([context, x], dim=1)), cond)
        return self.conv_out(self.act_out(self.norm_out(x)))  # type: ignore[no-any-return]


class Denoiser(nn.Module):
    """The preconditioning of Karras et al. (EDM), in fp32 whatever the U-Net runs in."""

    def __init__(
        self, config: DenoiserConfig, context_frames: int, actions: int, noisy_context: bool
    ) -> None:
        super().__init__()
        self.sigma_data, self.sigma_offset = config.sigma_data, config.sigma_offset_noise
        self.inner_model = InnerModel(config, context_frames, actions, noisy_context)

    def noise_features(self, sigma: float, context_sigma: float) -> Tensor:
        inner = self.inner_model
        features: Tensor = inner.noise_emb(math.hypot(sigma, self.sigma_offset))
        return features + inner.noise_cond_emb(context_sigma) if inner.noise_cond_emb else features

    def forward(self, x: Tensor, sigma: float, context: Tensor, cond: Tensor) -> Tensor:
        """The clean frame, as guessed from x [B, 3, H, W] and its context [B, 3 T, H, W]."""
        data, noise = self.sigma_data, math.hypot(sigma, self.sigma_offset)
        total = math.hypot(noise, data)
        output: Tensor = self.inner_model(x / total, context / data, cond)
        return (data / total) ** 2 * x + noise * data / total * output.float()
