"""How long a frame took at each stage, for its client and for the metrics."""

import time

from worldserve.engine.engine import Engine
from worldserve.engine.events import Drawn
from worldserve.service.encoding import Encoded
from worldserve.service.metrics import Metrics
from worldserve_client.v1 import world_pb2 as pb


class FrameTimer:
    def __init__(self, engine: Engine, realtime: bool, metrics: Metrics) -> None:
        self._engine, self._description = engine, engine.description
        self._realtime, self._metrics = realtime, metrics

    def record(self, timings: pb.Timings, drawn: Drawn, encoded: Encoded) -> None:
        """Just before the frame is sent."""
        metrics = self._metrics
        on_host = encoded.began if drawn.picture.wait else drawn.finished
        queue, model = drawn.began - drawn.due, on_host - drawn.began
        encode = encoded.finished - encoded.began
        due = drawn.due + (drawn.place / self._description.fps if self._realtime else 0)
        total = max(0, time.monotonic() - due)
        timings.input_wait, timings.queue, timings.model, timings.encode, timings.total = (
            min(int(seconds * 1e6), 2**32 - 1)
            for seconds in (drawn.input_wait, queue, model, encode, total)
        )
        metrics.frames["realtime" if self._realtime else "lockstep"].inc()
        metrics.queue.observe(queue)
        metrics.model.observe(model)
        metrics.encode.observe(encode)
        if self._realtime:
            self._engine.scheduler.encoding_cost.observe(encoded.cpu_seconds)
            metrics.tick_to_send.observe(total)
            if total > self._description.step_seconds:
                metrics.late.inc()
                # Not by the time of sending, which a client that reads slowly can put off.
                if not drawn.place and encoded.finished - due > self._description.step_seconds:
                    self._engine.note_late_step()
