"""Lets Ctrl-C and alarms in only while a blocking call waits.

Python runs a signal's handler between any two instructions. An exception from one, half-way
through a response, would lose that response or apply an input twice.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGALRM") if hasattr(signal, name)]


class _Hold(threading.local):
    def __init__(self) -> None:
        self.is_on = False
        self.handlers: list[Callable[[], object]] = []  # that were held back

    def release(self) -> None:
        self.is_on = False
        while self.handlers:
            self.handlers.pop(0)()


_hold = _Hold()


def _handle(
    handler: Callable[[int, FrameType | None], object], number: int, frame: FrameType | None
) -> None:
    if _hold.is_on:
        _hold.handlers.append(partial(handler, number, frame))
        return
    _hold.is_on = True  # if it raises, a second signal must not break into the clean-up
    handler(number, frame)
    _hold.is_on = False


@contextmanager
def held() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # which alone runs handlers
        yield
        return
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    replaced = {number: handler for number, handler in handlers.items() if callable(handler)}
    try:
        _hold.is_on = True
        for number, handler in replaced.items():
            signal.signal(number, partial(_handle, handler))
        yield
    finally:
        try:
            for number, handler in replaced.items():
                signal.signal(number, handler)
        finally:
            _hold.release()


def wait(block: Callable[[], object]) -> None:
    """Call something that changes nothing, and so may be interrupted anywhere."""
    was_on = _hold.is_on
    try:
        _hold.release()
        block()
    finally:
        _hold.is_on = was_on
