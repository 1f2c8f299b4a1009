"""One session's attention over its shelf, which is written and read in place."""

import torch
from torch import Tensor

from worldserve.runtime.onnx.graph import Graph


def shelve_and_attend(
    graph: Graph,
    heads: tuple[Tensor, Tensor, Tensor],
    rotation: tuple[Tensor, Tensor],
    shelves: tuple[Tensor, Tensor],
    first_token: Tensor,
) -> tuple[Tensor, str, str]:
    """Unrotated q, k and v [T, H, d] to what is attended, and the names of the written shelves.

    `rotation` is RoPE's cosines and sines [d / 2]. `shelves` are [1, length, H * d], and the
    frame is written there from `first_token`.
    """
    tokens, count, size = heads[0].shape
    q, k, v = (graph.reshape(part, (1, tokens, count * size)) for part in heads)
    cos, sin = (graph.add("Expand", part, [1, tokens, 1]) for part in rotation)
    q, k = (graph.add("RotaryEmbedding", part, cos, sin, num_heads=count) for part in (q, k))
    keys, values = (
        graph.add("TensorScatter", shelf, new, first_token)
        for shelf, new in zip(shelves, (k, v), strict=True)
    )
    attended = torch.zeros(1, tokens, count * size)
    graph.set_name(
        attended, graph.add("Attention", q, keys, values, q_num_heads=count, kv_num_heads=count)
    )
    return attended.view(tokens, count, size), keys, values
