"""What real-time backups cost, and what a restore from one changes.

`python -m tests.benchmarks.backups [PART ...]`. It counts bytes and CPU time, so the machine need
not be quiet.
"""

import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch

from tests.families.wan.worlds import LOOK, WALK, begin, play, small_checkpoint
from worldserve.engine.events import Drawn, Opened
from worldserve.families.wan import quantising, state
from worldserve.families.wan.config import ROWS_A_FRAME, TIME_STRIDE
from worldserve.families.wan.controls import TAIL_ROWS
from worldserve.families.wan.model import WanModel, describe
from worldserve.families.wan.presets import PRESETS
from worldserve.model.interface import Action, Picture, Scene, Start
from worldserve.model.registry import load_model
from worldserve.recording.flappy.autopilot import Autopilot
from worldserve.runtime.device import Runtime
from worldserve.service.backups import Backups
from worldserve.service.codecs import Encoder
from worldserve.service.compact_saves import unpack
from worldserve_client.decoding import Decoder
from worldserve_client.journal import Journal
from worldserve_client.v1 import world_pb2 as pb

CPU = Runtime(torch.device("cpu"))
MOVES = Action(), Action(frozenset({"flap"}))
# The state and the frames of DIAMOND's Atari worlds, on a network that is quick to step.
ATARI = "random:diamond-atari-tiny", "height=64", "width=64", "lstm_dim=512"
RESTORE_EVERY, COMPARED = 26, 8
CODECS = {
    "exact": {"codec": pb.CODEC_RAW},
    "JPEG at 90": {"codec": pb.CODEC_JPEG},
    "video at 90": {"codec": pb.CODEC_VIDEO},
    "video at 55": {"codec": pb.CODEC_VIDEO, "quality": 55},
    "video at 11": {"codec": pb.CODEC_VIDEO, "quality": 11},  # the least that a thin line gets
}


def load(name, *changes, runtime=CPU):
    model = load_model(name, runtime, 2, changes)
    model.warm_up()
    return model


def steps_of(model, count):
    """A model's pictures, step by step, each with the function that takes its snapshot."""
    picture, pilot = model.open(0, model.prepare(Start()))[1], Autopilot()
    for _ in range(count):
        move = MOVES[pilot(picture.image)] if "flap" in model.description.key_names else Action()
        (picture,) = model.advance([0], [move])[0]
        yield [picture], lambda: model.snapshot(0)


def latent_steps(config, count):
    """As `steps_of`, from a full window, as after a save. No latents compress worse than noise."""
    size, rows = config.world, torch.zeros(ROWS_A_FRAME, config.columns)
    by_image = config.network.context == "image"
    image = np.zeros((size.height, size.width, 3), np.uint8) if by_image else None
    world = state.SessionState(0, "", "", "", image, torch.zeros(TAIL_ROWS, config.columns))
    for step in range(-config.chunks_to_fill, count):
        for _ in range(config.chunk):
            world.past[world.next_frame] = state.LatentFrame(torch.randn(config.latent_shape), rows)
            if len(world.past) > config.window:
                del world.past[list(world.past)[config.sink]]
        pictures = [Picture(image, 0)] * (config.chunk * TIME_STRIDE)
        if step >= 0:
            yield pictures, lambda: state.to_snapshot(world, config, "0" * 32, image)


