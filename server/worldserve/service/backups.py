"""Saves that go to the client between its frames, so that its world outlives this server."""

import asyncio
import math
import zlib
from collections import deque
from collections.abc import Callable

from worldserve.errors import BadInputError
from worldserve.model.description import Description
from worldserve.model.saves import MAX_SAVE_BYTES
from worldserve_client.v1 import world_pb2 as pb

REALTIME_SECONDS = 0.9  # of play that a client's newest whole backup may be behind
LOCKSTEP_SECONDS = 4.0  # longer, as a lockstep client sends its inputs again and loses nothing
REPLAY_SECONDS = 0.8  # but those must take the next server no longer than this
# A second. A line that carries large frames can take pieces of about their size.
USUAL_MEGABITS, USUAL_BITS_A_PIXEL = 10, 3.2
_PACKED = b"worldserve deflate\n"
_BLOCK_BYTES = 16 << 10
_SAMPLE_BYTES, _WORTH_PACKING = 16 << 10, 0.75


def pack(save: bytes) -> bytes:
    """Deflates pixels. A sample spares latents the attempt, which takes long and gains little."""
    sample = save[len(save) // 2 :][:_SAMPLE_BYTES]
    if len(zlib.compress(sample, 1)) > _WORTH_PACKING * len(sample):
        return save
    return _PACKED + zlib.compress(save, 1)


def unpack(blob: bytes) -> bytes:
    if not blob.startswith(_PACKED):
        return blob
    inflater = zlib.decompressobj()
    try:
        save = inflater.decompress(blob[len(_PACKED) :], MAX_SAVE_BYTES)
    except zlib.error:
        raise BadInputError("the save is damaged") from None
    if not inflater.eof:
        raise BadInputError(f"the save is truncated, or unpacks to over {MAX_SAVE_BYTES} bytes")
    return save


def _split(new: bytes, old: bytes, most_bytes: int) -> list[pb.Backup]:
    """Pieces that leave out what `old` has: a video world's saves share most of their window."""
    parts = [(list[pb.Stretch](), bytearray())]
    following = 0  # in `old`, the last block that was found there
    for at in range(0, len(new), _BLOCK_BYTES):
        block, (kept, fresh) = new[at : at + _BLOCK_BYTES], parts[-1]
        found = following if old.startswith(block, following) else old.find(block)
        if found < 0:
            fresh += block
            continue
        if fresh:
            parts.append((kept := [], bytearray()))
        kept.append(pb.Stretch(offset=found, length=len(block)))
        following = found + len(block)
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
    ) -> None:
        """In lockstep, `replayable` gives the steps that fit in some seconds.

        `respace` is told each new `every`.
        """
        self._description, self._replayable, self._respace = description, replayable, respace
        pixels = description.width * description.height * description.fps
        megabits = megabits or max(USUAL_MEGABITS, USUAL_BITS_A_PIXEL * pixels / 1e6)
        self._piece_bytes = math.ceil(megabits * 1e6 / 8 / description.fps)
        self._pieces: deque[pb.Backup] = deque()
        self._previous = b""  # which the client holds by the time that the next begins
        self.every = max(1, self._budget() // 2)  # frames; a guess until a size is known

    @property
    def is_sending(self) -> bool:
        return bool(self._pieces)

    async def offer(self, save: bytes) -> bool:
        """Begin to send it, unless an earlier one is still on its way."""
        if self.is_sending:
            return False
        await asyncio.to_thread(lambda: self.begin(pack(save)))
        self._respace(self.every)
        return True

    def begin(self, packed: bytes) -> None:
        self._pieces = deque(_split(packed, self._previous, self._piece_bytes))
        self._previous = packed
        self.every = max(len(self._pieces), self._budget() - len(self._pieces))

    def abandon(self) -> None:
        self._pieces.clear()
        self._previous = b""

    def next_piece(self) -> pb.Backup:
        return self._pieces.popleft()

    def _budget(self) -> int:
        """Frames that the client's newest whole backup may be behind."""
        fps, per_step = self._description.fps, self._description.frames_per_step
        frames = REALTIME_SECONDS * fps
        if self._replayable:
            frames = min(LOCKSTEP_SECONDS * fps, self._replayable(REPLAY_SECONDS) * per_step)
        return int(frames) - (per_step - 1)  # the engine rounds an interval up to whole steps
