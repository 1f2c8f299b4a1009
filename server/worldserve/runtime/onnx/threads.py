"""Shares a CPU's threads among the sessions of a batch."""

import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial


class Threads:
    """A thread to a session wastes nothing. Sessions too few for that may each take all threads."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._helpers = ThreadPoolExecutor(count, "model")
        self._speedup = 1.0  # of one session, on all threads

    def measure(self, work: Callable[[bool], None]) -> None:
        """`work` takes whether to use all threads."""
        if self.count > 1:
            alone, shared = (
                min(timeit.repeat(partial(work, shared), number=1, repeat=4))
                for shared in (False, True)
            )
            self._speedup = alone / shared

    def run(self, work: Callable[[int, bool], None], rows: int, in_order: bool = False) -> None:
        """Calls `work` with each row's number, and whether it may use all threads."""
        rest = rows if in_order else rows % self.count
        if not in_order and rest >= self._speedup:
            rest = 0
        waiting = iter(range(rows - rest))

        def drain() -> None:
            for row in waiting:
                work(row, False)

        helping = [self._helpers.submit(drain) for _ in range(min(rows - rest, self.count) - 1)]
        try:
            drain()
        finally:
            for helper in helping:
                helper.result()
        for row in range(rows - rest, rows):
            work(row, self._speedup > 1)
