"""What recording and training need to know of a game. The defaults suit any Gymnasium game."""

import os
from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from worldserve.errors import WorldserveError
from worldserve.model.description import Key
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import Image
from worldserve.recording.dreams import CHECK_SEED, Dreamer, Findings, Player, side_by_side
from worldserve.recording.episodes import Episode

Env: TypeAlias = gymnasium.Env[Any, Any]


class Game:
    die_faces = 0

    def __init__(self, environment: str, size: int) -> None:
        self.environment, self.size = environment, size

    def make_env(self, **options: Any) -> Env:
        # Or pygame turns SIGTERM into an event that no game reads.
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        # Or every new game looks for a screen and speakers, and complains where there are none.
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
            os.environ.setdefault(driver, "dummy")
        try:
            return gymnasium.make(self.environment, render_mode="rgb_array", **options)
        except (gymnasium.error.Error, ImportError) as error:
            raise WorldserveError(f"cannot make {self.environment!r}: {error}") from None

    def look(self, env: Env) -> Image:
        picture = PIL.Image.fromarray(np.asarray(env.render()))
        return np.asarray(picture.resize((self.size, self.size), PIL.Image.Resampling.BOX))

    def world(self, env: Env) -> GameRules:
        """One key for each action but the first, on the digit keys."""
        if not isinstance(env.action_space, gymnasium.spaces.Discrete) or env.action_space.start:
            raise WorldserveError(f"{self.environment}'s actions are not 0, 1, 2 and so on")
        env.reset(seed=0)
        height, width, _ = np.shape(env.render())  # type: ignore[arg-type]
        return GameRules(
            title=self.environment,
            environment=self.environment,
            fps=env.metadata.get("render_fps", 30),
            aspect=width / height,
            keys=tuple(
                Key(name=f"action-{action}", bindings=(f"Digit{action}",) if action < 10 else ())
                for action in range(1, env.action_space.n)
            ),
        )

    def player(self, env: Env, rng: np.random.Generator) -> Player:
        """Someone to play one recorded game: here, random keys held for a few frames."""
        env.action_space.seed(int(rng.integers(2**31)))
        action = 0

        def choose(_: Image) -> int:
            nonlocal action
            if rng.random() < 0.3:
                action = int(env.action_space.sample())
            return action

        return choose

    def is_lost(self, frame: Image) -> bool:
        """Whether the recording should stop here although the game goes on."""
        return False

    def aftermath(self, env: Env, rng: np.random.Generator) -> Iterator[tuple[Image, int]]:
        """Frames and actions that show that a game has been lost."""
        return iter(())

    def possible_faces(self, episode: Episode) -> NDArray[np.bool_]:
        """[N, die_faces]: the throws of the die that agree with what each frame shows."""
        return np.ones((len(episode), self.die_faces), dtype=np.bool_)

    def checks(self, dreamer: Dreamer, games: int, frames: int) -> Findings:
        """How well a model plays this game: by default, how near it stays to the real frames."""
        env = self.make_env()
        real = [
            self.play(env, np.random.default_rng([CHECK_SEED, n]), frames) for n in range(games)
        ]
        longest = max(real, key=len)
        if len(longest) <= dreamer.context:
            raise WorldserveError(f"no game lasted over {dreamer.context} frames")
        video = side_by_side(longest, next(dreamer.replay([longest])), dreamer.context)
        return Findings(list(dreamer.pixel_errors(real)), video)

    def play(
        self, env: Env, rng: np.random.Generator, most_frames: int, player: Player | None = None
    ) -> Episode:
        env.reset(seed=int(rng.integers(2**31)))
        player = player or self.player(env, rng)
        steps = [(self.look(env), 0)]
        while len(steps) < most_frames:
            action = player(steps[-1][0])
            _, _, lost, cut_short, _ = env.step(action)
            steps.append((self.look(env), action))
            if lost or self.is_lost(steps[-1][0]):
                steps.extend(self.aftermath(env, rng))
                break
            if cut_short:
                break
        return Episode.of(steps)

    def rare_frames(self, episode: Episode) -> NDArray[np.bool_]:
        """[N]: the frames that training should see more often than they occur."""
        return np.zeros(len(episode), dtype=np.bool_)
