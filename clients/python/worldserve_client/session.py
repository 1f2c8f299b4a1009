"""One world over as many streams as it takes. It changes only between waits, never across one,
so a call that is cancelled or times out leaves it whole."""

import itertools
import time
from collections import deque
from contextlib import suppress
from enum import Enum, auto

from worldserve_client import requests
from worldserve_client.decoding import BrokenVideoError, Decoder
from worldserve_client.errors import (
    ConnectionLostError,
    ServerFullError,
    WorldError,
    WorldGoneError,
    WorldTimeoutError,
    error_for,
)
from worldserve_client.frame import Frame
from worldserve_client.journal import Journal
from worldserve_client.receipts import Receipts, credit_batch
from worldserve_client.retries import (
    MOST_LOSSES,
    STEADY_SECONDS,
    Dialer,
    Patience,
    Setbacks,
    ended_early,
)
from worldserve_client.transport import Stream, timed_out
from worldserve_client.v1 import world_pb2 as pb

CLOSE_SECONDS = 2.0
UNPAUSE_SECONDS = 0.02  # between looks at whether another task has ended the pause
_request_ids = itertools.count(1)  # shared, as a fork inherits its parent's requests


class State(Enum):
    OPEN = auto()
    LOST = auto()  # the stream has ended, and the next wait resumes the world
    FAILED = auto()  # the world cannot be resumed, but a restart begins another
    CLOSING = auto()  # until the server has freed the slot
    CLOSED = auto()


