"""Times each way of attending over a slot pool, at `flappy-base`'s sizes. Prints JSON."""

import json
import sys
import time

import torch
from torch.nn import functional

from worldserve.runtime.attention import attend
from worldserve.runtime.graphs import Graphs

CALLS = 8  # in one graph, each on its own block of the pool so that none finds its keys cached


def routes(q, slots, lengths):
    """Each takes one block's keys and values, and gives [B, T, H, d]."""

    def sdpa(keys, values):
        flat = (half.flatten(2, 3) for half in (keys, values))
        return functional.scaled_dot_product_attention(q, *flat, scale=1).transpose(1, 2)

    def flash_in_place(keys, values):
        batch, heads, tokens, size = q.shape
        capacity = keys.shape[2] * tokens
        # Wants [token, head, channel]; the same memory read that way costs the same.
        flat = (half.view(-1, heads, size) for half in (keys, values))
        starts = torch.arange(batch + 1, device=q.device, dtype=torch.int32)
        return torch.ops.aten._flash_attention_forward(
            q.view(-1, heads, size), *flat, starts * tokens, starts * capacity, tokens, capacity,
            0.0, False, False, scale=1.0, seqused_k=lengths.int(),
        )[0]  # fmt: skip

    found = {
        "ours": lambda keys, values: attend(q, keys, values, slots, lengths, 10),
        "ours, tracking the maximum": lambda keys, values: attend(
            q, keys, values, slots, lengths, 1e3
        ),
        "SDPA after a gather": lambda keys, values: sdpa(keys[slots], values[slots]),
        "SDPA, only if slots are adjacent and full": sdpa,
    }
    return found | ({"FlashAttention 2 in place": flash_in_place} if q.is_cuda else {})


def microseconds(route, pool):
    device = pool.device
    graphs, times = Graphs(device), []
    for _ in range(12):
        began = time.perf_counter()
        graphs.run("all", lambda: [route(*block) for block in pool])
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return round(sorted(times)[6] / CALLS * 1e6, 1)


def inputs(batch, heads, tokens):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dtype = (
        torch.float16
        if device.type == "cuda" and torch.cuda.get_device_capability() < (8,)
        else torch.bfloat16
    )
    pool = torch.randn(CALLS, 2, batch, heads, 16, tokens, 64, device=device, dtype=dtype)
    q = torch.randn(batch, heads, tokens, 64, device=device, dtype=dtype) / 8
    return (
        pool,
        q,
        torch.arange(batch, device=device),
        torch.full([batch], 16 * tokens, device=device),
    )


def main(tiny):
    table = {}
    for batch in (1, 2) if tiny else (1, 4, 8, 16, 32):
        pool, *asking = inputs(batch, *((1, 4) if tiny else (12, 256)))
        for name, route in routes(*asking).items():
            try:
                result = microseconds(route, pool)
            except RuntimeError as error:  # a library's route may be absent on this card
                if name.startswith("ours"):
                    raise
                result = str(error).splitlines()[0]
            table.setdefault(name, {})[batch] = result
    print(json.dumps({"microseconds_by_batch": table}))


if __name__ == "__main__":
    main("--tiny" in sys.argv)
