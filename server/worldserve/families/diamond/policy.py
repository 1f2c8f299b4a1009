"""The agent in a published Atari file. It only plays the emulator at import, for start frames."""

from collections.abc import Sequence

from torch import Tensor, nn

from worldserve.families.diamond.layers import GroupNorm, conv3x3, projection
from worldserve.families.diamond.pixels import to_values


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.f = nn.Sequential(GroupNorm(inputs), nn.SiLU(), conv3x3(inputs, outputs))
        self.skip_projection = projection(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip_projection(x) + self.f(x)  # type: ignore[no-any-return]


class Policy(nn.Module):
    def __init__(
        self,
        height: int,
        width: int,
        actions: int,
        channels: Sequence[int] = (32, 32, 64, 64),
        lstm_dim: int = 512,
    ) -> None:
        super().__init__()
        layers = [conv3x3(3, channels[0])]
        for inputs, outputs in zip((channels[0], *channels), channels, strict=False):
            layers += [_Block(inputs, outputs), nn.MaxPool2d(2)]
            height, width = height // 2, width // 2
        self.encoder = nn.ModuleDict({"encoder": nn.Sequential(*layers)})
        self.lstm = nn.LSTMCell(channels[-1] * height * width, lstm_dim)
        self.critic_linear = nn.Linear(lstm_dim, 1)  # unused, but in the file
        self.actor_linear = nn.Linear(lstm_dim, actions)

    def forward(
        self, frame: Tensor, memory: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The actions' logits for one frame, uint8 [3, H, W], and the LSTM's new memory."""
        h, c = self.lstm(self.encoder["encoder"](to_values(frame[None])).flatten(1), memory)
        return self.actor_linear(h)[0], (h, c)
