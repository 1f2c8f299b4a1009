"""CUDA streams, for work that runs beside the steps. On a CPU, all work is done when it returns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class Urgency(IntEnum):
    """CUDA's priorities, of which the lowest goes first."""

    DECODING = -2
    STEPPING = -1
    ENCODING = 0


def hurry_this_thread(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.set_stream(torch.cuda.Stream(device, Urgency.STEPPING))


def mark(device: torch.device) -> Callable[[], None] | None:
    """A function that waits, on any thread, for what this thread has queued so far."""
    if device.type != "cuda":
        return None
    event = torch.cuda.Event(blocking=True)
    event.record(torch.cuda.current_stream(device))
    return event.synchronize


def once_done(
    wait: Callable[[], None] | None, read: Callable[[], Result]
) -> Result | Callable[[], Result]:
    """What `read` gives; or, with a mark to wait for, a function that waits and then reads."""
    if not wait:
        return read()

    def wait_and_read() -> Result:
        wait()
        return read()

    return wait_and_read


class HostBuffer:
    """Pinned memory for each step's frames, which grows to the largest batch during warm-up.

    Torch reuses a pinned block only once all that was queued before its release has run. So steps
    that follow each other's commits would allocate more, which stalls the device, during play.
    """

    def __init__(self) -> None:
        self._rows: Tensor | None = None

    def fetch(self, rows: Tensor) -> Tensor:
        """Queues the copy. Wait for a `mark` before reading it, and read it before the next."""
        if not rows.is_cuda:
            return rows.cpu()
        if self._rows is None or len(self._rows) < len(rows):
            self._rows = torch.empty(rows.shape, dtype=rows.dtype, device="cpu", pin_memory=True)
        return self._rows[: len(rows)].copy_(rows, non_blocking=True)


class SideStream:
    def __init__(self, device: torch.device, urgency: Urgency) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device, urgency) if device.type == "cuda" else None

    @contextmanager
    def after(self, *inputs: Tensor) -> Iterator[None]:
        """Queue work here, to begin once this thread's own stream has made its inputs."""
        if self._stream and inputs:
            self._stream.wait_stream(torch.cuda.current_stream(self.device))
            for tensor in inputs:
                tensor.record_stream(self._stream)  # or its memory could be reused while read
        # `torch.cuda.stream(None)` looks for the current device, which fails on Apple silicon.
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            yield

    def mark(self) -> Callable[[], None] | None:
        with self.after():
            return mark(self.device)
