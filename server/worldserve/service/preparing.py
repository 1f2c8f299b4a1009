"""The slow work on a request, which neither the event loop nor the device thread may do."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from worldserve.collector import LARGE_BYTES, return_memory_soon
from worldserve.engine.events import RequestIds
from worldserve.errors import FaultError, WorldserveError, explain
from worldserve.model.interface import Action, Request, SlotModel, Start
from worldserve.service.messages import read_start
from worldserve_client.v1 import world_pb2 as pb

# One thread each: large photos and encoders wait for each other, and never for memory.
_DECODER, _PREPARER = ThreadPoolExecutor(1, "decoder"), ThreadPoolExecutor(1, "preparer")

log = logging.getLogger(__name__)


async def prepare(model: SlotModel, request: Request) -> Request:
    try:
        return await asyncio.wrap_future(_PREPARER.submit(lambda: model.prepare(request)))
    except WorldserveError:
        raise
    except Exception as error:  # such as an encoder that finds no memory: running worlds go on
        log.exception("a request could not be prepared")
        raise FaultError(f"the encoders failed: {type(error).__name__}: {explain(error)}") from None


async def prepare_start(model: SlotModel, message: pb.Start) -> Start:
    threads = _DECODER if message.images else None  # no other start waits behind photos
    loop = asyncio.get_running_loop()
    try:
        start = await loop.run_in_executor(threads, read_start, message, model.description)
    finally:
        if message.images or len(message.save) > LARGE_BYTES:
            return_memory_soon()
    return await prepare(model, start)


class Prompter:
    """Prepares a real-time player's prompts one at a time. Of those that wait, the last wins."""

    def __init__(
        self,
        model: SlotModel,
        ready: Callable[[Action, int], None],
        refused: Callable[[WorldserveError, RequestIds], None],
    ) -> None:
        self._model, self._ready, self._refused = model, ready, refused
        self._waiting: tuple[Action, RequestIds] | None = None
        self._task: asyncio.Task[None] | None = None

    def offer(self, action: Action, ids: RequestIds) -> None:
        self._waiting = action, ids
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._work())

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        self._waiting = self._task = None

    async def _work(self) -> None:
        while self._waiting:
            (action, ids), self._waiting = self._waiting, None
            try:
                self._ready(await prepare(self._model, action), ids.input)
            except WorldserveError as error:
                self._refused(error, ids)
