"""What a session costs, by arithmetic."""

from worldserve.families.wan.config import ROWS_A_FRAME, WanConfig
from worldserve.families.wan.runner import shelf_dtype, shelf_shapes
from worldserve.runtime.device import Runtime


def shelf_bytes(config: WanConfig, runtime: Runtime) -> int:
    shapes = shelf_shapes(config)
    return sum(shape.bytes(shelf_dtype(name, runtime)) for name, shape in shapes.items())


def chunk_flops(config: WanConfig) -> float:
    """The transformer's products on a full window. The decoder's are not counted."""
    sizes, actions, width = config.network, config.network.actions, config.network.width
    seen = config.window * config.tokens + sizes.context_tokens
    block = 6 * width**2 + 2 * width * sizes.ffn + 2 * seen * width
    whole = sizes.depth * block
    if actions:
        inner = actions.heads * actions.head_size
        mouse = (2 * width + 2 * ROWS_A_FRAME) * inner + 4 * inner**2
        whole += actions.blocks * (2 * width * inner + actions.mouse * mouse)
    remembering = whole - block + 3 * width**2  # it stops at the last block's k and v
    return 2.0 * config.chunk * config.tokens * (len(config.steps) * whole + remembering)
