"""Saves that go to the client between its frames, so that its world outlives this server."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from worldserve.engine.events import Drawn, Event, Opened, Saved
from worldserve.model.description import Description
from worldserve.model.interface import Snapshot
from worldserve.service import compact_saves
from worldserve_client.v1 import world_pb2 as pb

REALTIME_SECONDS = 0.9  # of play that a client's newest whole backup may be behind
LOCKSTEP_SECONDS = 4.0  # longer, as a lockstep client sends its inputs again and loses nothing
REPLAY_SECONDS = 0.8  # but those must take the next server no longer than this
# A second. A line that carries large frames can take pieces of about their size.
USUAL_MEGABITS, USUAL_BITS_A_PIXEL = 10, 3.2
# For a compact save in parts. It is twice what a video world adds, so that backups can catch up.
PARTS_BITS_A_PIXEL = 0.42
_FEWEST_PIECE_BYTES = 4096
# However thin the network seems. It holds a pixel world's whole backup.
_FEWEST_CUT_BYTES = 512
_BLOCK_BYTES = 16 << 10


def _find_blocks(ours: Sequence[bytes], theirs: Sequence[bytes]) -> Iterator[bytes | pb.Stretch]:
    """Block by block, each as a stretch of the client's backup if it is anywhere in there."""
    new, old = b"".join(ours), b"".join(theirs)
    following = 0  # in `old`, the last block that was found there
    for at in range(0, len(new), _BLOCK_BYTES):
        block = new[at : at + _BLOCK_BYTES]
        found = following if old.startswith(block, following) else old.find(block)
        if found < 0:
            yield block
        else:
            yield pb.Stretch(offset=found, length=len(block))
            following = found + len(block)


def _find_segments(ours: Sequence[bytes], theirs: Sequence[bytes]) -> Iterator[bytes | pb.Stretch]:
    """The same for whole segments, which needs no search."""
    offsets = dict(zip(theirs, accumulate(map(len, theirs), initial=0), strict=False))
    for segment in ours:
        found = offsets.get(segment)
        yield segment if found is None else pb.Stretch(offset=found, length=len(segment))


def _split(runs: Iterable[bytes | pb.Stretch], most_bytes: int) -> list[pb.Backup]:
    parts = [(list[pb.Stretch](), bytearray())]
    for run in runs:
        kept, fresh = parts[-1]
        if isinstance(run, bytes):
            fresh += run
        elif fresh:
            parts.append(([run], bytearray()))
        else:
            kept.append(run)
    pieces = [
        pb.Backup(kept=[] if at else kept, piece=bytes(fresh[at : at + most_bytes]))
        for kept, fresh in parts
        for at in range(0, max(1, len(fresh)), most_bytes)
    ]
    pieces[-1].last = True
    return pieces


class Backups:
    """One session's. Sent whole, a backup would hold up the frames behind it on a real line."""

    def __init__(
        self,
        description: Description,
        megabits: float | None,
        replayable: Callable[[float], int] | None = None,
        respace: Callable[[int], None] = lambda frames: None,
        held_frames: int = 0,
    ) -> None:
        """In lockstep, `replayable` gives the steps that fit in some seconds.

        `respace` is told each new `every`. The client keeps its newest `held_frames`.
        """
        self._description, self._replayable, self._respace = description, replayable, respace
        self._megabits = megabits
        # A replay must lead where the agent has been, so lockstep backups lose nothing.
        self.held_frames = 0 if replayable else held_frames
        self._frames_sent = 0  # of this game, on this stream
        self._pieces: deque[pb.Backup] = deque()
        self._previous: Sequence[bytes] = ()  # which the client holds when the next begins
        self.every = max(1, self._budget() // 2)  # frames; a guess until a size is known

    @property
    def is_sending(self) -> bool:
        return bool(self._pieces)

    def see(self, event: Event) -> None:
        """Each event, as it is sent."""
        if isinstance(event, Drawn):
            self._frames_sent += 1
        elif isinstance(event, Opened | Saved):  # the client now goes on from that
            self._pieces.clear()
            self._previous = ()
            if isinstance(event, Opened):
                self._frames_sent = 1

    async def offer(self, snapshot: Snapshot) -> bool:
        """Begin to send it, unless an earlier one is still on its way."""
        if self.is_sending:
            return False
        every = self.every
        await asyncio.to_thread(self.begin, snapshot)
        if self.every != every:
            self._respace(self.every)
        return True

    def begin(self, snapshot: Snapshot) -> None:
        """Its pieces leave out what the last backup had, such as most of a video world's window."""
        compact = snapshot.compact() if snapshot.compact and not self._replayable else None
        if compact and len(compact.frames) <= self.held_frames:
            held = min(len(compact.frames), self._frames_sent)
            segments = compact_saves.segments(compact, held)
            in_parts = bool(compact.parts)
        else:
            segments, held, in_parts = [compact_saves.pack(snapshot.exact())], 0, False
        find = _find_segments if in_parts else _find_blocks
        pieces = _split(find(segments, self._previous), self._piece_bytes(in_parts=in_parts))
        pieces[0].frames = held
        self._pieces, self._previous = deque(pieces), segments
        self.every = max(len(pieces), self._budget() - len(pieces))

    def next_piece(self, most_bytes: float = math.inf) -> pb.Backup:
        """A thin network gets smaller pieces, and so rarer backups."""
        whole, most_bytes = self._pieces.popleft(), max(most_bytes, _FEWEST_CUT_BYTES)
        if len(whole.piece) <= most_bytes:
            return whole
        cut = math.ceil(most_bytes)
        self._pieces.appendleft(pb.Backup(piece=whole.piece[cut:], last=whole.last))
        return pb.Backup(piece=whole.piece[:cut], kept=whole.kept, frames=whole.frames)

    def _piece_bytes(self, *, in_parts: bool) -> int:
        pixels, fps = self._description.width * self._description.height, self._description.fps
        if self._megabits:
            return math.ceil(self._megabits * 1e6 / 8 / fps)
        if in_parts:
            return max(_FEWEST_PIECE_BYTES, math.ceil(PARTS_BITS_A_PIXEL * pixels / 8))
        return math.ceil(max(USUAL_MEGABITS * 1e6 / fps, USUAL_BITS_A_PIXEL * pixels) / 8)

    def _budget(self) -> int:
        """Frames that the client's newest whole backup may be behind."""
        fps, per_step = self._description.fps, self._description.frames_per_step
        frames = REALTIME_SECONDS * fps
        if self._replayable:
            frames = min(LOCKSTEP_SECONDS * fps, self._replayable(REPLAY_SECONDS) * per_step)
        return int(frames) - (per_step - 1)  # the engine rounds an interval up to whole steps
