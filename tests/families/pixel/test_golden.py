import json
import queue
import threading

import pytest
import torch
from safetensors import safe_open

from tests.families.pixel.worlds import FLAP, GLIDE
from tests.goldens import GOLDENS, golden_marks
from worldserve.engine.engine import Engine
from worldserve.engine.events import Drawn
from worldserve.engine.slots import Quotas
from worldserve.errors import NotServingError
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import NetworkConfig, PixelConfig
from worldserve.families.pixel.frames import patchify
from worldserve.families.pixel.model import PixelModel
from worldserve.families.pixel.network import Network
from worldserve.families.pixel.noise import NoiseDraw
from worldserve.families.pixel.plain import PlainStreamer
from worldserve.model.interface import Start
from worldserve.runtime.device import Runtime
from worldserve.worlds.flappy import FLAPPY

FOLDER = GOLDENS / "pixel"
TOLERANCE = 1e-4

pytestmark = [*golden_marks(FOLDER), pytest.mark.gpu]


class Golden:
    def __init__(self, predicts):
        with safe_open(FOLDER / "golden_pixel.safetensors", "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            stated = json.loads(file.metadata()["config"])
        sizes = NetworkConfig(
            predicts=predicts,
            **{k: v for k, v in stated.items() if k in NetworkConfig.model_fields},
        )
        sampling = {name: stated[name] for name in ("passes", "context_noise")}
        config = PixelConfig(name="golden", network=sizes, world=FLAPPY, **sampling)
        network = Network(sizes).requires_grad_(False)
        network.load_state_dict(
            {k.removeprefix("weights."): v for k, v in tensors.items() if k.startswith("weights.")}
        )
        self.start, self.draw_noise, self.push_noise, self.expected = (
            patchify(tensors[name].movedim(1, -1), sizes.patch)
            for name in (
                "input.start",
                "input.draw_noise",
                "input.push_noise",
                f"output.{predicts}",
            )
        )
        self.keys = tensors["input.keys"]
        # On the scale of bytes, but not rounded to them.
        start_frames = (tensors["input.start"].movedim(1, -1) + 1) * 127.5
        self.checkpoint = Checkpoint(
            config, network, start_frames[None], self.keys[None, : len(self.start)]
        )
        self.noise = torch.cat([self.draw_noise, self.push_noise]).flatten()

    def draw(self, seed, index):
        """In place of `NoiseTable`: the file's own noise."""
        values, draws, pushes = self.start[0].numel(), len(self.draw_noise), len(self.push_noise)
        push = draws + (len(self.start) - 1 + index) % pushes
        return NoiseDraw((index - 1) % draws * values, push * values, 0)


@pytest.fixture(params=["slope", "frame"])
def golden(request):
    return Golden(request.param)


def test_the_reference(golden):
    streamer = PlainStreamer(golden.checkpoint.network, golden.checkpoint.config)
    frames = list(golden.start)
    for number, key in enumerate(golden.keys):
        if number >= len(golden.start):
            frames.append(
                streamer.draw(key, key * 0, golden.draw_noise[number - len(golden.start)])
            )
        streamer.push(frames[number], key, golden.push_noise[number])
    assert (torch.stack(frames[len(golden.start) :]) - golden.expected).abs().max() <= TOLERANCE


@pytest.mark.parametrize("path", [{}, {"compile": True}, {"onnx": True}], ids=str)
@pytest.mark.slow
def test_the_engine_with_sessions_of_different_ages(golden, device, path):
    if "onnx" in path and device.type != "cpu":
        pytest.skip("a GPU runs torch")
    torch.compiler.reset()
    model = PixelModel(golden.checkpoint, Runtime(device, **path), slots=3, noise_table=golden)
    drawn_errors, sizes = queue.SimpleQueue(), []

    def deliver(outputs):
        for row, (_, event) in enumerate(outputs):
            if isinstance(event, Drawn):
                drawn = model.runner.frames[row].cpu()
                drawn_errors.put((drawn - golden.expected[event.picture.index - 1]).abs().max())
                if event.picture.index == 7 and len(sessions) < 3:
                    join()

    def join():
        """Each session joins when the one before it is 7 frames old."""
        sessions.append(engine.open(print, realtime=False, start=Start()))
        for number, key in enumerate(keys):
            engine.input(sessions[-1], FLAP if key else GLIDE, number)

    engine = Engine(model, deliver, Quotas(), sizes.append)
    sessions, keys = [], golden.keys[len(golden.start) :]
    join()
    thread = threading.Thread(target=engine.run)
    thread.start()
    try:
        errors = [drawn_errors.get(timeout=60) for _ in range(3 * len(keys))]
    finally:
        engine.stop(NotServingError("done"))
        thread.join()
    assert torch.stack(errors).max() <= TOLERANCE
    assert set(sizes) == {1, 2, 3}
