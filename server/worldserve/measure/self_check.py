"""Keeps the load tester from pausing, and owns up when it did: its pauses look like late frames."""

import asyncio
import gc
import time
from array import array
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np

PROBE_SECONDS = 0.002  # a pause may seem shorter than it was by this much
COLLECT_SECONDS = 0.25
# The tester is in doubt when it fills its core, or ever wakes this much of a period late.
BUSY_CORE, PAUSE_SHARE = 0.85, 0.25


class SelfCheck:
    def __init__(self) -> None:
        self._lags = array("f")  # how late our own loop woke, each time
        self._cpu_share = 0.0

    @asynccontextmanager
    async def watching(self, settling_seconds: float) -> AsyncIterator[None]:
        """Pauses count once the settling time is over."""
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        gc.disable()
        began, cpu_began = time.monotonic(), time.process_time()
        probing = asyncio.create_task(self._probe(began + settling_seconds))
        try:
            yield
            await asyncio.sleep(PROBE_SECONDS)  # for the probe to see a pause at the very end
        finally:
            probing.cancel()
            gc.enable()
        self._cpu_share = (time.process_time() - cpu_began) / (time.monotonic() - began)

    def figures(self, period: float) -> dict[str, float]:
        lags = np.array(self._lags or [0.0])
        pauses = int((lags > PAUSE_SHARE * period).sum())
        return {
            "tester_cpu_share": self._cpu_share,
            "tester_lag_p99_ms": float(np.percentile(lags, 99)) * 1e3,
            "tester_lag_max_ms": float(lags.max()) * 1e3,
            "tester_pauses": pauses,
            "tester_was_bottleneck": self._cpu_share > BUSY_CORE or pauses > 0,
        }

    async def _probe(self, counts_from: float) -> None:
        woke = collected = time.monotonic()
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            before, woke = woke, time.monotonic()
            if woke > counts_from:
                self._lags.append(max(0, woke - before - PROBE_SECONDS))
            if woke - collected > COLLECT_SECONDS:
                # Only what is new, as a pass over the log would take longer than several frames.
                gc.collect(0)
                gc.freeze()
                collected = woke
