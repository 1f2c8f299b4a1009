"""One session's attention over its shelf, which is written and read in place."""

import torch
from torch import Tensor

from worldserve.runtime.onnx.graph import CONTRIB, Graph


def rotate(graph: Graph, heads: Tensor | str, cos: Tensor, sin: Tensor, tokens: int) -> str:
    """RoPE on [1, H, T, d], where channel i pairs with i + d / 2. `cos` and `sin` are [d / 2]."""
    angles = (graph.add("Expand", part, [1, tokens, 1]) for part in (cos, sin))
    return graph.add("RotaryEmbedding", heads, *angles)


def shelve_and_attend(
    graph: Graph,
    heads: tuple[Tensor, Tensor, Tensor],
    rotation: tuple[Tensor, Tensor],
    shelves: tuple[Tensor, Tensor],
    first_token: Tensor,
) -> tuple[Tensor, str, str]:
    """Unrotated q, k and v [T, H, d] to what is attended, and the names of the written shelves.

    `shelves` are [1, H, length, d], and the frame is written there from `first_token`.
    """
    tokens, _, size = shape = tuple(heads[0].shape)
    q, k, v = (
        graph.add("Transpose", graph.add("Reshape", part, (1, *shape)), perm=(0, 2, 1, 3))
        for part in heads
    )
    q, k = (rotate(graph, part, *rotation, tokens) for part in (q, k))
    keys, values = (
        graph.add("TensorScatter", shelf, new, first_token)
        for shelf, new in zip(shelves, (k, v), strict=True)
    )
    scores = graph.add("FusedMatMul", q, keys, transB=1, alpha=size**-0.5, domain=CONTRIB)
    mixed = graph.add("MatMul", graph.add("Softmax", scores), values)
    attended = torch.zeros(shape)
    graph.set_name(
        attended, graph.add("Reshape", graph.add("Transpose", mixed, perm=(0, 2, 1, 3)), shape)
    )
    return attended, keys, values
