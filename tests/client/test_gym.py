from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

from tests.client import worlds
from tests.processes import serve, serve_stand_in, wait_until
from tests.stand_in import told
from tests.wire import Cable, port_of
from worldserve_client import Client, InvalidRequestError, WorldError
from worldserve_client.gym import WorldEnv


@pytest.fixture(scope="module")
def walk():
    with serve(f"{worlds.__file__}:Walk", "--no-compile", "--device", "cpu") as server:
        yield server


def test_gymnasiums_own_checker(mini):
    with gymnasium.make("worldserve/World-v0", target=mini.address, render_mode="rgb_array") as env:
        check_env(env.unwrapped)


@pytest.mark.slow
def test_reward_and_termination_follow_the_worlds_rules(mini):
    with WorldEnv(mini.address) as env:
        env.reset(seed=0)
        steps = [env.step(0)[1:3] for _ in range(60)]
    lasted = steps.index((0.0, True))
    assert lasted > 10
    assert steps == [(1.0, False)] * lasted + [(0.0, True)] * (60 - lasted)


@pytest.mark.slow
def test_the_vector_form_equals_single_environments_and_resets_itself(mini):
    vector = gymnasium.make_vec("worldserve/World-v0", num_envs=3, target=mini.address)
    with WorldEnv(mini.address) as single:
        first, _ = vector.reset(seed=10)
        assert np.array_equal(first[2], single.reset(seed=12)[0])
        endings = 0
        for _ in range(45):
            frames, rewards, ended, _, _ = vector.step(np.array([1, 1, 0]))
            assert frames in vector.observation_space
            if single.world.frame.ended:
                expected, reward, is_over = single.reset()[0], 0, False
            else:
                expected, reward, is_over, _, _ = single.step(0)
            assert (rewards[2], ended[2]) == (reward, is_over)
            assert np.abs(frames[2].astype(int) - expected).mean() < 0.5
            endings += is_over
    vector.close()
    assert endings == 1


@pytest.mark.slow
def test_rewards_and_named_numbers_reach_frames_and_environments(walk, client):
    plain = client.open().step()
    assert (plain.reward, plain.info) == (None, {})
    with Client(walk.address) as other, other.open() as world:
        world.send(["up"])
        assert [frame.reward for frame in world.receive_step()] == [-1.0] * 3
        assert world.frame.info == {"x": 1.0, "<b>half</b>": 0.5}
    with WorldEnv(walk.address) as env:
        env.reset()
        steps = [env.step(action)[1:] for action in (0, 1, 1, 1)]
    assert [(reward, ended, info["x"]) for reward, ended, _, info in steps] == [
        (1.5, False, 0), (-3, False, 1), (-3, False, 2), (-3, True, 3),
    ]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_form_equals_gymnasiums_own_call_by_call(walk, mode):
    def history(**how):
        shared = {"num_envs": 2, "target": walk.address, "max_episode_steps": 5}
        with closing(gymnasium.make_vec("worldserve/World-v0", **shared, **how)) as envs:
            results = [envs.reset(seed=4), envs.reset(seed=[1, 2])]
            for number in range(14):
                results.append(result := envs.step(np.array([1, 0])))
                mask = (result[2] | result[3]) & (mode == AutoresetMode.DISABLED)
                mask[1] |= number == 7
                if mask.any():
                    results.append(envs.reset(seed=[None, 9], options={"reset_mask": mask}))
            with pytest.raises((ValueError, AssertionError), match="length"):
                envs.reset(seed=[1])
            return results

    ours = history(autoreset_mode=mode)
    theirs = history(vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    for number, pair in enumerate(zip(ours, theirs, strict=True)):
        assert data_equivalence(*pair, exact=True), number
    steps = [result for result in ours if len(result) == 5]
    assert (list(steps[0][4]["x"]), list(steps[0][4]["_x"])) == ([1, 0], [True, True])
    assert (list(steps[2][2]), list(steps[4][3])) == ([True, False], [False, True])


def test_a_bad_action_steps_no_world_of_a_vector(server):
    with closing(gymnasium.make_vec("worldserve/World-v0", 2, target=server.address)) as envs:
        with pytest.raises(ValueError, match="action 9"):
            envs.step(np.array([1, 9]))
        assert [told(image)["index"] for image in envs.step(np.array([0, 0]))[0]] == [1, 1]


@pytest.mark.slow
def test_an_episode_goes_on_after_its_session_idled_out_and_was_forgotten():
    with (
        serve_stand_in("--idle-seconds", 0.5, impatient=True) as server,
        WorldEnv(server.address) as env,
    ):
        env.reset(seed=1)
        expected = [told(env.step(1)[0]) for _ in range(3)]
        env.reset(seed=1)
        seen = [told(env.step(1)[0])]
        for state in ({"state": "lockstep"}, {}):  # while it is parked, and after that
            wait_until(lambda state=state: not server.metric("worldserve_sessions", **state))
            seen.append(told(env.step(1)[0]))
        assert seen == expected
        wait_until(lambda: not server.playing())
        env.reset()
        assert told(env.step(0)[0])["index"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("steps_first", [False, True])
def test_reset_works_on_a_server_that_refuses_the_old_save(server, steps_first):
    with (
        serve_stand_in(save_bytes=64) as upgraded,
        Cable(port_of(server.address)) as cable,
        WorldEnv(cable.address) as env,
    ):
        env.world.save()
        cable.target = port_of(upgraded.address)
        cable.cut()
        if steps_first:
            with pytest.raises(InvalidRequestError, match="save"):
                env.step(0)
        env.reset(options={"seed": 5})
        assert told(env.step(1)[0]).items() >= {"seed": 5, "index": 1, "keys": ["jump"]}.items()


@pytest.mark.slow
def test_reset_works_after_the_model_ended_the_session():
    with serve_stand_in() as server, WorldEnv(server.address) as env:
        for prompt, code in (("bug", "UNKNOWN"), ("nan", "DATA_LOSS")):
            with pytest.raises(WorldError) as failure:
                env.world.step(prompt=prompt)
            assert failure.value.code == code
            env.reset()
            assert told(env.step(0)[0])["index"] == 1
