"""How a network takes a game's controls: as a row of its table of actions, or as a vector."""

import numpy as np
from numpy.typing import NDArray

from worldserve.model.game_rules import GameRules

_MAGNIFIED = 20  # most moves of a mouse are tiny beside its largest


def control_sizes(rules: GameRules, stacked: bool) -> dict[str, int]:
    """A network's `actions` and `controls`. Keys that combine freely are too many for a table."""
    numbered = not stacked and rules.combinations != "any"
    return {
        "actions": rules.action_count if numbered else 1,
        "controls": (0 if numbered else len(rules.keys)) + 2 * len(rules.axes),
    }


def encode_controls(
    rules: GameRules, stacked: bool, actions: NDArray[np.int64], axes: NDArray[np.float32]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """A recording's action numbers [N] and axes [N, A], as the table's rows and vectors [N, C]."""
    shares = axes / np.array([max(-axis.low, axis.high) for axis in rules.axes])
    parts = [shares, np.arcsinh(_MAGNIFIED * shares) / np.arcsinh(_MAGNIFIED)]
    if control_sizes(rules, stacked)["actions"] == 1:
        parts, actions = [rules.held(actions), *parts], np.zeros_like(actions)
    return actions, np.concatenate(parts, axis=1, dtype=np.float32)
