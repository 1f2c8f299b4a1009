"""A TensorModel behind the slot interface, with no server."""

import random
import re
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.model.examples import DRIFT, Buggy, Dot, Film, GlobalNoise, HugeState, dot_at
from worldserve import Action, BadInputError, Description, Diverged, Failed, Runtime, Start, Step
from worldserve.model import saves, tensor_compiling, tensor_slots
from worldserve.model.interface import random_action
from worldserve.model.registry import load_model
from worldserve.model.tensor_slots import TensorSlots
from worldserve.model.trial_play import Trace, begin, play, step_together
from worldserve.runtime.noise import frame_stream, normal_rows, normal_table, scramble

CPU = Runtime(torch.device("cpu"))
IDLE, BUG, NAN = Action(), Action(frozenset({"bug"})), Action(frozenset({"nan"}))


@pytest.fixture(scope="module")
def dots():
    return TensorSlots(Dot(), CPU, 4), TensorSlots(Dot(), CPU, 1)


@settings(max_examples=25)
@given(st.randoms(use_true_random=False))
def test_any_mix_of_batches_forks_and_saves_equals_playing_alone(dots, rng):
    model, lone = dots
    lives = {slot: (rng.getrandbits(64), []) for slot in range(4)}
    for slot, (seed, _) in lives.items():
        begin(model, slot, Start(seed))
    for _ in range(12):
        source, target = rng.sample(range(4), 2)
        if (roll := rng.random()) < 0.3:
            if roll < 0.15:
                model.fork(source, target)
            else:
                begin(model, target, Start(save=model.save(source)))
            lives[target] = lives[source][0], list(lives[source][1])
        slots = rng.sample(range(4), rng.randint(1, 4))
        step_together(model, moves := {s: random_action(model.description, rng) for s in slots})
        for slot, action in moves.items():
            lives[slot][1].append(action)
    for slot, (seed, script) in lives.items():
        begin(lone, 0, Start(seed))
        play(lone, 0, script)
        assert lone.save(0) == model.save(slot)


def test_noise_is_normal_and_unrelated_between_seeds_frames_and_draws():
    streams = [frame_stream(scramble(seed), frame) for seed in range(200) for frame in range(200)]
    table = normal_table()
    first, second = (
        normal_rows(table, torch.tensor(streams), draws, 2)[0].view(200, 200, 2) for draws in (0, 1)
    )
    assert abs(first.mean()) < 0.03
    assert abs(first.std() - 1) < 0.03
    pairs = (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]), (first, second), first.unbind(2)
    assert all(abs((a * b).mean()) < 0.03 for a, b in pairs)
    long, draws = normal_rows(table, torch.tensor(streams[:2]), 0, 3_000_000)
    assert (long.shape, draws) == ((2, 3_000_000), 3)


@pytest.mark.gpu
def test_several_frames_a_step_with_a_mouse_and_start_images(device):
    model = TensorSlots(Film(lasts=5), Runtime(device), 2)
    images = tuple(np.full((8, 16, 3), shade, np.uint8) for shade in (9, 40))
    assert begin(model, 0, Start(images=images)).steps[0][0].image.max() == 40
    steps = play(model, 0, [Action(mouse=(4, 1))] * 3).steps
    pictures = [picture for step in steps for picture in step]
    assert [(p.index, p.info["number"], p.image.max()) for p in pictures] == [
        (number, number, 40 + number) for number in range(1, 10)
    ]
    assert [p.reward for p in pictures] == [0, 0, 1] * 3
    assert [p.info["right"] for p in pictures] == [4] * 3 + [8] * 3 + [12] * 3
    assert [p.ended for p in pictures] == [False] * 4 + [True] * 5
    (restored,) = begin(model, 1, Start(save=model.save(0))).steps[0]
    assert (restored.index, restored.ended, restored.image.max()) == (9, True, 49)
    assert model.save(1) == model.save(0)


