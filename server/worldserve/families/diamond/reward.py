"""Atari's reward and end model: an encoder of two frames, and an LSTM."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldserve.families.diamond.config import RewardConfig
from worldserve.families.diamond.denoiser import down_path, middle_blocks
from worldserve.families.diamond.layers import Conditioned, conv3x3
from worldserve.families.diamond.pixels import to_values


class Encoder(nn.Module):
    def __init__(self, config: RewardConfig) -> None:
        super().__init__()
        self.conv_in = conv3x3(6, config.channels[0])
        self.downsamples, self.blocks = down_path(config)
        self.downsamples.append(nn.Identity())
        self.blocks.append(middle_blocks(config))

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        x = self.conv_in(x)
        for downsample, blocks in zip(self.downsamples, self.blocks, strict=True):
            x = blocks(downsample(x), cond)[-1]
        return torch.flatten(x, 1)


class RewardModel(Conditioned):
    def __init__(self, config: RewardConfig, pixels: int, actions: int) -> None:
        super().__init__()
        hidden = self.hidden = config.lstm_dim
        features = config.channels[-1] * pixels // config.stride**2
        self.encoder = Encoder(config)
        self.act_emb = nn.Embedding(actions, config.cond_channels)
        # The tensors of an nn.LSTM, which torch.compile would refuse.
        shapes = {"weight_ih": [features], "weight_hh": [hidden], "bias_ih": [], "bias_hh": []}
        self.lstm = nn.ParameterDict(
            {f"{name}_l0": torch.empty(4 * hidden, *rest) for name, rest in shapes.items()}
        )
        self.head = nn.Sequential(
            nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, 5, bias=False)
        )

    def forward(
        self, before: Tensor, action: Tensor, after: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits [B, 5] (a reward of -1, 0, 1; going on, ending), and the LSTM's new memory.

        Frames are uint8 [B, 3, H, W]. The memory is h and c, [B, 2, hidden].
        """
        frames = to_values(torch.cat([before, after], dim=1))
        features, lstm = self.encoder(frames, self.modulate(self.act_emb(action))), self.lstm
        gates = F.linear(features, lstm["weight_ih_l0"], lstm["bias_ih_l0"]).float()
        gates = gates + F.linear(memory[:, 0], lstm["weight_hh_l0"], lstm["bias_hh_l0"])
        i, f, g, o = gates.chunk(4, dim=1)
        c = f.sigmoid() * memory[:, 1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        return self.head(h).float(), torch.stack([h, c], dim=1)
