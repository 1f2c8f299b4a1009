"""Learns Flappy Bird only inside flappy-mini, from its named numbers, then plays the real game.

Usage: python learner.py [HOST:PORT]. The real game needs flappy-bird-gymnasium.
"""

import sys

import flappy_bird_gymnasium  # noqa: F401  (registers the real game)
import gymnasium
import numpy as np

import worldserve_client.gym  # noqa: F401  (registers the world)

GENERATIONS, POPULATION, ELITE, LESSON_FRAMES = 6, 16, 4, 250
REAL_GAMES, REAL_FRAMES = 50, 2000


def play(env, weights, seed, most_frames):
    """The frames that a linear policy survives."""
    _, info = env.reset(seed=seed)
    for frame in range(most_frames):
        # A world's first frame has no numbers yet.
        below_gap = info.get("bird_y", 0) - info.get("gap_y", 0)
        features = below_gap / 5, info.get("bird_speed", 0) / 5, 1
        _, _, ended, _, info = env.step(int(weights @ features > 0))
        if ended:
            return frame
    return most_frames


def learn(env, rng):
    """The cross-entropy method: try random policies, and draw the next ones near the best."""
    mean, spread = np.zeros(3), np.ones(3)
    for generation in range(GENERATIONS):
        tried = rng.normal(mean, spread, (POPULATION, 3))
        tried /= np.linalg.norm(tried, axis=1, keepdims=True)
        seed = int(rng.integers(2**31))
        lasted = np.array([play(env, weights, seed, LESSON_FRAMES) for weights in tried])
        best = tried[lasted >= np.sort(lasted)[-ELITE]]
        mean, spread = best.mean(axis=0), best.std(axis=0) + 0.3 / 2**generation
        print(f"generation {generation}: {lasted.sum()} frames, median {np.median(lasted):.0f}")
    return mean


class RealGame(gymnasium.Wrapper):
    """Gives the real game's observation as flappy-mini's numbers, which count rows of 4 pixels."""

    def __init__(self):
        options = {"use_lidar": False, "normalize_obs": False, "disable_env_checker": True}
        super().__init__(gymnasium.make("FlappyBird-v0", **options))

    def step(self, action):
        seen, *outcome, _ = self.env.step(action)
        _, top, bottom = next(pipe for pipe in seen[:9].reshape(3, 3) if pipe[0] + 52 > 57)
        numbers = {"bird_y": seen[9] + 12, "bird_speed": seen[10], "gap_y": (top + bottom) / 2}
        return seen, *outcome, {name: value / 4 for name, value in numbers.items()}


if __name__ == "__main__":
    target = sys.argv[1] if len(sys.argv) > 1 else "localhost:50051"
    with gymnasium.make("worldserve/World-v0", target=target) as world:
        learned = learn(world, np.random.default_rng(0))
    with RealGame() as game:
        frames = [play(game, learned, seed, REAL_FRAMES) for seed in range(REAL_GAMES)]
    print(f"the real game: a median of {np.median(frames):.0f} frames, of at most {REAL_FRAMES}")
