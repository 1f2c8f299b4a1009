"""Passes of the transformer over frames of any sessions, each on its own slot of the pools."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from worldserve.families.wan import rope
from worldserve.families.wan.actions import Steering
from worldserve.families.wan.config import WanConfig
from worldserve.families.wan.network import Block, Memory, Network
from worldserve.families.wan.ring import Ring
from worldserve.runtime.compiling import any_length, compiled
from worldserve.runtime.device import Runtime
from worldserve.runtime.graphs import Graphs
from worldserve.runtime.pool import ShelfPool, ShelfShape, Shelves

_WITHOUT_PLANS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_SEGMENTS: list[Callable[..., Any]] = [Block.ask_past, Block.ask_context, Block.finish]


class BatchRow(NamedTuple):
    """One session's part of a pass. Its frames see each other, and all that its rings hold."""

    slot: int
    frames: Sequence[int]
    ring: Ring
    action_ring: Ring
    rows: Tensor  # [frames, 12, columns], on the host
    condition: Tensor | None  # [frames, 20, h, w]


class _Span(NamedTuple):
    slot: int
    frames: int
    places: int  # that are filled


class PassLayout(NamedTuple):
    spans: tuple[_Span, ...]
    condition: Tensor | None
    tensors: tuple[Tensor, ...]  # slots, places, a Rope, and a Steering if the network takes one


def shelf_shapes(config: WanConfig) -> dict[str, ShelfShape]:
    sizes, actions, window = config.network, config.network.actions, config.window
    shapes = {
        "past": ShelfShape(sizes.depth, sizes.heads, window, config.tokens, sizes.head_size),
        "context": ShelfShape(sizes.depth, sizes.heads, 1, sizes.context_tokens, sizes.head_size),
    }
    if actions:
        for name, tokens in [("keyboard", 1), *[("mouse", config.tokens)] * actions.mouse]:
            shapes[name] = ShelfShape(
                actions.blocks, actions.heads, window, tokens, actions.head_size
            )
    return shapes


def shelf_dtype(name: str, runtime: Runtime) -> torch.dtype:
    """The small shelves are not worth any error."""
    return runtime.shelf_dtype if name in ("past", "mouse") else runtime.dtype


