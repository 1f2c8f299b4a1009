"""Which messages each of a session's events becomes."""

import asyncio
import math
import time
from dataclasses import asdict
from typing import TypeAlias

from worldserve.engine.engine import Engine
from worldserve.engine.events import BackedUp, Drawn, Event, Forked, Opened, Placed, Rejected, Saved
from worldserve.service import messages
from worldserve.service.backups import Backups
from worldserve.service.codecs import Encoder
from worldserve.service.encoding import Encoded, Encoding
from worldserve.service.flow import FlowControl
from worldserve.service.metrics import Metrics
from worldserve.service.pacing import Pacer
from worldserve.service.timings import FrameTimer
from worldserve_client.v1 import world_pb2 as pb

EarlyEncoding: TypeAlias = asyncio.Future[Encoded] | None


class Responder:
    def __init__(
        self,
        session_id: str,
        opening: pb.Open,
        engine: Engine,
        metrics: Metrics,
        backups: Backups | None,
    ) -> None:
        description = engine.description
        self._id, self._description, self._metrics = session_id, description, metrics
        self._resumable, self._backups = opening.resumable, backups
        realtime = opening.mode == pb.MODE_REALTIME
        self._encoder = Encoder(opening, description)
        self._encoding = Encoding(self._encoder)
        self._flow = FlowControl(description) if realtime and opening.adaptive else None
        self._pacer = Pacer(description) if realtime and description.frames_per_step > 1 else None
        self._timer = FrameTimer(engine, realtime, metrics)

    def grant(self, credits: int, receipt: pb.Receipt | None = None) -> int:
        """The credits that the engine gets, for those that the client gave."""
        if not self._flow:
            return credits
        credits = self._flow.grant(time.monotonic(), credits, receipt)
        self._encoder.limit(self._flow.picture_bytes)
        return credits

    def serialize(self, response: pb.PlayResponse) -> bytes:
        """Just before it is sent."""
        data: bytes = response.SerializeToString()
        self._metrics.sent_bytes.inc(len(data))
        if self._flow:
            picture_size = len(response.frame.data) if response.HasField("frame") else None
            self._flow.send(time.monotonic(), len(data), picture_size)
        return data

    def encode_early(self, event: Event) -> EarlyEncoding:
        """Pictures are encoded as they come, and so in the order in which they are sent."""
        if isinstance(event, Opened):
            return self._encoding.submit(event.latest.picture, is_first=True)
        return self._encoding.submit(event.picture) if isinstance(event, Drawn) else None

    async def respond(
        self, event: Event, early: EarlyEncoding, hurry: bool
    ) -> list[pb.PlayResponse]:
        """Returns once they are due, or at once in a hurry."""
        response, backups = pb.PlayResponse(), self._backups
        if backups:
            backups.see(event)
        match event:
            case Drawn():
                assert early
                encoded = await early
                if self._pacer and not hurry:
                    send_at = self._pacer.send_at(event, encoded.finished)
                    await asyncio.sleep(send_at - time.monotonic())
                messages.fill_frame(response.frame, event, encoded.data)
                self._timer.record(response.frame.timings, event, encoded)
                self._mark_throttled(response.frame)
                return [response, *self._next_piece()]
            case BackedUp(is_last=True):
                # Not `saved`, which clients take only as an answer, or as the cue to open again.
                rest = []
                while piece := self._next_piece(is_paced=False):
                    rest += piece
                blob = await asyncio.to_thread(event.snapshot.exact)
                return [*rest, pb.PlayResponse(backup=pb.Backup(piece=blob, last=True))]
            case Placed():
                why = f"GAVE_WAY_{event.gave_way.name}" if event.gave_way else None
                response.waiting.CopyFrom(
                    pb.Waiting(place=event.place, gave_way=why, look_elsewhere=event.look_elsewhere)
                )
            case BackedUp():
                return self._next_piece() if backups and await backups.offer(event.snapshot) else []
            case Opened():
                opened = response.opened
                opened.session_id, opened.seed, opened.backups = self._id, event.seed, bool(backups)
                opened.held_frames = backups.held_frames if backups else 0
                opened.world_token = event.world_token if self._resumable else ""
                opened.video = self._encoder.video
                opened.world.CopyFrom(messages.world(self._description))
                opened.scene.CopyFrom(pb.Scene(**asdict(event.scene)))
                assert early
                messages.fill_frame(opened.frame, event.latest, (await early).data)
            case Forked():
                response.forked.world_token = event.world_token
            case Saved():
                response.saved.blob, response.saved.draining = event.blob, event.draining
            case Rejected():
                self._metrics.rejections[messages.outcome(event.error).reason].inc()
                response.rejected.CopyFrom(messages.problem(event.error, *event.request))
        return [response]

    def _mark_throttled(self, frame: pb.Frame) -> None:
        if self._flow and self._flow.is_slow:
            frame.throttled = pb.THROTTLED_SPEED
            self._metrics.throttled["speed"].inc()
        elif self._encoder.is_lowered:
            frame.throttled = pb.THROTTLED_QUALITY
            self._metrics.throttled["quality"].inc()

    def _next_piece(self, *, is_paced: bool = True) -> list[pb.PlayResponse]:
        if not (self._backups and self._backups.is_sending):
            return []
        backup = self._backups.next_piece(
            self._flow.backup_bytes if self._flow and is_paced else math.inf
        )
        self._metrics.backup_bytes.inc(backup.ByteSize())
        return [pb.PlayResponse(backup=backup)]
