import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from worldserve_client.gym import WorldEnv


def test_gymnasiums_own_checker(mini):
    with gymnasium.make("worldserve/World-v0", target=mini.address, render_mode="rgb_array") as env:
        check_env(env.unwrapped)


def test_reward_and_termination_follow_the_worlds_rules(mini):
    with WorldEnv(mini.address) as env:
        env.reset(seed=0)
        steps = [env.step(0)[1:3] for _ in range(60)]
    lasted = steps.index((0.0, True))
    assert lasted > 10
    assert steps == [(1.0, False)] * lasted + [(0.0, True)] * (60 - lasted)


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
