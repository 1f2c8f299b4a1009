"""What recording and training need to know of a game. The defaults suit any Gymnasium game."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from worldserve.errors import WorldserveError
from worldserve.extras import needs_extra
from worldserve.model.game_rules import GameRules, Number
from worldserve.model.interface import Action, Image
from worldserve.recording import spaces
from worldserve.recording.dreams import CHECK_SEED, Dreamer, Findings, Player, side_by_side
from worldserve.recording.episodes import Episode, Step
from worldserve.recording.spaces import Env


class Game:
    die_faces = 0

    def __init__(
        self, environment: str, size: int, arguments: Mapping[str, Any] | None = None
    ) -> None:
        self.environment, self.size, self.arguments = environment, size, dict(arguments or {})

    def make_env(self, **options: Any) -> Env:
        # Or pygame turns SIGTERM into an event that no game reads.
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        # Or every new game looks for a screen and speakers, and complains where there are none.
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
            os.environ.setdefault(driver, "dummy")
        try:
            if self.environment.startswith("ALE/"):
                with needs_extra("atari"):
                    import ale_py  # importing it registers its games

                ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
            options |= self.arguments
            return gymnasium.make(self.environment, render_mode="rgb_array", **options)
        except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
            raise WorldserveError(f"cannot make {self.environment!r}: {error}") from None

    def look(self, env: Env) -> Image:
        picture = PIL.Image.fromarray(np.asarray(env.render()))
        return np.asarray(picture.resize((self.size, self.size), PIL.Image.Resampling.BOX))

    def world(self, env: Env) -> GameRules:
        observation, first_info = env.reset(seed=0)
        height, width, _ = np.shape(env.render())  # type: ignore[arg-type]
        env.action_space.seed(0)
        info = env.step(env.action_space.sample())[-1]
        names = self.numbers(env, observation, first_info | info)
        return GameRules(
            title=self.environment,
            environment=self.environment,
            environment_arguments=self.arguments,
            fps=spaces.steps_per_second(env),
            aspect=width / height,
            numbers=tuple(Number(name=name, counter=name == "score") for name in names),
            has_rewards=True,
            has_endings=True,
            **spaces.controls(env),
        )

    @cached_property
    def rules(self) -> GameRules:
        with closing(self.make_env()) as env:
            return self.world(env)

    def numbers(self, env: Env, observation: Any, info: dict[str, Any]) -> dict[str, float]:
        """What the game tells of this frame, by name."""
        return spaces.named_numbers(env, observation, info)

    def player(self, env: Env, rng: np.random.Generator) -> Player:
        """Someone to play one recorded game: here, random actions held for a few frames."""
        env.action_space.seed(int(rng.integers(2**31)))
        # From a new action in every frame to one for most of a short game.
        action, restlessness = env.action_space.sample(), rng.choice([1, 0.5, 0.3, 0.1])

        def choose(_: Image) -> Any:
            nonlocal action
            if rng.random() < restlessness:
                action = env.action_space.sample()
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
        steps = [self.begin(env, int(rng.integers(2**31)))]
        player = player or self.player(env, rng)
        while len(steps) < most_frames and not (steps[-1].terminated or steps[-1].truncated):
            steps.append(self.step(env, *spaces.to_control(env, player(steps[-1].frame))))
        if (last := steps[-1]).terminated:
            unknown = last._replace(reward=0, numbers=(math.nan,) * len(last.numbers))
            steps += [unknown._replace(frame=f, action=a) for f, a in self.aftermath(env, rng)]
        else:
            steps[-1] = last._replace(truncated=True)
        return Episode.of(steps)

    def begin(self, env: Env, seed: int) -> Step:
        at_rest = self.rules.axis_values(Action())
        observation, info = env.reset(seed=seed)
        return Step(self.look(env), 0, at_rest, numbers=self._told(env, observation, info))

    def step(self, env: Env, action: int, axes: tuple[float, ...]) -> Step:
        observation, reward, lost, cut_short, info = env.step(spaces.to_action(env, action, axes))
        frame, numbers = self.look(env), self._told(env, observation, info)
        lost = lost or self.is_lost(frame)
        return Step(frame, action, axes, float(reward), lost, cut_short and not lost, numbers)

    def _told(self, env: Env, observation: Any, info: dict[str, Any]) -> tuple[float, ...]:
        numbers = self.numbers(env, observation, info)
        return tuple(numbers.get(number.name, math.nan) for number in self.rules.numbers)

    def rare_frames(self, episode: Episode) -> NDArray[np.bool_]:
        """[N]: the frames that training should see more often than they occur."""
        return np.zeros(len(episode), dtype=np.bool_)