class Session:
    state: State
    opened: pb.Opened  # the newest
    frame: Frame  # the latest that the caller has
    _stream: Stream
    _cause: WorldError  # of any state but OPEN

    def __init__(
        self,
        dialer: Dialer,
        opening: pb.Open,
        stream: Stream,
        opened: pb.Opened,
        patience: Patience,
    ) -> None:
        self.realtime = opening.mode == pb.MODE_REALTIME
        self.journal = Journal(self.realtime)
        self.frames: deque[Frame] = deque()
        self.errors: deque[tuple[int, WorldError]] = deque()  # about frames, by input id or 0
        self.receipts: list[Receipts] = []  # of each stream that it has had
        self.unopened_fork = ""  # its world token
        self._dialer, self._setbacks = dialer, Setbacks()
        self._patience = Patience(max(patience.seconds, dialer.resume_seconds), patience.on_wait)
        self._wait_ends: float | None = None  # of the call that waits in the line
        self._gave_way = False
        self._options = pb.Open(
            mode=opening.mode,
            codec=opening.codec,
            quality=opening.quality,
            adaptive=opening.adaptive,
            resumable=opening.resumable,
            backups=opening.backups,
            holds_frames=opening.holds_frames,
            may_set_aside=opening.may_set_aside,
        )
        self._answers: dict[int, pb.PlayResponse | WorldError | None] = {}  # that a call waits for
        self._credits_owed = 0
        self._newest = 0  # the highest index received in this game
        self._attach(stream, opened)
        self._start_game(opening.start)
        self._give_credit(self._credit_window)

    def opening(self, world_token: str = "", start: pb.Start | None = None) -> pb.Open:
        """For another stream in this one's mode and codec."""
        opening = pb.Open(world_token=world_token, start=start)
        opening.MergeFrom(self._options)
        return opening

    def send(self, request: pb.PlayRequest, *, keep: bool = False) -> int:
        """A request that is kept goes to each new stream, until it is answered."""
        request.id = request.id or next(_request_ids)
        if keep:
            self.journal.unanswered.append(request)
        if self.state is State.OPEN:
            self._stream.send(request)
        return request.id

    def pause(self, paused: bool) -> None:
        self.journal.paused = paused
        self.send(pb.PlayRequest(pause=paused))
        if paused:  # which leaves the line
            self._patience.place = 0
            self._wait_ends = None

    async def ask(self, request: pb.PlayRequest) -> pb.PlayResponse:
        """If the caller stops waiting, the answer or the refusal goes to nobody."""
        self._answers[request_id := self.send(request, keep=True)] = None
        try:
            while (answer := self._answers[request_id]) is None:
                await self.read()
        finally:
            del self._answers[request_id]
        if isinstance(answer, WorldError):
            raise answer
        return answer

    async def read(self) -> None:
        """Take in one response, or resume the world."""
        journal = self.journal
        if (
            self._stands_aside
            and journal.start
            and journal.awaits("save")
            and not journal.awaits("restart")
        ):
            saved = pb.PlayResponse(saved=pb.Saved(blob=journal.start.save))  # sent as it left
            self._answer(journal.answer("save").id, saved)
        elif self.state is State.LOST:
            await self._wait_until_wanted()
            await self._resume()
        elif self.state is not State.OPEN:
            raise self._cause.with_traceback(None)
        else:
            try:
                await self._read_open()
            except BaseException:
                self._wait_ends = None  # the next call waits anew, in the same place
                raise

    async def _read_open(self) -> None:
        patience = Patience() if self._answers else self._patience  # an answer needs no seat
        if patience.place and self._wait_ends is None:
            self._wait_ends = time.monotonic() + self._patience.seconds
        response = await self._dialer.receive(self._stream, patience, self._wait_ends or 0)
        if not isinstance(response, pb.PlayResponse):
            self._lose(response or ended_early())
        elif response.HasField("waiting"):
            await self._wait_in_line(response.waiting)
        else:
            try:
                self._handle(response)
            except BrokenVideoError as error:
                self._lose(error)

    async def _wait_in_line(self, waiting: pb.Waiting) -> None:
        journal = self.journal
        self._gave_way = bool(waiting.gave_way)
        if not waiting.place or journal.paused:
            self._wait_ends = None
            self._patience.place = 0
            return
        self._setbacks.clear()
        if not self._patience.place:  # so that a move would lose nothing
            self.send(pb.PlayRequest(save=pb.Save()), keep=True)
        await self._patience.see(waiting.place)
        may_move = waiting.look_elsewhere and journal.start and not journal.awaits("save")
        if may_move and (
            found := await self._dialer.look_elsewhere(self.opening("", journal.start))
        ):
            self._stream.cancel()
            self._attach(*found)
            self._catch_up(self._decode(found[1].frame), moved=True)

    async def _wait_until_wanted(self) -> None:
        """Paused worlds that came straight back would take the slots from each other in turn."""
        began, timeout = time.monotonic(), self._dialer.timeout
        while self._stands_aside and not self._answers:
            if timeout is not None and time.monotonic() - began > timeout:
                raise timed_out(timeout)
            await self._dialer.connection.sleep(UNPAUSE_SECONDS)

    def take_frame(self) -> Frame:
        self.frame = self.frames.popleft()
        self._give_credit(not self.frame.remaining)
        return self.frame

    async def begin_anew(self, start: pb.Start) -> None:
        """In place of a world that has failed."""
        opening = self.opening(start=start)
        self._attach(*await self._dialer.redial(opening, Setbacks(), self._patience))
        self.journal.unanswered.clear()
        self._setbacks.clear()
        self._start_game(start)
        self._restore_controls()

    async def close(self) -> None:
        self.send(pb.PlayRequest(close=pb.Close()))
        self.frames.clear()
        self.errors.clear()
        self._cause = WorldGoneError("this world is closed", "NOT_FOUND")
        if self.state in (State.OPEN, State.CLOSING):
            self.state = State.CLOSING
            with suppress(WorldError):
                while isinstance(await self._stream.receive(CLOSE_SECONDS), pb.PlayResponse):
                    pass
        self._leave(State.CLOSED, self._cause)

    def _handle(self, response: pb.PlayResponse) -> None:
        journal = self.journal
        match response.WhichOneof("kind"):
            case "frame":
                if response.frame.HasField("prompt"):
                    self.opened.scene.prompt = response.frame.prompt
                self._add_frame(self._decode(response.frame))
            case "backup":
                journal.add_piece(response.backup)
            case "rejected":
                self._refuse(response.rejected)
            case "saved":
                journal.begin(pb.Start(save=response.saved.blob))
                if response.saved.draining:
                    self._setbacks.losses = 0
                    self._lose(ConnectionLostError("the server is shutting down", "UNAVAILABLE"))
                else:
                    self._answer(journal.answer("save").id, response)
            case "forked":
                self.unopened_fork = response.forked.world_token
                self._answer(journal.answer("fork").id, response)
            case "opened":
                request, self.opened = journal.answer("restart"), response.opened
                self._start_game(request.restart)
                self._answer(request.id, response)

    def _answer(self, request_id: int, answer: pb.PlayResponse | WorldError) -> None:
        self._setbacks.clear()
        if request_id in self._answers:
            self._answers[request_id] = answer

    def _refuse(self, problem: pb.Problem) -> None:
        self._answer(self.journal.refuse(problem), error := error_for(problem))
        if problem.input_id:
            self.errors.append((problem.input_id, error))

    def _add_frame(self, frame: Frame) -> None:
        """A lockstep world that moved draws its last steps again, and those frames are not news."""
        self.journal.see(frame)
        self.journal.hold(frame, self.opened.held_frames)
        if not self.opened.backups:
            self.journal.begin(None)
        if frame.index > self._newest or self.realtime:
            self.frames.append(frame)
        if frame.index > self._newest:
            self._newest = frame.index
            # Real-time frames also come while a request waits that may break this stream too.
            if not (self.realtime and self.journal.unanswered):
                self._setbacks.clear()

    def _attach(self, stream: Stream, opened: pb.Opened) -> None:
        self.state, self._stream, self.opened = State.OPEN, stream, opened
        self.receipts.append(stream.receipts)
        self._decode = Decoder(opened, self._options.codec)
        self._attached_at = time.monotonic()
        self._patience.place = 0
        self._wait_ends, self._gave_way = None, False

    def _leave(self, state: State, cause: WorldError) -> None:
        self.state, self._cause = state, cause
        self._stream.cancel()

    def _start_game(self, start: pb.Start) -> None:
        self._give_credit(self._unread_steps)
        self.frames.clear()
        self.errors.clear()
        self.journal.begin_with_seed(start, self.opened.seed)
        self.frame = self._decode(self.opened.frame)
        self._newest = self.frame.index
        self.journal.hold(self.frame, self.opened.held_frames)

    def _lose(self, cause: WorldError) -> None:
        setbacks, journal = self._setbacks, self.journal
        was_idle = isinstance(cause, WorldTimeoutError)
        has_lasted = time.monotonic() - self._attached_at > STEADY_SECONDS
        if journal.paused and has_lasted and not journal.unanswered:
            setbacks.losses = 0
        setbacks.losses += not (was_idle and cause.retry_seconds)  # being set aside is no fault
        may_resume = self._dialer.resume_seconds > 0 and (was_idle or setbacks.allows_retry(cause))
        if may_resume and setbacks.losses >= MOST_LOSSES:
            message = f"the connection broke {MOST_LOSSES} times in a row: {cause}"
            cause = ConnectionLostError(message, "UNAVAILABLE")
            suspects = journal.optional_requests()
            for each in suspects:
                ids = {"request_id": each.id, "input_id": each.input.id}
                self._refuse(pb.Problem(code=cause.code, message=message, **ids))
            may_resume = bool(suspects)
        self._leave(State.LOST if may_resume else State.FAILED, cause)

    async def _resume(self) -> None:
        """Continue the same world by its token, or else from the journal."""
        token = self.opened.world_token
        opening = self.opening(token, self.journal.start)
        opening.paused, opening.returning = self.journal.paused, not self._gave_way
        try:
            stream, opened = await self._dialer.redial(opening, self._setbacks, self._patience)
        except (ConnectionLostError, ServerFullError, WorldTimeoutError):
            raise  # the world may still be there for a later call
        except WorldError as error:
            cause = self._cause
            self._leave(State.FAILED, error)
            raise error from cause
        self._attach(stream, opened)
        self._catch_up(self._decode(opened.frame), moved=opened.world_token != token)

    def _catch_up(self, latest: Frame, *, moved: bool) -> None:
        missed = latest.index - self._newest - 1
        self.journal.hold(latest, self.opened.held_frames)
        if not moved:
            self.journal.see(latest)
        for request in self.journal.resume(from_start=moved):
            self.send(request)
        # With a restart on its way, the latest frame could be of either world.
        if missed >= 0 and not self.journal.awaits("restart"):
            self._add_frame(latest)  # drawn while the connection was failing
            if missed and not self.realtime:
                message = f"the world was resumed, but {missed} frames before its latest were lost"
                self.errors.append((0, ConnectionLostError(message, "DATA_LOSS")))
        self._restore_controls()

    def _restore_controls(self) -> None:
        if self.realtime:
            self.send(pb.PlayRequest(pause=self.journal.paused))
            self.send(pb.PlayRequest(input=self.journal.held))
            self.send(pb.PlayRequest(credit=self._credit_window))
            self._credits_owed = -self._unread_steps

    def _give_credit(self, steps: int) -> None:
        self._credits_owed += steps
        receipts, is_adaptive = self._stream.receipts, self._options.adaptive
        is_news = is_adaptive and receipts.is_due and self._credits_owed >= 0
        if self.realtime and (is_news or self._credits_owed >= credit_batch(self._credit_window)):
            receipt = receipts.take() if is_adaptive else None
            self.send(pb.PlayRequest(credit=self._credits_owed, receipt=receipt))
            self._credits_owed = 0

    @property
    def _stands_aside(self) -> bool:
        """Paused, and without the slot that it gave up to a player."""
        if self.state is not State.LOST or not self.journal.paused:
            return False
        return isinstance(self._cause, WorldTimeoutError) and bool(self._cause.retry_seconds)

    @property
    def _credit_window(self) -> int:
        return requests.credit_window(self.opened.world.frames_per_step)

    @property
    def _unread_steps(self) -> int:
        return sum(not frame.remaining for frame in self.frames)
