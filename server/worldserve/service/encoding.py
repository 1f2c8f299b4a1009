"""Where frames are encoded: on host threads, unless the hop to one costs more than it saves."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from worldserve.errors import FaultError, explain
from worldserve.model.interface import Picture
from worldserve.service.codecs import Encoder

INLINE_SECONDS = 0.001  # the most that one batch's encoding may hold up the event loop
# More threads than cores, as each may sleep on the device. A session uses one at a time.
_THREADS = ThreadPoolExecutor(32, "encoder")


class Encoded(NamedTuple):
    data: bytes
    began: float  # once the picture was on the host
    finished: float
    cpu_seconds: float


class _Job(NamedTuple):
    encoding: "Encoding"
    picture: Picture
    is_first: bool
    result: asyncio.Future[Encoded]


_Outcome: TypeAlias = Encoded | Exception
_quick_jobs: WeakKeyDictionary[asyncio.AbstractEventLoop, list[_Job]] = WeakKeyDictionary()


class Encoding:
    """One session's. Unless its encoder is quick, pictures reach it one at a time and in order."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._one_at_a_time = encoder, asyncio.Lock()
        self.cpu_seconds = 0.0  # that the last picture took

    def submit(self, picture: Picture, *, is_first: bool = False) -> asyncio.Future[Encoded]:
        if picture.wait or not self._encoder.is_quick:
            return asyncio.create_task(self._encode_in_turn(picture, is_first))
        loop = asyncio.get_running_loop()
        if loop not in _quick_jobs:
            _quick_jobs[loop] = []
            loop.call_soon(_encode_quick_jobs, loop)  # once the rest of the batch has come
        _quick_jobs[loop].append(job := _Job(self, picture, is_first, loop.create_future()))
        return job.result

    def encode(self, picture: Picture, is_first: bool) -> Encoded:
        """Blocks, on any thread."""
        try:
            if picture.wait:
                picture.wait()
        except Exception as error:
            raise FaultError(f"the device failed: {explain(error)}") from None
        began, cpu_began = time.monotonic(), time.thread_time()
        data = self._encoder(picture.image, is_first=is_first)
        self.cpu_seconds = time.thread_time() - cpu_began
        return Encoded(data, began, time.monotonic(), self.cpu_seconds)

    async def _encode_in_turn(self, picture: Picture, is_first: bool) -> Encoded:
        async with self._one_at_a_time:
            return await asyncio.wrap_future(_THREADS.submit(self.encode, picture, is_first))


def _encode_quick_jobs(loop: asyncio.AbstractEventLoop) -> None:
    """Many sessions' pictures share one hop to a thread, and one wake-up of the loop."""
    jobs = _quick_jobs.pop(loop)
    if sum(job.encoding.cpu_seconds for job in jobs) <= INLINE_SECONDS:
        _finish(jobs, [_attempt(job) for job in jobs])
    else:
        _THREADS.submit(
            lambda: loop.call_soon_threadsafe(_finish, jobs, [_attempt(job) for job in jobs])
        )


def _attempt(job: _Job) -> _Outcome:
    try:
        return job.encoding.encode(job.picture, job.is_first)
    except Exception as error:  # it ends that one session
        return error


def _finish(jobs: list[_Job], outcomes: list[_Outcome]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.result.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.result.set_exception(outcome)
        else:
            job.result.set_result(outcome)
