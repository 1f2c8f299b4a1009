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
from worldserve.recording.checks.findings import Findings
from worldserve.recording.dreams import Dreamer
from worldserve.recording.episodes import Episode, Step
from worldserve.recording.players import Control, Player, View, control_at, random_player
from worldserve.recording.spaces import Env

_HINTS: dict[type, str] = {
    ModuleNotFoundError: " (a module of your own must be on PYTHONPATH)",
    gymnasium.error.NameNotFound: " (Atari games have names such as ALE/Breakout-v5)",
}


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
            if self.environment.startswith("ALE/") or "NoFrameskip" in self.environment:
                with needs_extra("atari"):
                    import ale_py  # importing it registers its games

                ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
            options |= self.arguments
            return gymnasium.make(self.environment, render_mode="rgb_array", **options)
        except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
            hint = _HINTS.get(type(error), "")
            raise WorldserveError(f"cannot make {self.environment!r}: {error}{hint}") from None

    def picture(self, env: Env) -> PIL.Image.Image:
        return PIL.Image.fromarray(np.asarray(env.render()))

    def look(self, env: Env) -> Image:
        square = self.size, self.size
        return np.asarray(self.picture(env).resize(square, PIL.Image.Resampling.BOX))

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
            numbers=tuple(map(Number.named, names)),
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

    def player(self, rng: np.random.Generator) -> Player:
        """Someone to play one recorded game: here, random actions, held for a frame or for many."""
        return random_player(self.rules, rng, rng.choice([1, 0.5, 0.3, 0.1]))

    def reference(self, rng: np.random.Generator, past: Episode, move: Control) -> Player:
        """Someone to play on after `past` and then `move`, when `eval` ranks actions."""
        return random_player(self.rules, rng, 0.5)

    def is_lost(self, frame: Image) -> bool:
        """Whether the recording should stop here although the game goes on."""
        return False

    def aftermath(self, env: Env, rng: np.random.Generator) -> Iterator[tuple[Image, int]]:
        """Frames and actions that show that a game has been lost."""
        return iter(())

    def possible_faces(self, episode: Episode) -> NDArray[np.bool_]:
        """[N, die_faces]: the throws of the die that agree with what each frame shows."""
        return np.ones((len(episode), self.die_faces), dtype=np.bool_)

    def rare_frames(self, episode: Episode) -> NDArray[np.bool_]:
        """[N]: the frames that training should see more often than they occur."""
        return np.zeros(len(episode), dtype=np.bool_)

    def own_checks(self, dreamer: Dreamer, games: int, frames: int) -> Findings:
        """What `eval` should measure in a world of this game, besides what it does in any."""
        return Findings([], None)

    def play(
        self,
        env: Env,
        rng: np.random.Generator,
        most_frames: int,
        player: Player | None = None,
        seed: int | None = None,
    ) -> Episode:
        observation, info = env.reset(seed=int(rng.integers(2**31)) if seed is None else seed)
        at_rest, numbers = self.rules.axis_values(Action()), self._told(env, observation, info)
        first = Step(self.look(env), 0, at_rest, numbers=numbers)
        steps = [
            first,
            *self._steps(env, first, observation, player or self.player(rng), most_frames - 1),
        ]
        if (last := steps[-1]).terminated:
            unknown = last._replace(reward=0, numbers=(math.nan,) * len(last.numbers))
            steps += [unknown._replace(frame=f, action=a) for f, a in self.aftermath(env, rng)]
        else:
            steps[-1] = last._replace(truncated=True)
        return Episode.of(steps)

    def play_on(self, env: Env, seed: int, past: Episode, player: Player, frames: int) -> Episode:
        """The frames that follow `past`. Few games can be copied, so it is played again unseen."""
        observation, info = env.reset(seed=seed)
        for at in range(1, len(past)):
            observation, *_, info = env.step(spaces.to_action(env, *control_at(past, at)))
        last = Step(past.frames[-1], numbers=self._told(env, observation, info))
        if not np.allclose(last.numbers, past.numbers[-1], 1e-3, 1e-3, equal_nan=True):
            raise WorldserveError(
                f"{self.environment} does not repeat a game from its seed and its actions, "
                "so its actions cannot be ranked: give --decisions 0"
            )
        return Episode.of(list(self._steps(env, last, observation, player, frames, timed=False)))

    def _steps(
        self, env: Env, last: Step, observation: Any, player: Player, most: int, timed: bool = True
    ) -> Iterator[Step]:
        """Unless it is `timed`, the game goes on past its time limit, as a world would."""
        names = [number.name for number in self.rules.numbers]
        for moves in range(most):
            control = player(
                View(last.frame, dict(zip(names, last.numbers, strict=True)), moves, observation)
            )
            observation, reward, lost, cut_short, info = env.step(spaces.to_action(env, *control))
            frame, numbers = self.look(env), self._told(env, observation, info)
            lost = lost or self.is_lost(frame)
            yield (
                last := Step(frame, *control, float(reward), lost, cut_short and not lost, numbers)
            )
            if lost or (cut_short and timed):
                return

    def _told(self, env: Env, observation: Any, info: dict[str, Any]) -> tuple[float, ...]:
        numbers = self.numbers(env, observation, info)
        return tuple(numbers.get(number.name, math.nan) for number in self.rules.numbers)
