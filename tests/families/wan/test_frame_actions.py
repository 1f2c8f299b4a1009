"""One action a frame, the shape of the mouse's movement, and steps of one latent frame."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.families.wan.worlds import (
    LOOK,
    WALK,
    begin,
    images,
    pictures,
    play,
    small_checkpoint,
    small_config,
)
from tests.processes import serve
from tests.wire import Cable, RawGrpc, port_of
from worldserve.engine.costs import Costs
from worldserve.engine.line import Arrival
from worldserve.engine.mouse import MousePath
from worldserve.engine.scheduler import Scheduler
from worldserve.engine.sessions import Caller
from worldserve.engine.slots import Quotas
from worldserve.families.wan.controls import Controls
from worldserve.families.wan.model import WanModel, describe
from worldserve.families.wan.presets import PRESETS
from worldserve.model.interface import Action
from worldserve.runtime.device import Runtime
from worldserve_client import Client, FrameAction, InvalidRequestError
from worldserve_client.v1 import world_pb2 as pb

GAME = PRESETS["matrix-game-universal"]
WORLD = describe(GAME)
CPU = Runtime(torch.device("cpu"))


def yaws(moves, config=GAME):
    action = Action(frames=tuple(Action(mouse=(move, 0)) for move in moves))
    return Controls(config).rows(action, "", len(moves))[:, -1].tolist()


def test_an_even_movement_turns_as_one_action_does_at_either_step_length():
    short = small_config("matrix-game-universal", chunk=1)
    assert yaws([5] * 12) == pytest.approx([0.06] * 12)
    assert yaws([5] * 4, short) == pytest.approx([0.06] * 4)
    assert Controls(short).rows(Action(mouse=(20, 0)), "", 4)[:, -1] == pytest.approx([0.06] * 4)


def test_a_flick_runs_on_into_later_frames_and_then_into_earlier_ones():
    assert yaws([0, 20] + [0] * 10) == pytest.approx([0, 0.1, 0.1, 0.04] + [0] * 8)
    assert yaws([0] * 10 + [-20, 0]) == pytest.approx([0] * 9 + [-0.04, -0.1, -0.1])


@given(st.lists(st.floats(-300, 300), min_size=12, max_size=12))
def test_a_step_turns_as_far_whatever_the_shape_of_its_movement(moves):
    turns, even = yaws(moves), Controls(GAME).rows(Action(mouse=(sum(moves), 0)), "", 12)
    assert sum(turns) == pytest.approx(float(even[:, -1].sum()), abs=1e-5)
    assert max(map(abs, turns)) < 0.10001


@given(st.lists(st.tuples(st.floats(-1, 2), st.floats(-99, 99)), max_size=30))
def test_no_movement_is_lost_however_early_or_late_it_comes(moves):
    path = MousePath()
    for now, move in sorted(moves):
        path.add((move, -move), now, 0.48, WORLD)
    frames = path.take(frozenset())
    total = sum(move for _, move in moves)
    assert sum(frame.mouse[0] for frame in frames) == pytest.approx(total, abs=1e-6)
    assert sum(frame.mouse[1] for frame in frames) == pytest.approx(-total, abs=1e-6)
    assert path.take(frozenset()) == ()


def test_in_real_time_the_mouse_keeps_its_shape_and_keys_hold():
    scheduler = Scheduler(WORLD, 1, Costs([0.1], WORLD.step_seconds), Quotas())
    session = scheduler.seats.join(print, Arrival(True, Caller()), 0.0).session
    session.clock.tick, controls = 1, session.controls
    for paint in range(1, 29):  # 60 a second: right for 0.2 s, and then left
        move = 1.0 if paint <= 12 else -1.0
        scheduler.input(session, replace(WALK, mouse=(move, 0)), paint, paint / 60)
    frames = controls.take(1, 0.48).action.frames
    moves = [frame.mouse[0] for frame in frames]
    assert moves == pytest.approx([2.4] * 5 + [-2.4] * 6 + [-1.6], abs=1e-6)
    assert {frame.keys for frame in frames} == {WALK.keys}
    scheduler.input(session, LOOK, 0, 0.5)
    controls.forget_presses()
    assert controls.take(2, 0.96).action == Action()


@pytest.mark.parametrize("preset", ["dreamforge-tiny", "matrix-game-gta-drive", "longlive"])
@pytest.mark.slow
def test_steps_of_one_latent_frame_fork_and_save(preset):
    model = WanModel(small_checkpoint(preset, chunk=1), CPU, slots=3)
    assert model.warm_up() < 1e-4
    assert model.description.frames_per_step == 4
    begin(model, 0, seed=1)
    assert [picture.index for picture in play(model, 0, [WALK] * 3)[1]] == list(range(1, 10))
    model.fork(0, 1)
    begin(model, 2, save=model.save(0))
    then = [Action(frames=(WALK, LOOK, Action(), LOOK)), WALK] * 6
    then += [Action(prompt="dusk")] * model.description.takes_prompt
    went, forked, restored = (images(play(model, slot, then)[1]) for slot in range(3))
    assert np.array_equal(went, forked)
    assert np.abs(went - restored).max() <= 1


@pytest.mark.slow
def test_a_save_goes_on_at_the_other_step_length():
    usual, short = (WanModel(small_checkpoint(chunk=n), CPU, slots=1) for n in (3, 1))
    begin(short, 0, images=pictures(1))
    play(short, 0, [WALK] * 4)
    assert begin(usual, 0, save=short.save(0)).index == 16
    play(usual, 0, [WALK] * 4)
    begin(short, 0, save=usual.save(0))
    assert play(short, 0, [WALK])[1][-1].index == 68


def served():
    return serve("random:dreamforge-tiny", "--no-compile", "--device", "cpu", "--precision", "fp32")


@pytest.fixture(scope="module")
def server():
    with served() as server:
        yield server
        assert "Traceback" not in server.log


def script(seed):
    rng = random.Random(seed)
    return [
        FrameAction(rng.sample(["forward", "left"], rng.randint(0, 2)), (rng.uniform(-8, 8), 0))
        for _ in range(12)
    ]


def gap(one, other):
    return np.abs(one.image.astype(int) - other.image).max()


@pytest.mark.slow
def test_forks_saves_and_a_replay_after_a_kill_keep_each_frames_action(server):
    with (
        served() as old,
        Cable(port_of(old.address)) as cable,
        Client(cable.address, resume_seconds=20) as client,
        Client(server.address) as steady,
    ):
        world, reference, other = (
            each.open(seed=2, codec="raw") for each in (client, steady, steady)
        )
        cable.target = port_of(server.address)
        for number in range(2):
            world.step(per_frame=script(number)), reference.step(per_frame=script(number))
            other.step(per_frame=script(number)[::-1])
        twin, later = reference.fork(), steady.open(restore=reference.save(), codec="raw")
        old.process.kill()
        old.process.wait()
        expected = reference.step(per_frame=script(2))
        assert gap(twin.step(per_frame=script(2)), expected) == 0
        assert gap(later.step(per_frame=script(2)), expected) <= 1
        assert gap(world.step(per_frame=script(2)), expected) <= 1
        assert gap(other.step(per_frame=script(2)), expected) > 3


@pytest.mark.slow
def test_actions_that_do_not_fit_are_refused_by_name(server):
    with Client(server.address) as client:
        world, live = client.open(), client.open(realtime=True)
        refusals = {
            "takes 12 actions.* has 9": {"per_frame": script(0)[:9]},
            "no other keys or mouse": {"per_frame": script(0), "keys": ["left"]},
            "unknown key 'flap'": {"per_frame": [FrameAction("flap")] * 12},
            "not finite": {"per_frame": [FrameAction(mouse=(float("nan"), 0))] * 12},
        }
        for cause, arguments in refusals.items():
            with pytest.raises(InvalidRequestError, match=cause):
                world.step(**arguments)
        assert world.step(per_frame=[FrameAction(mouse=(3e38, -3e38))] * 12).index == 9
        with pytest.raises(ValueError, match="lockstep"):
            live.send(per_frame=script(0))
    with RawGrpc(server) as raw:
        raw.open(mode=pb.MODE_REALTIME)
        refusal = raw.ask(input=pb.Input(id=1, frames=[pb.FrameAction()] * 12)).rejected
        assert "lockstep only" in refusal.message


@pytest.mark.slow
def test_a_world_of_one_action_a_step_refuses_them(_shared_stand_in):
    with Client(_shared_stand_in.address) as client, pytest.raises(ValueError, match="a step"):
        client.open().step(per_frame=[FrameAction()])
    with RawGrpc(_shared_stand_in) as raw:
        raw.open()
        assert "a step" in raw.ask(input=pb.Input(frames=[pb.FrameAction()])).rejected.message
