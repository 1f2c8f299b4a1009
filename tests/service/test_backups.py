import itertools
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.stand_in import StandIn
from tests.wire import RawGrpc, content
from worldserve.errors import BadInputError
from worldserve.model.interface import Snapshot
from worldserve.model.saves import MAX_SAVE_BYTES
from worldserve.service import compact_saves
from worldserve.service.backups import Backups
from worldserve.service.compact_saves import pack
from worldserve_client.journal import Journal
from worldserve_client.v1 import world_pb2 as pb


def unpack(blob):
    return compact_saves.unpack(blob, StandIn().description)


def test_pixels_are_packed_and_latents_are_left():
    pixels, latents = bytes(range(256)) * 999, np.random.default_rng(0).bytes(99_999)
    assert len(pack(pixels)) < len(pixels) / 10
    assert pack(latents) == latents
    assert [unpack(pack(save)) for save in (pixels, latents)] == [pixels, latents]


@pytest.mark.parametrize(
    ("blob", "cause"),
    [
        (pack(bytes(9999))[:-5], "truncated"),
        (pack(bytes(9999))[:20] + zlib.compress(b"")[::-1], "damaged"),
        (pack(bytes(MAX_SAVE_BYTES + 1)), "unpacks to over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_backup_is_refused(blob, cause):
    with pytest.raises(BadInputError, match=cause):
        unpack(blob)


@given(st.integers(1, 4_000_000), st.sampled_from([(1, 30), (12, 16), (12, 25)]))
def test_backups_keep_to_their_rate_and_small_ones_to_a_second(size, rhythm):
    per_step, fps = rhythm
    backups = Backups(StandIn(frames_per_step=per_step, fps=fps).description, 10)
    backups.begin(Snapshot(lambda: np.random.default_rng(0).bytes(size)))
    pieces = [backups.next_piece()]
    while backups.is_sending:
        pieces.append(backups.next_piece())
    assert sum(len(each.piece) for each in pieces) == size
    assert [each.last for each in pieces] == [False] * (len(pieces) - 1) + [True]
    assert len(pieces[0].piece) * fps * 8 <= 10.01e6
    interval = -(-backups.every // per_step) * per_step
    assert interval >= len(pieces)
    if size <= 300_000:
        assert interval + len(pieces) - 1 <= fps


@given(
    st.lists(st.tuples(st.integers(0, 400_000), st.integers(1, 300_000)), min_size=1, max_size=4)
)
def test_a_client_rebuilds_each_backup_from_what_it_lacks(windows):
    stream, journal = np.random.default_rng(0).bytes(700_000), Journal(realtime=True)
    backups, held = Backups(StandIn().description, 10), range(0)
    for number, (first, length) in enumerate(windows):
        save = b"%d" % number + stream[first : first + length]
        backups.begin(Snapshot(lambda save=save: save))
        sent = 0
        while backups.is_sending:
            journal.add_piece(piece := backups.next_piece())
            sent += len(piece.piece)
        assert journal.start.save == save
        shared = range(max(first, held.start), min(first + length, held.stop))
        assert sent <= len(save) - len(shared) + 2 * 16_384
        held = range(first, first + length)


@pytest.mark.parametrize(("size", "fps", "steps"), [((832, 480), 16, 4), ((640, 352), 25, 2)])
def test_by_default_a_video_world_is_soon_backed_up_at_every_step(size, fps, steps):
    chunk_bytes = 3 * 16 * size[0] * size[1] // 64 * 2
    settings = {"save_bytes": steps * chunk_bytes, "save_steps": steps}
    model = StandIn(frames_per_step=12, fps=fps, size=size, **settings)
    backups, model.worlds[0] = Backups(model.description, None), {"index": 0}
    for _ in range(3):
        backups.begin(model.snapshot(0))
        model.worlds[0]["index"] += -(-backups.every // 12) * 12
    assert backups.every <= 12


@pytest.mark.slow
def test_a_backup_is_of_the_frame_before_it_and_a_hand_over_frees_the_slot(server):
    with RawGrpc(server) as stream, RawGrpc(server) as heir:
        assert stream.open(mode=pb.MODE_REALTIME, credit=20, backups=True).opened.backups
        pairs = itertools.pairwise(iter(stream.receive, None))
        frame, backup = next((a.frame, b.backup) for a, b in pairs if b.HasField("backup"))
        assert backup.last
        assert heir.open(start={"save": backup.piece}).opened.frame.data == frame.data
        assert heir.ask(hand_over={}).saved.draining
        assert heir.ending().code == "UNAVAILABLE"
        assert (server.playing(), content(frame)["index"]) == (1, frame.index)