@pytest.mark.parametrize(("action", "kind"), [(BUG, Failed), (NAN, Diverged)])
def test_one_worlds_failure_leaves_its_batch_as_if_it_had_played_alone(action, kind, caplog):
    model = TensorSlots(Buggy(), CPU, 4)
    for slot in range(4):
        begin(model, slot, Start(5))
        play(model, slot, [IDLE])
    results = model.advance([0, 1, 2], [IDLE, action, IDLE])
    assert [type(result) for result in results] == [list, kind, list]
    play(model, 3, [IDLE])
    assert model.save(0) == model.save(2) == model.save(3)
    assert ('raise KeyError("a wrong key")' in caplog.text) == (kind is Failed)


def test_a_model_that_draws_into_one_buffer_does_not_change_frames_that_wait_to_be_sent():
    class Thrifty(Dot):
        buffer = torch.zeros(32, 8, 16, 3, dtype=torch.uint8)

        def step(self, state, inputs):
            step = super().step(state, inputs)
            return Step(
                step.state, self.buffer[: len(step.frames)].copy_(step.frames), info=step.info
            )

    (model := TensorSlots(Thrifty(), CPU, 2)).warm_up()
    begin(model, 0, Start(1))
    pictures = [model.advance([0], [Action(frozenset({"right"}))])[0][0] for _ in range(5)]
    shown = dot_at(torch.tensor([picture.info["x"] for picture in pictures]))
    assert np.array_equal([picture.image for picture in pictures], shown)


def test_saves_that_do_not_fit_are_refused_and_change_nothing():
    class Careful(Dot):
        def check_state(self, state):
            if state["x"] < 0:
                raise BadInputError("x is negative")

    model, other = TensorSlots(Careful(), CPU, 1), TensorSlots(Film(), CPU, 1)
    for each in (model, other):
        begin(each, 0, Start(1))
    before = model.save(0)
    arrays = saves.load(before)
    negative = np.frombuffer(np.float32(-1).tobytes(), np.uint8)
    refusals = {
        "another model": other.save(0),
        "truncated": before[:-9],
        "does not fit": saves.save(arrays | {"state": np.zeros(5, np.uint8)}),
        "x is negative": saves.save(arrays | {"state": negative}),
    }
    for cause, blob in refusals.items():
        with pytest.raises(BadInputError, match=cause):
            begin(model, 0, Start(save=blob))
    assert model.save(0) == before


def test_a_state_too_large_to_save_still_plays_and_forks():
    model = TensorSlots(HugeState(), CPU, 2)
    begin(model, 0, Start(1))
    model.fork(0, 1)
    assert not play(model, 0, [IDLE]).difference(play(model, 1, [IDLE]))
    assert not model.can_save


@pytest.fixture
def _compiling_wins(monkeypatch):
    """Whichever is faster on this machine."""
    torch.compiler.reset()
    monkeypatch.setattr(tensor_slots, "LONGEST_BATCH_SECONDS", 1e9)
    seconds = iter([1, 2] * 2)
    monkeypatch.setattr(tensor_compiling, "_seconds", lambda *_: next(seconds))


@dataclass(frozen=True)
class PretendGpu(Runtime):
    """Takes a GPU's branches on the CPU, where a graph is only a call."""

    on_gpu = True

    def fit_slots(self, slot_bytes, asked):
        return asked

    def wait(self):
        pass


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.usefixtures("_compiling_wins")
@pytest.mark.parametrize("name", [DRIFT, "tests.model.examples:Film"], ids=["drift", "film"])
def test_compiled_equals_eager_at_every_size_with_no_compiling_in_play(
    name, device, monkeypatch, caplog
):
    runtime = Runtime(device, compile=True)
    if name == DRIFT and device.type == "cpu":
        runtime = PretendGpu(device, compile=True)
        monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
        monkeypatch.setattr(torch.cuda, "get_device_name", str)
    fast, eager = load_model(name, runtime, 5), load_model(name, Runtime(device), 5)
    assert fast.warm_up() < 0.01
    assert "compiled" in fast.runs_on
    assert "step runs" not in caplog.text
    eager_steps = []
    code, rng = type(fast.runner.model).step.__code__, random.Random(0)
    for slot in range(5):
        begin(fast, slot, Start(slot)), begin(eager, slot, Start(slot))
    for size in (5, 1, 3, 2, 4):
        moves = {slot: random_action(fast.description, rng) for slot in rng.sample(range(5), size)}
        sys.setprofile(lambda frame, *_: frame.f_code is code and eager_steps.append(frame))
        found = step_together(fast, moves)
        sys.setprofile(None)
        for slot, expected in step_together(eager, moves).items():
            assert Trace([found[slot]]).distance(Trace([expected]), 1) < 0.1
    assert not eager_steps


