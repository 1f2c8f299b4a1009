"""A Gymnasium game's actions as keys and axes, and its observations as named numbers."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary

from worldserve.errors import WorldserveError
from worldserve.model.description import Axis, Key, bind
from worldserve.model.game_rules import MOST_KEYS_AT_ONCE

Env: TypeAlias = gymnasium.Env[Any, Any]

MOST_OBSERVED_NUMBERS = 32  # a larger observation is a picture or a memory dump
ATARI_KEYS, ATARI_HERTZ = ("up", "down", "left", "right", "fire"), 60
# No picture tells these, and they are of no use to an agent.
_BOOKKEEPING = ("frame_number", "episode_frame_number", "prob")
# Gymnasium's spaces have no names. These are from its documentation.
_OBSERVATION_NAMES = {
    "CartPole": ("cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity"),
    "Pendulum": ("cos_angle", "sin_angle", "angular_velocity"),
    "MountainCar": ("position", "velocity"),
    "MountainCarContinuous": ("position", "velocity"),
}
_AXIS_NAMES = {
    "Pendulum": ("torque",),
    "MountainCarContinuous": ("force",),
    "CarRacing": ("steering", "gas", "brake"),
}


def _name(env: Env) -> str:
    return env.spec.name if env.spec else ""


def controls(env: Env) -> dict[str, Any]:
    """The `keys`, `combinations` and `axes` of the game's rules. Its actions keep their numbers."""
    space = env.action_space
    if isinstance(space, Discrete):
        return _named_actions(env) or {"keys": _numbered_keys("action", int(space.n) - 1)}
    if isinstance(space, MultiBinary) and math.prod(space.shape) <= MOST_KEYS_AT_ONCE:
        return {"keys": _numbered_keys("button", math.prod(space.shape)), "combinations": "any"}
    if isinstance(space, Box) and space.is_bounded():
        numbered = [f"axis-{number}" for number in range(1, space.low.size + 1)]
        ranges = zip(
            _AXIS_NAMES.get(_name(env), numbered), space.low.flat, space.high.flat, strict=True
        )
        axes = [Axis(name=name, low=float(low), high=float(high)) for name, low, high in ranges]
        return {"keys": (), "axes": axes}
    raise WorldserveError(
        f"cannot record the actions {space}: they must be Discrete, MultiBinary or a bounded Box"
    )


def _numbered_keys(kind: str, count: int) -> list[Key]:
    return [
        Key(name=f"{kind}-{number}", bindings=(f"Digit{number}",) if number < 10 else ())
        for number in range(1, count + 1)
    ]


def _named_actions(env: Env) -> dict[str, Any] | None:
    """An Atari game's RIGHTFIRE is the keys right and fire. Other games' names are one key each."""
    meanings: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
    names = [meaning.lower() for meaning in meanings]
    if not names or len(set(names)) < len(names):
        return None
    combinations = [(), *(tuple(key for key in ATARI_KEYS if key in name) for name in names[1:])]
    if ["".join(keys) for keys in combinations[1:]] != names[1:]:
        return {"keys": tuple(bind(names[1:]))}
    used = [key for key in ATARI_KEYS if any(key in keys for keys in combinations)]
    return {"keys": tuple(bind(used)), "combinations": combinations}


def to_control(env: Env, action: Any) -> tuple[int, tuple[float, ...]]:
    """One of the game's own actions, as an action number and the values of the axes."""
    space = env.action_space
    values = np.asarray(action).reshape(space.shape or ())
    if not np.isfinite(values).all():
        raise ValueError("an action must be finite")
    if isinstance(space, Box):
        return 0, tuple(np.clip(values, space.low, space.high).ravel().tolist())
    if isinstance(space, Discrete):
        if values % 1 or not 0 <= values - space.start < space.n:
            raise ValueError("there is no such action")
        return int(values - space.start), ()
    return sum(1 << bit for bit, down in enumerate(values.flat) if down), ()


def to_action(env: Env, number: int, axes: tuple[float, ...]) -> Any:
    """The reverse of `to_control`."""
    space = env.action_space
    if isinstance(space, Discrete):
        return number + int(space.start)
    shape = space.shape or ()
    values = axes if isinstance(space, Box) else number >> np.arange(math.prod(shape)) & 1
    return np.array(values, space.dtype).reshape(shape)


def steps_per_second(env: Env) -> float:
    skip = env.spec and env.spec.kwargs.get("frameskip")
    if hasattr(env.unwrapped, "ale") and isinstance(skip, int):
        return ATARI_HERTZ / skip
    return float(env.metadata.get("render_fps") or 30)


def _observation_names(env: Env) -> Sequence[str]:
    space = env.observation_space
    if isinstance(space, Box) and space.low.size <= MOST_OBSERVED_NUMBERS:
        numbered = [f"observation_{number}" for number in range(space.low.size)]
        return _OBSERVATION_NAMES.get(_name(env), numbered)
    return ["observation"] if isinstance(space, Discrete) else []


def named_numbers(env: Env, observation: Any, info: dict[str, Any]) -> dict[str, float]:
    """A small observation's values, and the plain numbers in `info`."""
    names = _observation_names(env)
    told = dict(zip(names, np.ravel(observation), strict=True)) if names else {}
    return {
        str(name): float(value)
        for name, value in (told | info).items()
        if isinstance(value, Real | np.bool_) and name not in _BOOKKEEPING
    }


def observation_from(env: Env, numbers: Mapping[str, float]) -> Any:
    """The reverse of `named_numbers`, so that a policy for the game can play in its world."""
    space = env.observation_space
    values = [numbers.get(name, math.nan) for name in _observation_names(env)]
    if not values or np.isnan(values).any():
        raise WorldserveError(
            "this world does not give the game's observation: "
            "let the policy's parameters be `frame`, `info` or both"
        )
    if isinstance(space, Discrete):
        return int(np.clip(round(values[0]), space.start, space.start + space.n - 1))
    return np.array(values, space.dtype).reshape(space.shape or ())