def rate(model, steps, compact):
    """Backups as the engine and a stream space them, from the first on that repeats nothing new."""
    backups = Backups(model.description, None, held_frames=model.compact_frames)
    backups.see(Opened(0, "", Drawn(None), Scene()))
    frames = since = restorable = 0
    behind = []  # frames that a kill would lose, at each frame
    begun = []  # the frame, the bytes and both threads' seconds of each

    def send():
        nonlocal restorable
        behind.append(frames - restorable)
        if backups.is_sending:
            begun[-1][1] += (piece := backups.next_piece()).ByteSize()
            restorable = begun[-1][0] if piece.last else restorable

    for pictures, take in steps:
        for picture in pictures:
            backups.see(Drawn(picture))
            frames, since = frames + 1, since + 1
            send()
        if since >= backups.every:
            since, times = 0, [time.thread_time()]
            snapshot = take()
            times.append(time.thread_time())
            if not backups.is_sending:
                backups.begin(snapshot if compact else replace(snapshot, compact=None))
                begun.append([frames, 0, *np.diff([*times, time.thread_time()])])
                send()
    steady = np.array(begun[len(begun) // 2 - 1 : -1])
    seconds = (steady[-1, 0] - steady[0, 0]) / (fps := model.description.fps)
    sent, device, worker = steady[1:, 1:].sum(axis=0) / seconds
    return (
        f"{sent:,.0f} B/s ({sent * 8e-3:,.1f} kbit/s); CPU a second: device thread "
        f"{device * 1e3:.2f} ms, worker {worker * 1e3:.2f} ms; a kill loses at most "
        f"{max(behind[len(behind) // 2 :]) / fps:.2f} s, and at first {max(behind) / fps:.2f} s"
    )


def rates():
    """DIAMOND's random weights draw noise, so its figures are upper bounds."""
    models = {
        "flappy-mini": (("flappy-mini",), 160),
        "flappy-mini with flappy-base's 15 frames": (("flappy-mini", "memory=15"), 160),
        "docs/examples/drift.py": (("docs/examples/drift.py:Drift",), 160),
        "DIAMOND Atari": (ATARI, 80),
    }
    for name, (arguments, count) in models.items():
        model = load(*arguments)
        for compact in (False, True):
            figures = rate(model, steps_of(model, count), compact)
            print(f"{name}, {'compact' if compact else 'exact'}: {figures}", flush=True)


def video_rates():
    for name in ("longlive", "self-forcing", "matrix-game-universal"):
        model = SimpleNamespace(description=describe(PRESETS[name]), compact_frames=0)
        for compact in (False, True):
            figures = rate(model, latent_steps(PRESETS[name], 30), compact)
            print(f"{name}, {'compact' if compact else 'exact'}: {figures}", flush=True)


class Client:
    """Plays slot 0 through a server's encoder and backups, and a client's decoder and journal."""

    def __init__(self, model, options, start):
        self.model, self.journal = model, Journal(realtime=True)
        self.encode = Encoder(opening := pb.Open(**options), model.description)
        world = {"width": model.description.width, "height": model.description.height}
        self.decode = Decoder(pb.Opened(world=world, video=self.encode.video), opening.codec)
        self.backups = Backups(model.description, None, held_frames=model.compact_frames)
        self.picture = model.open(0, start)[1]
        self._receive(is_first=True)

    def step(self, move):
        (self.picture,) = self.model.advance([0], [move])[0]
        self._receive(is_first=False)

    def back_up(self):
        self.backups.begin(self.model.snapshot(0))
        while self.backups.is_sending:
            self.journal.add_piece(self.backups.next_piece())
        return Start(save=unpack(self.journal.start.save, self.model.description))

    def _receive(self, is_first):
        self.backups.see(Drawn(self.picture))
        data = self.encode(self.picture.image, is_first=is_first)
        self.journal.hold(self.decode(pb.Frame(data=data)), self.backups.held_frames)


def game(model, options, seed, frames, errors):
    """Frames survived, with a restore at each backup. The autopilot sees the exact frames."""
    client, pilot, expected = Client(model, options, Start(seed=seed)), Autopilot(), []
    for frame in range(1, frames + 1):
        client.step(move := MOVES[pilot(client.picture.image)])
        if frame > RESTORE_EVERY and len(expected) < COMPARED:  # slot 1 was never restored
            expected.append(model.advance([1], [move])[0][0].image.astype(int))
            errors[len(expected) - 1].append(np.abs(client.picture.image - expected[-1]).mean())
        if client.picture.ended:
            return frame
        if frame % RESTORE_EVERY == 0:
            model.fork(0, 1)
            client, expected = Client(model, options, client.back_up()), []
    return frames


def pixels():
    restores(Runtime.choose("cpu"), games=6, frames=312)


def pixels_in_bf16():
    """The default's 8-bit rounding hides what a codec adds."""
    restores(replace(CPU, dtype=torch.bfloat16), games=1, frames=88)


def restores(runtime, games, frames):
    model = load("flappy-mini", runtime=runtime)
    for name, options in CODECS.items():
        errors = [[] for _ in range(COMPARED)]
        survived = [game(model, options, seed, frames, errors) for seed in range(games)]
        print(
            f"{name}: {len(errors[0])} restores, {sum(n < frames for n in survived)} of "
            f"{games} games ended early; error of 255 in the next frame {np.mean(errors[0]):.3f}, "
            f"and in frame {COMPARED} {np.mean(errors[-1]):.3f}",
            flush=True,
        )


def latents():
    """As shares of the latents' size. The network is tiny and random."""
    noise = np.random.default_rng(0).standard_normal((16, 60, 104), np.float32)
    for bits in (state.WINDOW_BITS, state.SINK_BITS):
        error = quantising.decode(quantising.encode(noise, bits), noise.shape) - noise
        print(f"white noise in {bits:g} bits: {error.std():.3f}")
    model = WanModel(small_checkpoint(), CPU, slots=3)
    begin(model, 0)
    play(model, 0, [WALK] * 10)
    (backups := Backups(model.description, None)).begin(model.snapshot(0))
    journal = Journal(realtime=True)
    while backups.is_sending:
        journal.add_piece(backups.next_piece())
    begin(model, 1, save=model.save(0))
    begin(model, 2, save=unpack(journal.start.save, model.description))
    went, *restored = (play(model, slot, [LOOK] * 10)[0] for slot in range(3))
    for name, goes in zip(("a save", "a backup"), restored, strict=True):
        first, last = ((went - goes)[at].norm() / went[at].norm() for at in np.s_[:3, -3:])
        print(f"after {name}: next chunk {first:.2g}, tenth chunk {last:.2g}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (rates, video_rates, pixels, pixels_in_bf16, latents)}
    for name in sys.argv[1:] or parts:
        parts[name]()
