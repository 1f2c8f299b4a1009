"""Linear layers for serving, each in the form that its hardware runs fastest."""

from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.runtime.device import Runtime
from worldserve.runtime.pool import FP8_MAX

Gelu: TypeAlias = Literal["none", "tanh"] | None  # torch's name for the approximation, or no GELU


class ServingLinear(nn.Module):
    """Casts its input, multiplies, and applies the GELU that follows it, if any."""

    def __init__(self, source: nn.Module, runtime: Runtime, gelu: Gelu) -> None:
        super().__init__()
        self.dtype, self.gelu = runtime.dtype, gelu
        stored = {
            n: p.detach().to(runtime.device, self.dtype) for n, p in source.named_parameters()
        }
        self.weight = stored["weight"]
        self.bias = stored.get("bias", self.weight.new_zeros(len(self.weight)))

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(x.flatten(0, -2)).view(*x.shape[:-1], -1)

    def multiply(self, rows: Tensor) -> Tensor:
        if self.gelu and rows.is_cuda and self.dtype != torch.float32:
            # cuBLAS fuses the tanh form only, which is nearer the exact one than 16 bits can tell.
            return torch._addmm_activation(
                self.bias, rows.to(self.dtype), self.weight.T, use_gelu=True
            )
        return self.activate(functional.linear(rows.to(self.dtype), self.weight, self.bias))

    def activate(self, rows: Tensor) -> Tensor:
        return functional.gelu(rows, approximate=self.gelu) if self.gelu else rows


class PackedLinear(ServingLinear):
    """Weights laid out once for oneDNN, where `linear` would do so on every call."""

    def __init__(self, source: nn.Module, runtime: Runtime, gelu: Gelu) -> None:
        super().__init__(source, runtime, gelu)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 256)

    def multiply(self, rows: Tensor) -> Tensor:
        product = torch.ops.worldserve.packed_linear if torch.compiler.is_compiling() else _packed
        return product(rows.to(self.dtype), self.weight, self.bias, self.gelu)


def _packed(rows: Tensor, weight: Tensor, bias: Tensor, gelu: Gelu) -> Tensor:
    after = ("gelu" if gelu else "none", (), gelu or "")
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, *after)
    return product


# Inductor takes packed weights only as constants, which all blocks could not share one program
# with. Under a name of our own, it calls the product as it is.
_OP = "worldserve::packed_linear"
torch.library.define(_OP, "(Tensor rows, Tensor weight, Tensor bias, str? gelu) -> Tensor")
torch.library.impl(_OP, "default", _packed)
torch.library.register_fake(
    _OP, lambda rows, _, bias, gelu: rows.new_empty(rows.shape[0], len(bias))
)


class Fp8Rows(NamedTuple):
    values: Tensor  # [rows, n]
    scales: Tensor  # [rows, 1]
    leading: tuple[int, ...]  # the axes that were flattened into rows


class Fp8Linear(ServingLinear):
    """8-bit operands, with one scale for each input row and each output channel.

    With a GELU it returns `Fp8Rows`, for the `Fp8Linear` that must follow it.
    """

    def __init__(self, source: nn.Module, runtime: Runtime, gelu: Gelu) -> None:
        super().__init__(source, runtime, gelu)
        self.weight, self.scales, _ = _to_fp8(self.weight, self.weight)

    def forward(self, x: Tensor | Fp8Rows) -> Tensor | Fp8Rows:  # type: ignore[override]
        values, scales, leading = x if isinstance(x, Fp8Rows) else _to_fp8(x, x)
        takes_bias = self.dtype == torch.bfloat16  # otherwise adding it may be a pass of its own
        product = torch._scaled_mm(
            values,
            self.weight.T,
            scales,
            self.scales.T,
            self.bias if takes_bias else None,
            out_dtype=self.dtype,
            use_fast_accum=True,
        ).view(*leading, -1)
        if not takes_bias:
            product = product + self.bias
        # A GELU is no larger than its input. Scaled by that, it need not be stored to be measured.
        return _to_fp8(self.activate(product), product) if self.gelu else product


def _to_fp8(x: Tensor, bounds: Tensor) -> Fp8Rows:
    rows, bounds = x.flatten(0, -2), bounds.flatten(0, -2)
    scales = bounds.abs().amax(dim=-1, keepdim=True).float().clamp(min=1e-12) / FP8_MAX
    values = (rows / scales).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    return Fp8Rows(values, scales, x.shape[:-1])


def serving_linear(
    source: nn.Module, runtime: Runtime, gelu: Gelu = None, *, may_use_fp8: bool = True
) -> nn.Module:
    if runtime.fp8_linears and may_use_fp8:
        return Fp8Linear(source, runtime, gelu)
    if not runtime.on_gpu and _onednn_takes(runtime.dtype):
        return PackedLinear(source, runtime, gelu)
    return ServingLinear(source, runtime, gelu)


def _onednn_takes(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or dtype == torch.float16:
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
