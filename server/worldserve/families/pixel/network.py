"""The network's parts. Training, the plain streamer and the engine each add their own attention.

Shapes: T tokens a frame, P values a patch, width D, H heads of size d. Leading axes are free.
"""

from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.pixel.config import NetworkConfig

TIME_FEATURES = 256
Rope: TypeAlias = tuple[Tensor, Tensor]  # cosines and sines, [..., 1, 1, d / 2]
Attend: TypeAlias = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # block number, q, k, v
ModuleT = TypeVar("ModuleT", bound=nn.Module)


def _speeds(count: int, base: float, device: torch.device) -> Tensor:
    return torch.pow(base, -torch.arange(count, dtype=torch.float64, device=device) / count)


def rope_for(frame_numbers: Tensor, config: NetworkConfig) -> Rope:
    """RoPE's rotation. The angles are float64, so that it stays exact at any frame number."""
    speeds = _speeds(config.head_size // 2, config.rope_base, frame_numbers.device)
    angles = frame_numbers[..., None, None, None] * speeds
    return angles.cos().float(), angles.sin().float()


def rotate(heads: Tensor, rotation: Rope) -> Tensor:
    """Rotate [..., T, H, d], where channel i pairs with channel i + d / 2."""
    cos, sin = rotation
    first, second = heads.chunk(2, dim=-1)
    turned = torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
    return turned.to(heads.dtype)


def attend_briefly(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """Attention over [..., N, d], where N is small enough for all the scores to be stored."""
    if q.is_cuda or not q.requires_grad:
        return functional.scaled_dot_product_attention(q, k, v, bias)
    # In bf16, the backward pass of a CPU's fused kernel takes seven times as long as this one's.
    scores: Tensor = (q * q.shape[-1] ** -0.5) @ k.mT
    return (scores if bias is None else scores + bias).softmax(-1) @ v


def _modulate(x: Tensor, shift: Tensor, scale: Tensor, eps: float) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(x, x.shape[-1:], eps=eps), 1 + scale)


class HeadNorm(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(config.head_size))
        self.eps = config.head_norm_eps

    def forward(self, heads: Tensor) -> Tensor:
        wide = heads.to(self.weight.dtype)
        return functional.rms_norm(wide, self.weight.shape, self.weight, self.eps)


class Block(nn.Module):
    """A transformer block in two halves, before and after attention."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.width
        self.heads, self.eps = config.heads, config.norm_eps
        self.ada: nn.Module = nn.Linear(width, 6 * width)
        self.qkv: nn.Module = nn.Linear(width, 3 * width)
        self.qn, self.kn = HeadNorm(config), HeadNorm(config)
        self.proj: nn.Module = nn.Linear(width, width)
        gelu = nn.GELU("tanh" if config.gelu == "tanh" else "none")
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), gelu, nn.Linear(4 * width, width))

    def project(self, x: Tensor, modulation: Tensor) -> Tensor:
        """x [..., T, D] and `ada`'s output [..., 1, 6D] to [..., T, 3D]."""
        shift, scale, *_ = modulation.chunk(6, dim=-1)
        projected: Tensor = self.qkv(_modulate(x, shift, scale, self.eps))
        return projected

    def split_heads(self, projected: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Unrotated q, k and v, [..., T, H, d]."""
        q, k, v = projected.unflatten(-1, (3, self.heads, -1)).unbind(-3)
        return self.qn(q), self.kn(k), v

    def after_attention(self, x: Tensor, attended: Tensor, modulation: Tensor) -> Tensor:
        _, _, attention_gate, shift, scale, mlp_gate = modulation.chunk(6, dim=-1)
        x = torch.addcmul(x, attention_gate, self.proj(attended.flatten(-2)))
        return torch.addcmul(x, mlp_gate, self.mlp(_modulate(x, shift, scale, self.eps)))

    def forward(self, x: Tensor, condition: Tensor, attend: Attend, number: int) -> Tensor:
        modulation = self.ada(condition)
        attended = attend(number, *self.split_heads(self.project(x, modulation)))
        return self.after_attention(x, attended, modulation)


class Readout(nn.Module):
    """Reads the outputs from a frame's last residual stream, through a few pooling heads."""

    FEATURES, HEADS, HIDDEN = 48, 8, 128

    def __init__(self, config: NetworkConfig, tokens: int) -> None:
        super().__init__()
        # ONNX Runtime 1.32 crashes while it fuses two layer norms that share their input.
        self.norm = nn.RMSNorm(config.width, eps=config.norm_eps)
        self.look: nn.Module = nn.Linear(config.width, self.FEATURES)
        self.place = nn.Parameter(torch.randn(tokens, self.FEATURES) * 0.5)
        self.focus: nn.Module = nn.Linear(self.FEATURES, self.HEADS)
        self.think: nn.Module = nn.Linear(self.HEADS * self.FEATURES, self.HIDDEN)
        self.tell: nn.Module = nn.Linear(self.HIDDEN, config.readings)

    def forward(self, x: Tensor) -> Tensor:
        """[..., T, D] to readings [..., R], which `outputs.py` gives their meaning."""
        seen = functional.gelu(self.look(self.norm(x)) + self.place)
        pooled = self.focus(seen).softmax(-2).transpose(-1, -2) @ seen
        readings: Tensor = self.tell(functional.gelu(self.think(pooled.flatten(-2))))
        return readings


class Modules(nn.ModuleList, Generic[ModuleT]):
    """A ModuleList that tells the type checker what it holds."""

    def all(self) -> list[ModuleT]:
        return list(self)  # type: ignore[arg-type]


class Network(nn.Module):
    mean: Tensor  # [T, P]: the training data's mean frame, when `centred`
    background: Tensor  # [T, P]: its median frame, when `gated`

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.width
        self.config = config
        self.embed: nn.Module = nn.Linear(config.patch_values, width)
        self.pos_s = nn.Parameter(torch.randn(config.tokens, width) * 0.02)
        self.act = nn.Embedding(config.actions, width)
        self.time = nn.Sequential(
            nn.Linear(TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.blocks = Modules[Block](Block(config) for _ in range(config.depth))
        self.ada_out: nn.Module = nn.Linear(width, 2 * width)
        self.out: nn.Module = nn.Linear(width, config.patch_values)
        if config.die_faces:
            self.die = nn.Embedding(config.die_faces + 1, width)  # face 0: not thrown
        if config.centred:
            self.register_buffer("mean", torch.zeros(config.tokens, config.patch_values))
        if config.gated:
            self.gate: nn.Module = nn.Linear(width, config.patch**2)
            self.register_buffer("background", torch.zeros(config.tokens, config.patch_values))
        if config.controls:
            self.steer = nn.Sequential(
                nn.Linear(config.controls, width), nn.GELU(), nn.Linear(width, width)
            )
        if config.outputs:
            self.readout = Readout(config, config.tokens)

    def condition(self, actions: Tensor, levels: Tensor, faces: Tensor) -> Tensor:
        """One row [..., 1, D] for each frame's action, noise level and face of the die."""
        speeds = _speeds(TIME_FEATURES // 2, self.config.time_base, levels.device)
        angles = 1000 * levels[..., None].double() * speeds
        features = torch.cat([angles.cos(), angles.sin()], dim=-1).to(self.pos_s.dtype)
        total = self.act(actions) + self.time(features)
        if self.config.die_faces:
            total = total + self.die(faces)
        return functional.silu(total).unsqueeze(-2)

    def enter(self, noisy: Tensor, level: Tensor) -> Tensor:
        """Tokens [..., T, P] at noise level [..., 1, 1] to the residual stream [..., T, D]."""
        if self.config.centred:
            gain = (2 * (1 - level)).clamp(self.config.noise_gain, 2)
            noisy = (noisy - (1 - level) * self.mean) * gain
        return self.pos_s + self.embed(noisy.to(self.pos_s.dtype))  # type: ignore[no-any-return]

    def steered(self, x: Tensor, controls: Tensor | None) -> Tensor:
        """Controls [..., C] have too many values for a table, so they join the residual stream."""
        if controls is None or not self.config.controls:
            return x
        return x + self.steer(controls.to(self.pos_s.dtype).unsqueeze(-2))  # type: ignore[no-any-return]

    def read(self, x: Tensor) -> Tensor:
        """The last residual stream to readings [..., R], in fp32."""
        if not self.config.outputs:
            return x.new_zeros(*x.shape[:-2], 0, dtype=torch.float32)
        return self.readout(x.to(self.pos_s.dtype)).float()  # type: ignore[no-any-return]

    def leave(self, x: Tensor, modulation: Tensor, noisy: Tensor, level: Tensor) -> Tensor:
        """The residual stream and `ada_out`'s output to the slope, noise - frame, in fp32."""
        shift, scale = modulation.chunk(2, dim=-1)
        if self.config.out_order == "scale_shift":
            shift, scale = scale, shift
        x = _modulate(x, shift, scale, self.config.norm_eps)
        output: Tensor = self.out(x).float()
        if self.config.predicts == "slope":
            return output
        frame = output + self.mean if self.config.centred else output
        if self.config.gated:
            # A patch has more values than `out` has inputs, so alone it cannot leave some at rest.
            opened = self.gate(x).float().sigmoid().unsqueeze(-2)
            paint = (frame - self.background).unflatten(-1, (3, -1))
            frame = self.background + (opened * paint).flatten(-2)
        return (noisy - frame) / level

    def forward(
        self,
        noisy: Tensor,
        actions: Tensor,
        levels: Tensor,
        faces: Tensor,
        attend: Attend,
        controls: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The slope of frames [..., T, P], and their last stream. `attend` is their view."""
        condition = self.condition(actions, levels, faces)
        level = levels[..., None, None]
        x = self.steered(self.enter(noisy, level), controls)
        for number, block in enumerate(self.blocks.all()):
            x = block(x, condition, attend, number)
        return self.leave(x, self.ada_out(condition), noisy, level), x


def draw_levels(passes: int) -> list[float]:
    return [1 - index / passes for index in range(passes)]


def euler_step(noisy: Tensor, slope: Tensor, passes: int) -> Tensor:
    return noisy - slope / passes


def denoise(noise: Tensor, passes: int, slope_at: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Euler steps from noise to a frame; `slope_at` takes the pass's index in `draw_levels`."""
    for index in range(passes):
        noise = euler_step(noise, slope_at(noise, index), passes)
    return noise.clamp(-1, 1)