class ModelRunner:
    def __init__(
        self, network: Network, config: WanConfig, runtime: Runtime, slots: int, graphs: bool
    ) -> None:
        self._network, self._config, self._runtime = network, config, runtime
        self._times = [network.time(level) for level in config.levels]
        self.pools = {
            name: ShelfPool(shape, slots, shelf_dtype(name, runtime), runtime.device)
            for name, shape in shelf_shapes(config).items()
        }
        shelves = {name: dict(enumerate(pool.blocks)) for name, pool in self.pools.items()}
        self._memories = [
            Memory(*(shelves.get(name, {}).get(number) for name in Memory._fields))  # type: ignore[arg-type]
            for number in range(config.network.depth)
        ]
        self._compiled = [compiled(segment, runtime) for segment in _SEGMENTS]
        self._graphs = Graphs(runtime.device) if graphs else None
        self._graph_inputs: list[Tensor] = []

    @property
    def has_graphs(self) -> bool:
        return self._graphs is not None

    def set_context(self, slot: int, encoded: Tensor) -> None:
        context = self._network.embed_context(self.upload(encoded))
        for block, memory in zip(self._network.block_list, self._memories, strict=True):
            made = block.cross_attn.keys_and_values(context)
            for shelves, heads in zip(memory.context, made, strict=True):
                shelves[slot, :, 0] = heads.transpose(0, 1)

    def admit(self, batch_rows: Sequence[BatchRow]) -> PassLayout:
        """Make room in the rings for these frames, and lay out all that their passes need."""
        config, spans, table = self._config, [], []
        for slot, frames, ring, action_ring, _, _ in batch_rows:
            places = [(ring.admit(frame), action_ring.admit(frame)) for frame in frames]
            if move := ring.close_up(config.last_position):
                after_sink = slice(ring.sink, len(ring.frames))
                keys = [memory.past[0][slot, :, after_sink] for memory in self._memories]
                rope.move_in_time(keys, -move)
            spans.append(_Span(slot, len(frames), len(ring.frames)))
            for frame, pair in zip(frames, places, strict=True):
                table.append((slot, *pair, ring.position(frame), frame, len(action_ring.frames)))
        columns = (column.clone() for column in self.upload(torch.tensor(table)).unbind(1))
        slots, past_places, action_places, positions, numbers, filled = columns
        rotation = rope.video_rope(positions, config.grid, config.network.head_size)
        tensors = [slots, past_places, *rotation]
        if actions := config.network.actions:
            visible = torch.arange(config.window, device=filled.device) < filled[:, None]
            rows = self.upload(torch.cat([row.rows for row in batch_rows]))
            tensors += [rows, action_places, visible, *rope.action_rope(numbers, actions.head_size)]
        conditions = [row.condition for row in batch_rows if row.condition is not None]
        return PassLayout(
            tuple(spans), torch.cat(conditions) if conditions else None, tuple(tensors)
        )

    def draw(self, batch: PassLayout, noise: Tensor) -> Tensor:
        """Clean latents [N, 16, h, w] from each step's noise [steps, N, 16, h, w]."""
        clean = torch.zeros_like(noise[0])
        for step, level in enumerate(self._config.levels[:-1]):
            noisy = torch.lerp(clean, noise[step], level if step else 1.0)
            clean = noisy - level * self.flow(batch, noisy, step)
        return clean

    def remember(self, batch: PassLayout, clean: Tensor) -> None:
        """Shelve the k and v that later frames will see."""
        self._pass(batch, clean, -1, to_the_end=False)

    def flow(self, batch: PassLayout, noisy: Tensor, step: int) -> Tensor:
        return self._pass(batch, noisy, step, to_the_end=True)

    def upload(self, tensor: Tensor) -> Tensor:
        """Without waiting for the work that the GPU has queued."""
        if tensor.is_cuda or not self._runtime.on_gpu:
            return tensor
        return tensor.pin_memory().to(self._runtime.device, non_blocking=True)

    def _pass(self, batch: PassLayout, latents: Tensor, step: int, to_the_end: bool) -> Tensor:
        if batch.condition is not None:
            latents = torch.cat([latents, batch.condition], dim=1)
        inputs, spans = [latents, self._times[step], *batch.tensors], batch.spans
        window, chunk = self._config.window, self._config.chunk
        if any(span.places < window or span.frames < chunk for span in spans):
            # cuDNN builds a plan for each new shape while all players wait, and these are many.
            with sdpa_kernel(_WITHOUT_PLANS):
                return self._run(spans, to_the_end, *inputs)
        # A graph holds its slot's address and length, so only the usual case gets one.
        if not self._graphs or spans != (_Span(spans[0].slot, chunk, window),):
            return self._run(spans, to_the_end, *inputs)
        self._graph_inputs = fixed = self._graph_inputs or [tensor.clone() for tensor in inputs]
        torch._foreach_copy_(fixed, inputs)
        return self._graphs.run((spans, to_the_end), lambda: self._run(spans, to_the_end, *fixed))

    def _run(
        self,
        spans: Sequence[_Span],
        to_the_end: bool,
        latents: Tensor,
        time: Tensor,
        *tensors: Tensor,
    ) -> Tensor:
        network, runtime = self._network, self._runtime
        slots, places, cos, sin, *rest = tensors
        rotation, steering = rope.Rope(cos, sin), Steering(*rest) if rest else None
        # One frame and several need a program each, and players would wait for the rarer one.
        is_usual = (len(latents) > 1) == (self._config.chunk > 1)
        ask_past, ask_context, finish = self._compiled if is_usual else _SEGMENTS
        x = network.enter(latents)
        any_length(runtime, *tensors)
        for block, memory in zip(network.block_list, self._memories, strict=True):
            any_length(runtime, x)
            q = ask_past(block, x, time, memory.past, slots, places, rotation)
            if not to_the_end and block is network.block_list[-1] and not memory.keyboard:
                return x
            attended = _attend(q, memory.past, spans)
            any_length(runtime, attended)
            x, q = ask_context(block, x, time, attended)
            attended = _attend(q, memory.context, spans)
            any_length(runtime, x, attended)
            x = finish(block, x, time, attended, memory, slots, steering)
        return network.leave(x, time, self._config.grid)


def _attend(q: Tensor, shelves: Shelves, spans: Sequence[_Span]) -> Tensor:
    """[N, T, H, d] to [N, T, D]. One session fills a GPU, and SDPA reads its shelf in place."""
    attended = []
    for span, asking in zip(spans, q.split([span.frames for span in spans]), strict=True):
        k, v = (half[span.slot, None, :, : span.places].flatten(2, 3) for half in shelves)
        queries = asking.flatten(0, 1).transpose(0, 1)[None]
        heads = functional.scaled_dot_product_attention(queries, k.to(q.dtype), v.to(q.dtype))
        attended.append(heads.transpose(1, 2).reshape(*asking.shape[:2], -1))
    return torch.cat(attended) if len(attended) > 1 else attended[0].contiguous()
