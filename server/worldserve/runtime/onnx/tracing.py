"""Turns torch code into an ONNX graph, by running it once and translating each call.

torch.onnx takes many seconds to export even a small network, and knows neither 8-bit products
nor writes in place. Shapes are fixed at those of the traced run.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from worldserve.runtime.onnx.graph import CONTRIB, Graph, element_type

# Takes the graph, the call's result and the call's arguments; names the result, or each of them.
Translation: TypeAlias = Callable[..., str | list[str]]
TRANSLATIONS: dict[str, Translation] = {}  # by the name of torch's function or method
_INT8_PRODUCT = "DynamicQuantizeMatMul"


class Tracer(TorchFunctionMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        given = tree_leaves((args, kwargs))
        if not any(map(self.graph.depends_on_input, given)) or func.__name__ == "__get__":
            return result
        if func.__name__ not in TRANSLATIONS:
            raise NotImplementedError(f"{func.__name__} has no translation to ONNX")
        if result is not args[0]:
            names = TRANSLATIONS[func.__name__](self.graph, result, *args, **kwargs)
            for tensor, name in zip(results, np.atleast_1d(names), strict=True):
                self.graph.set_name(tensor, str(name))
        return result


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def _as(graph: Graph, value: Any, dtype: torch.dtype) -> str:
    if not graph.depends_on_input(value):
        return graph.name(torch.as_tensor(value, dtype=dtype))
    if value.dtype == dtype:
        return graph.name(value)
    return graph.add("Cast", value, to=element_type(value.to(dtype)))


def _is_one(graph: Graph, value: Any) -> bool:
    return not graph.depends_on_input(value) and np.ndim(value) == 0 and bool(value == 1)


def _elementwise(operator: str, swapped: bool = False) -> Translation:
    def translate(graph: Graph, result: Tensor, *operands: Any) -> str:
        if operator in ("Mul", "Div") and _is_one(graph, operands[1]):
            return _as(graph, operands[0], result.dtype)
        dtype = torch.result_type(*(operands * 2)[:2])
        names = [_as(graph, operand, dtype) for operand in operands]
        return graph.add(operator, *(names[::-1] if swapped else names))

    return translate


_OPERATORS = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "ge": "GreaterOrEqual",
    "le": "LessOrEqual",
    "lt": "Less",
    "__and__": "And",
    "maximum": "Max",
    "clamp": "Clip",
    "isnan": "IsNaN",
    "sigmoid": "Sigmoid",
    "matmul": "MatMul",
}
TRANSLATIONS |= {name: _elementwise(operator) for name, operator in _OPERATORS.items()}
TRANSLATIONS["__rsub__"] = _elementwise("Sub", swapped=True)


@translates("view", "reshape", "flatten", "unflatten", "unsqueeze", "squeeze")
def _reshape(graph: Graph, result: Tensor, x: Tensor, *sizes: Any, **named: Any) -> str:
    return graph.reshape(x, result.shape)


@translates("permute")
def _permute(graph: Graph, result: Tensor, x: Tensor, *axes: int) -> str:
    return graph.add("Transpose", x, perm=axes)


@translates("softmax")
def _softmax(graph: Graph, result: Tensor, x: Tensor, dim: int) -> str:
    return graph.add("Softmax", x, axis=dim)


@translates("transpose")
def _transpose(graph: Graph, result: Tensor, x: Tensor, first: int, second: int) -> str:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return graph.add("Transpose", x, perm=axes)


@translates("to", "float")
def _cast(graph: Graph, result: Tensor, x: Tensor, *dtype: torch.dtype) -> str:
    return _as(graph, x, result.dtype)


@translates("chunk", "unbind")
def _split(
    graph: Graph, result: Sequence[Tensor], x: Tensor, *numbers: int, dim: int = 0
) -> list[str]:
    """`chunk` must be given its axis by name, and `unbind` by position."""
    if result[0].ndim == x.ndim:
        return graph.add_many(len(result), "Split", x, axis=dim, num_outputs=len(result))
    axis, view = numbers[0] % x.ndim, graph.made_by(x, "Reshape")
    product = view and graph.made_by(view.input[0], _INT8_PRODUCT)
    if product and len(graph.constant(product.input[2])) == x.shape[axis:].numel():
        # A product for each part needs no copy, and a part that nothing reads is never computed.
        weights, scales, biases = (
            np.split(graph.constant(product.input[index]), len(result), -1) for index in (1, 2, 4)
        )
        parts = list(map(partial(_int8_product, graph, product.input[0]), weights, scales, biases))
    else:
        parts = graph.add_many(len(result), "Split", x, axis=axis, num_outputs=len(result))
    return [graph.add("Reshape", part, result[0].shape) for part in parts]


@translates("__getitem__")
def _last_axis(graph: Graph, result: Tensor, x: Tensor, index: tuple[Any, int]) -> str:
    if index[:-1] != (...,) or not isinstance(index[-1], int):
        raise NotImplementedError("only x[..., number] has a translation to ONNX")
    return graph.add("Gather", x, index[-1], axis=-1)


@translates("cat")
def _cat(graph: Graph, result: Tensor, parts: list[Tensor], dim: int) -> str:
    return graph.add("Concat", *parts, axis=dim)


@translates("sum")
def _sum(graph: Graph, result: Tensor, x: Tensor, dim: int | tuple[int, ...]) -> str:
    dtype = torch.float32 if x.dtype == torch.bool else x.dtype  # ten times as fast as integers
    total = graph.add("ReduceSum", _as(graph, x, dtype), np.atleast_1d(dim), keepdims=0)
    return graph.add("Cast", total, to=element_type(result))


@translates("layer_norm")
def _layer_norm(
    graph: Graph, result: Tensor, x: Tensor, shape: Any, weight: Any, bias: Any, eps: float
) -> str:
    if weight is not None and bias is None:
        bias = torch.zeros(shape)  # `_addcmul` takes a norm with no bias to have no gain either
    weight = torch.ones(shape) if weight is None else weight
    return graph.add("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=eps)


@translates("rms_norm")
def _rms_norm(graph: Graph, result: Tensor, x: Tensor, shape: Any, weight: Any, eps: float) -> str:
    return graph.add("RMSNormalization", x, weight, axis=-len(shape), epsilon=eps)


@translates("addcmul")
def _addcmul(graph: Graph, result: Tensor, base: Tensor, x: Tensor, factor: Tensor) -> str:
    """A row of factors costs nothing as a norm's own gain, or in an 8-bit product's scales."""
    width = x.shape[-1]
    norm = graph.made_by(x, "LayerNormalization")
    if norm and not norm.input[2] and base.numel() == factor.numel() == width:
        epsilon = next(field.f for field in norm.attribute if field.name == "epsilon")
        return graph.add("LayerNormalization", norm.input[0], factor, base, epsilon=epsilon)
    product = graph.made_by(factor, _INT8_PRODUCT)
    if product and x.numel() == width:
        rows, weight, scales, _, bias = product.input
        scales, bias = (
            graph.add("Mul", part, graph.reshape(x, [width])) for part in (scales, bias)
        )
        return graph.add("Add", base, _int8_product(graph, rows, weight, scales, bias))
    return graph.add("Add", base, graph.add("Mul", x, factor))


@translates("gelu")
def _gelu(graph: Graph, result: Tensor, x: Tensor, approximate: str = "none") -> str:
    if graph.int8:  # the tanh form is faster, and nearer the exact one than 8 bits can tell
        return graph.add("FastGelu", x, domain=CONTRIB)
    return graph.add("Gelu", x, approximate=approximate)


@translates("linear")
def _linear(graph: Graph, result: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> str:
    """In 8 bits, each output channel has a scale, and all of `x` has one that it sets itself."""
    is_one_row = x.numel() == x.shape[-1]  # which is cheap, and may need its precision
    if not graph.int8 or is_one_row or weight in graph.exact:
        rows = graph.reshape(x, (x.numel() // x.shape[-1], x.shape[-1]))
        return graph.add("Reshape", graph.add("Gemm", rows, weight, bias, transB=1), result.shape)
    scales = weight.abs().amax(dim=1).clamp(min=1e-30) / graph.largest_weight
    whole = (weight / scales[:, None]).round().to(torch.int8)
    return _int8_product(graph, x, whole.T, scales, bias)


def _int8_product(graph: Graph, x: object, weight: object, scales: object, bias: object) -> str:
    return graph.add(_INT8_PRODUCT, x, weight, scales, None, bias, domain=CONTRIB)
