"""A stand-in model that writes what it was told into its frames, and fails when prompted to.

`python -m tests.stand_in serve` is the real command, with tests/site on its path, where this family
has its entry point. It takes every kind of control, and like a GPU it leaves the host's cores free
while it works.
"""

import json
import os
import sys
import threading
import time
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
from safetensors import SafetensorError

from tests.h100_stand_in import H100StandIn
from worldserve import (
    BadInputError,
    Description,
    Diverged,
    Key,
    Picture,
    Scene,
    SlotModel,
)
from worldserve.model import saves
from worldserve.model.interface import Compact, Snapshot

PROGRAM = [sys.executable, "-m", "tests.stand_in"]
KEYS = (Key(name="jump", bindings=("Space",), momentary=True), Key(name="left", bindings=("KeyA",)))


def told(image):
    """What the model knew when it drew a losslessly sent frame."""
    return json.loads(image.tobytes().partition(b"\0")[0])


def frame_at(film, index):
    """Forwards and then backwards, so that there is no cut."""
    last = len(film) - 1
    return film[last - abs(index % (2 * last) - last)]


class StandIn(SlotModel):
    def __init__(
        self, slots=8, fixed=0.0, each=0.0, backdrop=None, frames_per_step=1, max_batch=16,
        fps=30.0, size=(128, 128), start_images=2, decode_seconds=None, save_bytes=0,
        open_seconds=0.0, save_steps=1, takes_mouse=True, slow_steps=0, compact_frames=0,
        part_bytes=0, film=None,
    ):  # fmt: skip
        """With `decode_seconds`, it is like a video world: late pictures, a short first step.

        With `film`, a .npy file of frames, it replays those and writes nothing into them.
        """
        self._film = np.load(film) if film else None
        size = self._film.shape[2:0:-1] if film else size
        self._decode_seconds, self._open_seconds = decode_seconds, open_seconds
        self.compact_frames, self._part_bytes = compact_frames, part_bytes
        self._save_bytes, self._save_steps = save_bytes, save_steps
        self.slots, self.max_batch = slots, min(slots, max_batch)
        self.description = Description(
            name="stand-in", title="<b>Stand-in</b>", width=size[0], height=size[1], aspect=1.5,
            fps=fps, keys=KEYS, frames_per_step=frames_per_step, start_images=start_images,
            takes_mouse=takes_mouse, takes_prompt=True, views=("near", "far"),
        )  # fmt: skip
        delays = iter([0.2] * slow_steps)
        self._cost = lambda batch: fixed + each * batch + next(delays, 0)
        self._backdrop = np.full((*size[::-1], 3), 80, np.uint8) if backdrop is None else backdrop
        self.worlds, self._device_error = {}, None

    def prepare_start(self, start):
        return self.prepare_prompt(start.prompt)

    def prepare_prompt(self, text):
        """A prompt "after PATH" takes until that file exists. Each prompt is logged."""
        prompt = text or ""
        if prompt:
            print(f"preparing {prompt!r} on {threading.current_thread().name}", flush=True)
        if prompt == "forbidden":
            raise BadInputError("the encoder refuses that prompt")
        if prompt == "no memory":
            raise RuntimeError("CUDA out of memory")
        deadline = time.monotonic() + 60
        while prompt.startswith("after ") and time.monotonic() < deadline:
            if Path(prompt.removeprefix("after ")).exists():
                break
            time.sleep(0.01)
        return "prepared", text

    def open(self, slot, start):
        assert start.prepared == ("prepared", start.prompt)
        time.sleep(self._open_seconds)
        if start.prompt == "bug":
            raise KeyError("a bug in open")
        world = {"seed": start.seed, "index": 0, "history": 0, "prompt": start.prompt}
        world |= {"view": start.view, "images": len(start.images)}
        try:
            if start.save and not start.save.startswith(b'{"'):  # from a compact backup
                world = json.loads(saves.load(start.save)["world"].tobytes())
            elif start.save:
                world = json.loads(start.save[: len(start.save) - self._save_bytes])
                if not start.save.endswith(self._padding(world)):
                    raise BadInputError("the save is damaged")
            self.worlds[slot] = world
        except (ValueError, SafetensorError):
            raise BadInputError("that is not a save") from None
        image = start.images[-1] if start.images else self._picture(world).image
        return world["seed"], Picture(image, world["index"], False)

    def step(self, slots, actions):
        time.sleep(self._cost(len(slots)))
        return [
            self._advance(self.worlds[slot], action)
            for slot, action in zip(slots, actions, strict=True)
        ]

    def _advance(self, world, action):
        assert action.prompt is None or action.prepared == ("prepared", action.prompt)
        match action.prompt:
            case "device error":
                self._device_error = RuntimeError("CUDA error: an illegal memory access")
                raise self._device_error
            case "bug":
                raise KeyError("a bug in step")
            case "exit":
                raise SystemExit
            case "hang":
                time.sleep(120)
            case "nan":
                return Diverged()
        keys = sorted(action.keys)
        world |= {"keys": keys, "mouse": action.mouse, "prompt": action.prompt or world["prompt"]}
        world["history"] = zlib.crc32(str(keys).encode(), world["history"])
        pictures, count = [], self.description.frames_per_step
        is_video = self._decode_seconds is not None
        for _ in range(count - 3 if is_video and not world["index"] else count):
            world["index"] += 1
            pictures.append(self._picture(world))
        return list(map(self._decode_late, pictures)) if is_video else pictures

    def _decode_late(self, picture):
        image, ready = np.zeros_like(picture.image), time.monotonic() + self._decode_seconds

        def wait():
            assert threading.current_thread().name != "MainThread"
            time.sleep(max(0, ready - time.monotonic()))
            image[:] = picture.image

        return replace(picture, image=image, wait=wait)

    def _picture(self, world):
        if self._film is not None:
            return Picture(frame_at(self._film, world["index"]), world["index"], False)
        image, text = self._backdrop.copy(), json.dumps(world).encode() + b"\0"
        image.reshape(-1)[: len(text)] = np.frombuffer(text, np.uint8)
        return Picture(image, world["index"], world["prompt"] == "end")

    def wait(self):
        if self._device_error:
            raise self._device_error

    def scene(self, slot):
        world = self.worlds[slot]
        return Scene(
            world.get("prompt") or "", world.get("view") or "near", bool(world.get("images"))
        )

    def fork(self, source, target):
        assert target not in self.worlds, "a slot was given out twice"
        assert self.worlds[source]["prompt"] != "no copies", "a bug in fork"
        self.worlds[target] = dict(self.worlds[source])

    def save(self, slot):
        assert self.worlds[slot].get("prompt") != "no copies", "a bug in save"
        return json.dumps(self.worlds[slot]).encode() + self._padding(self.worlds[slot])

    def snapshot(self, slot):
        """Compact as a pixel world's, or as LongLive's: a sink, and three steps' latents."""
        if not (self.compact_frames or self._part_bytes):
            return super().snapshot(slot)
        world, size = dict(self.worlds[slot]), self._part_bytes
        text, step = json.dumps(world).encode(), world["index"] // self.description.frames_per_step

        def compact():
            sizes = [(0, 2 * size), *((n, size) for n in range(max(2, step - 2), step + 1))]
            parts = [np.random.default_rng(seed).bytes(count) for seed, count in sizes if count]
            save = saves.save({"world": np.frombuffer(text, np.uint8)})
            return Compact(save, parts, [self._backdrop] * self.compact_frames)

        return Snapshot(lambda: text + self._padding(world), compact)

    def _padding(self, world):
        """As a window of latents: one part for each of the last `save_steps` steps."""
        if not self._save_bytes:
            return b""
        first = world["index"] // self.description.frames_per_step
        rngs = map(np.random.default_rng, range(first, first + self._save_steps))
        return b"".join(rng.bytes(self._save_bytes // self._save_steps) for rng in rngs)

    def close(self, slot):
        self.worlds.pop(slot, None)


def from_environment(slots):
    settings = json.loads(os.environ.get("STAND_IN", "{}"))
    time.sleep(settings.pop("loading_seconds", 0))
    if settings.pop("h100", False):
        return H100StandIn(slots or 128, **settings)
    if settings.pop("game_like", False):
        settings["takes_mouse"] = False
        from worldserve.families.pixel.checkpoint import load_checkpoint

        settings["backdrop"] = load_checkpoint("flappy-mini").start_frames[0, -1].numpy()
    if settings.pop("photo_like", False):  # smooth shapes under grain, which JPEG finds hard
        rng, size = np.random.default_rng(0), tuple(settings["size"])
        shapes = PIL.Image.fromarray(rng.integers(30, 226, (30, 52, 3), np.uint8)).resize(size)
        settings["backdrop"] = (
            (shapes + rng.normal(0, 4, (*size[::-1], 1))).clip(0, 255).astype(np.uint8)
        )
    return StandIn(slots or 64, **settings)


if __name__ == "__main__":
    from worldserve import cli
    from worldserve.engine import engine, seats, slots
    from worldserve.service import limits

    sys.path.append(str(Path(__file__).with_name("site")))
    os.environ["WORLDSERVE_MODEL"] = "random:stand-in"
    if "IMPATIENT" in os.environ:  # the stated waits, cut short
        engine.HUNG_SECONDS = slots.PARK_SECONDS = limits.OPEN_SECONDS = 1.0
    seats.UNPRESSED_SECONDS = float(os.environ.get("UNPRESSED", seats.UNPRESSED_SECONDS))
    cli.main()
