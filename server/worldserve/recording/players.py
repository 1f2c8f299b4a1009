"""Who plays a game or a world: chance, a fixed script, or the user's own policy."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from worldserve.errors import WorldserveError
from worldserve.model.author_code import find_callable
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import Image
from worldserve.recording import spaces
from worldserve.recording.episodes import Episode
from worldserve.tracebacks import summarise


class View(NamedTuple):
    """What a player is shown before each move."""

    frame: Image
    info: Mapping[str, float]
    moves: int  # frames since this player took over
    observation: Any = None  # only a real game has one


class Control(NamedTuple):
    action: int = 0
    axes: tuple[float, ...] = ()


Player: TypeAlias = Callable[[View], Control]


def random_control(rules: GameRules, rng: np.random.Generator) -> Control:
    axes = tuple(rng.uniform(axis.low, axis.high) for axis in rules.axes)
    return Control(int(rng.integers(rules.action_count)), axes)


def random_player(rules: GameRules, rng: np.random.Generator, restlessness: float = 1) -> Player:
    """`restlessness` is the chance in each frame that it chooses anew."""
    control = random_control(rules, rng)

    def choose(_: View) -> Control:
        nonlocal control
        if rng.random() < restlessness:
            control = random_control(rules, rng)
        return control

    return choose


def constant_player(control: Control) -> Player:
    return lambda _: control


def exploring(player: Player, other: Player, share: float, rng: np.random.Generator) -> Player:
    """Both see every frame, and `other` makes that share of the moves."""
    return lambda view: (player(view), other(view))[rng.random() < share]


def script_player(script: Episode) -> Player:
    return lambda view: control_at(script, view.moves)


def control_at(episode: Episode, row: int) -> Control:
    return Control(int(episode.actions[row]), tuple(episode.axes[row].tolist()))


def plain_controls(rules: GameRules) -> dict[str, Control]:
    """By name: each action, or each key if they combine freely, and each axis at either end."""
    rest = tuple(axis.clip(0) for axis in rules.axes)
    freely = rules.combinations == "any"
    actions = (
        [0, *(1 << bit for bit in range(len(rules.keys)))] if freely else range(rules.action_count)
    )
    controls = {
        "+".join(sorted(rules.keys_of(action))) or "no key": Control(action, rest)
        for action in actions
    }
    for at, axis in enumerate(rules.axes):
        for end in sorted({axis.low, axis.high} - {rest[at]}):
            controls[f"{axis.name}={end:g}"] = Control(0, (*rest[:at], end, *rest[at + 1 :]))
    return controls


def policy_player(name: str, env: spaces.Env) -> Player:
    """`file.py:name` is a function, or a class of which each game gets an instance to call.

    Parameters named `frame` and `info` get those, and any other gets the observation.
    """
    policy = find_callable(name)

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise WorldserveError(f"the policy {name} failed: {summarise(error)}") from error

    policy = call(policy) if inspect.isclass(policy) else policy
    parameters = inspect.signature(getattr(policy, "forward", policy)).parameters.values()
    wanted = [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind is not each.VAR_KEYWORD
    ]

    def given(view: View, parameter: str) -> Any:
        if parameter in ("frame", "info"):
            return getattr(view, parameter)
        if view.observation is None:
            return spaces.observation_from(env, view.info)
        return view.observation

    def choose(view: View) -> Control:
        action = call(policy, *(given(view, parameter) for parameter in wanted))
        try:
            return Control(*spaces.to_control(env, action))
        except (TypeError, ValueError):
            raise WorldserveError(
                f"the policy {name} answered {action!r:.80}, which is not in {env.action_space}"
            ) from None

    return choose
