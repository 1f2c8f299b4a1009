"""The published sizes, and tiny ones for tests."""

from worldserve.families.diamond.config import (
    CSGO,
    DenoiserConfig,
    DiamondConfig,
    RewardConfig,
    SamplerConfig,
    UpsamplerConfig,
)
from worldserve.model.settings import changed

ATARI = DiamondConfig(
    name="diamond-atari",
    game="Breakout",
    height=64,
    width=64,
    denoiser=DenoiserConfig(
        channels=(64, 64, 64, 64),
        depths=(2, 2, 2, 2),
        attn_depths=(False, False, False, False),
        cond_channels=256,
        sigma_offset_noise=0.3,
    ),
    sampler=SamplerConfig(num_steps_denoising=3),
    rew_end_model=RewardConfig(
        channels=(32, 32, 32, 32),
        depths=(2, 2, 2, 2),
        attn_depths=(False, False, False, False),
        cond_channels=128,
    ),
)
COUNTER_STRIKE = DiamondConfig(
    name="diamond-csgo",
    game=CSGO,
    height=30,
    width=56,
    denoiser=DenoiserConfig(
        channels=(128, 256, 512, 1024),
        depths=(2, 2, 2, 2),
        attn_depths=(False, False, True, True),
        cond_channels=2048,
        sigma_offset_noise=0.1,
    ),
    sampler=SamplerConfig(s_cond=0.005),
    upsampler=UpsamplerConfig(
        channels=(64, 64, 128, 256),
        depths=(2, 2, 2, 2),
        attn_depths=(False, False, False, True),
        cond_channels=2048,
        sigma_offset_noise=0.1,
    ),
    upsampler_sampler=SamplerConfig(sigma_min=1, s_churn=10, s_noise=0.9),
)


def _tiny(config: DiamondConfig, second_network: str, *changes: str) -> DiamondConfig:
    sizes = ("channels=[8,16]", "depths=[1,1]", "attn_depths=[0,0]", "cond_channels=16")
    shrunk = [f"{network}.{size}" for network in ("denoiser", second_network) for size in sizes]
    return changed(config, [f"name={config.name}-tiny", *shrunk, *changes])


PRESETS = {
    config.name: config
    for config in (
        ATARI,
        COUNTER_STRIKE,
        _tiny(ATARI, "rew_end_model", "height=16", "width=16", "lstm_dim=16"),
        _tiny(COUNTER_STRIKE, "upsampler", "height=7", "width=10", "upsampling_factor=2"),
    )
}
