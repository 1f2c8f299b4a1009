"""Keeps Python's cycle collector from pausing players, and large requests from keeping memory."""

import asyncio
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

LARGE_BYTES = 1 << 20
RETURN_SECONDS = 0.25
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc's
_scheduled: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


@contextmanager
def importing() -> Iterator[None]:
    """Modules leave no garbage, and the search for it takes a fifth of torch's import time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exempt_start_up_objects() -> None:
    """A full collection over every imported module takes longer than several frames."""
    gc.freeze()
    gc.collect()  # or the next would wait until garbage is a quarter of what was frozen


def return_memory_soon() -> None:
    """For when a large request is done with.

    A refused one stays in a cycle with its exception, and the collector counts objects, not bytes.
    Once it is freed, glibc still keeps its pages.
    """
    loop = asyncio.get_running_loop()

    def give_back() -> None:
        _scheduled.remove(loop)
        gc.collect()
        if _trim:
            loop.run_in_executor(None, _trim, 0)

    if loop not in _scheduled:
        _scheduled.add(loop)
        loop.call_later(RETURN_SECONDS, give_back)
