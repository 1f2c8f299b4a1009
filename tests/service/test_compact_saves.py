"""Backups that leave out the frames that a client holds, from the model to the client and back."""

import io

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families.pixel.worlds import script, small_checkpoint
from tests.model.examples import DRIFT
from worldserve.engine.events import Drawn, Opened
from worldserve.errors import BadInputError
from worldserve.families.pixel.model import PixelModel
from worldserve.model import saves
from worldserve.model.interface import Action, Scene, Start
from worldserve.model.registry import load_model
from worldserve.runtime.device import Runtime
from worldserve.service.backups import Backups
from worldserve.service.compact_saves import unpack
from worldserve_client.frame import Frame
from worldserve_client.journal import Journal
from worldserve_client.v1 import world_pb2 as pb

CPU = Runtime(torch.device("cpu"))


class Player:
    """A model's slot 0, its backups and a client's journal, with frames that travel raw."""

    def __init__(self, model, *, lockstep=False, holds_frames=True, **start):
        self.model, self.journal = model, Journal(realtime=not lockstep)
        replayable = (lambda seconds: 100) if lockstep else None
        held = model.compact_frames * holds_frames
        self.backups = Backups(model.description, None, replayable, held_frames=held)
        self.begin(**start)

    def begin(self, **start):
        seed, picture = self.model.open(0, self.model.prepare(Start(**start)))
        self._send(Opened(seed, "", Drawn(picture), Scene()), picture)

    def play(self, actions):
        for action in actions:
            for picture in self.model.advance([0], [action])[0]:
                self._send(Drawn(picture), picture)

    def back_up(self):
        """The pieces that were sent."""
        self.backups.begin(self.model.snapshot(0))
        pieces = []
        while self.backups.is_sending:
            pieces.append(self.backups.next_piece())
            self.journal.add_piece(pieces[-1])
        return pieces

    @property
    def save(self):
        return unpack(self.journal.start.save, self.model.description)

    def _send(self, event, picture):
        self.backups.see(event)
        frame = Frame.of(pb.Frame(data=picture.image.tobytes()), picture.image.shape)
        self.journal.hold(frame, self.backups.held_frames)
        frame.image[:] = 0  # a caller may draw on its frames


def size(pieces):
    return sum(piece.ByteSize() for piece in pieces)


@pytest.fixture(scope="module")
def pixels():
    return PixelModel(small_checkpoint(size=32, patch=16, depth=1, memory=15), CPU, slots=2)


@settings(max_examples=15, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 18)), min_size=1, max_size=3))
def test_a_pixel_backup_brings_only_the_frames_that_the_client_lacks(pixels, stretches):
    player, seen = Player(pixels), 1
    for restarts, steps in stretches:
        if restarts:
            player.begin(save=pixels.save(0))
        player.play(script(steps, steps))
        seen = (1 if restarts else seen) + steps
        pieces = player.back_up()
        ours, theirs = saves.load(pixels.save(0)), saves.load(player.save)
        held = min(seen, len(ours["frames"]))
        assert pieces[0].frames == held
        assert (theirs["frames"][-held:] == ours["frames"][-held:]).all()
        assert theirs["frames"].shape == ours["frames"].shape
        if held == len(ours["frames"]):
            assert player.save == pixels.save(0)
            assert size(pieces) < 500
        picture = pixels.open(1, Start(save=player.save))[1]
        assert (picture.image == ours["frames"][-1]).all()


def test_a_thin_network_does_not_hold_back_a_pixel_backup(pixels):
    (player := Player(pixels)).play(script(15, 15))
    player.backups.begin(pixels.snapshot(0))
    assert player.backups.next_piece(most_bytes=20).last


@pytest.mark.parametrize("client", [{"lockstep": True}, {"holds_frames": False}])
def test_lockstep_and_older_clients_are_sent_the_exact_save(pixels, client):
    player = Player(pixels, **client)
    player.play(script(0, 16))
    assert not any(piece.frames for piece in player.back_up())
    assert player.save == pixels.save(0)


def test_a_tensor_models_backup_has_its_exact_state_and_not_its_picture():
    player = Player(model := load_model(DRIFT, CPU, 2))
    player.play([Action()] * 3)
    assert size(player.back_up()) < model.session_bytes + 500
    model.open(1, Start(save=player.save))
    assert model.save(1) == model.save(0)


def picture_file(side=32, **options):
    PIL.Image.new("RGB", (side, side)).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([], "another model|damaged"),
        ([picture_file()] * 14, "frames and actions are damaged"),
        ([picture_file()] * 2000, "too many frames"),
        ([picture_file(48)] * 15, "another model, whose frames are 48 by 48"),
        ([picture_file(progressive=True)] * 15, "progressive"),
        ([picture_file()[:-40]] * 15, "a frame of the save is damaged"),
        ([b"junk"] * 15, "a frame of the save is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_backup_with_the_wrong_frames_is_refused(pixels, frames, cause):
    player = Player(pixels)
    player.play(script(0, 15))
    (piece,) = player.back_up()
    blob = piece.piece + pb.CompactSave(frames=frames).SerializeToString()
    with pytest.raises(BadInputError, match=cause):
        pixels.open(1, Start(save=unpack(blob, pixels.description)))


def test_a_truncated_backup_is_refused(pixels):
    player, rng = Player(pixels), np.random.default_rng(0)
    player.play(script(0, 1))
    player.back_up()
    whole = player.journal.start.save
    for end in rng.integers(1, len(whole), 40):
        with pytest.raises(BadInputError):
            pixels.open(1, Start(save=unpack(whole[:end], pixels.description)))