@pytest.mark.slow
@pytest.mark.usefixtures("_compiling_wins")
def test_code_that_cannot_be_compiled_is_served_as_it_is(caplog):
    model = TensorSlots(Buggy(), Runtime(CPU.device, compile=True), 2)
    model.warm_up()
    assert "compiled" not in model.runs_on
    assert re.search(r"runs uncompiled: .*examples.py:\d+, in step.*torch.where", caplog.text)


@pytest.mark.slow
@pytest.mark.usefixtures("_compiling_wins")
def test_an_index_out_of_range_in_compiled_code_fails_one_world_and_not_the_process():
    class Album(Dot):
        description = Description(name="album", width=128, height=128, fps=1, keys=["next"])
        pages = torch.rand(3, 128, 128, 3)

        def reset(self, seed):
            return {"page": torch.tensor(0)}, self.pages[0].byte()

        def step(self, state, inputs):
            page = state["page"] + 2 * inputs.keys[:, 0]
            return Step({"page": page}, (self.pages[page].sin().exp() * 50).byte())

    model = TensorSlots(Album(), Runtime(CPU.device, compile=True), 4)
    model.warm_up()
    assert "compiled" in model.runs_on
    for slot in range(4):
        begin(model, slot, Start())
    actions = [IDLE, Action(frozenset({"next"})), IDLE, IDLE]
    model.advance(range(4), actions)
    assert [type(each) for each in model.advance(range(4), actions)] == [list, Failed, list, list]


def test_precision_is_as_written_unless_the_model_asks():
    class Typed(Dot):
        def step(self, state, inputs):
            product = state["x"].view(-1, 1) @ torch.ones(1, 1)
            bits = torch.full_like(state["x"], 8 * product.itemsize)
            return Step({"x": product[:, 0]}, dot_at(state["x"]), info={"bits": bits})

    for Typed.mixed_precision, bits in ((False, 32), (True, 16)):
        model = TensorSlots(Typed(), Runtime(CPU.device, torch.bfloat16), 1)
        begin(model, 0, Start())
        assert play(model, 0, [IDLE]).steps[0][0].info == {"bits": bits}


class Agent:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.net, self.owner = torch.nn.Linear(2, 2), self


HOLDERS = {
    "a plain object": lambda agent: agent,
    "containers": lambda agent: {"nets": [(agent.net,)]},
    "a list in a module": lambda agent: (
        setattr(module := torch.nn.ReLU(), "all", [agent]) or module
    ),
    "a global": lambda agent: globals().update(NET=agent.net),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_network_is_found_wherever_it_is_held(holder, monkeypatch):
    class Holding(Dot):
        def __init__(self, agent):
            self.held = HOLDERS[holder](agent)

    monkeypatch.setitem(globals(), "NET", None)
    agents = [Agent(seed) for seed in (0, 0, 1)]
    first, same, other = (TensorSlots(Holding(agent), CPU, 1).fingerprint for agent in agents)
    assert first == same != other
    assert not any(agent.net.training for agent in agents)


def test_a_step_that_uses_torchs_generator_is_served_with_a_warning(caplog):
    TensorSlots(GlobalNoise(), Runtime(CPU.device, compile=True), 2).warm_up()
    assert "use inputs.randn" in caplog.text
