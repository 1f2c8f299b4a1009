"""Whether a world ranks actions as the real game does, by the QVAL method.

At each decision point every action is tried, and then a reference policy plays on, in the game and
in forks of the world. The two sets of returns are compared by their rank correlation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from worldserve.recording.checks.findings import Row, mean
from worldserve.recording.dreams import CHECK_SEED, Dreamer, Plan
from worldserve.recording.episodes import Episode
from worldserve.recording.game import Game
from worldserve.recording.players import Control, Player, plain_controls
from worldserve.recording.spaces import Env

DISCOUNT = 0.97
# Returns that lie nearer than this share of their range are ties. Otherwise a learned reward's last
# digits would put in order what the game holds equal.
RESOLUTION = 0.01

# A player to go on from these frames, once this move has been made for it.
Reference: TypeAlias = Callable[[np.random.Generator, Episode, Control], Player]


@dataclass(frozen=True)
class Decision:
    seed: int  # the real game's
    past: Episode


def decision_points(
    games: Sequence[tuple[int, Episode]], count: int, horizon: int
) -> list[Decision]:
    """Half lie anywhere. Half lie shortly before an ending or a large reward, where moves count."""
    largest = max(float(np.abs(game.rewards).max()) for _, game in games)
    anywhere, crucial = [], []
    for seed, game in games:
        events = game.terminated if game.terminated.any() else np.abs(game.rewards) > largest / 2
        for at in range(1, len(game)):
            anywhere.append((seed, game, at))
            if events[at : at + horizon].any():
                crucial.append(anywhere[-1])
    rng = np.random.default_rng(CHECK_SEED)
    picked = [crucial[number] for number in rng.permutation(len(crucial))[: count // 2]]
    picked += [anywhere[number] for number in rng.permutation(len(anywhere))[: count - len(picked)]]
    return [Decision(seed, game[:at]) for seed, game, at in picked]


def action_ranking(
    game: Game,
    env: Env,
    dreamer: Dreamer,
    points: Sequence[Decision],
    reference: Reference,
    horizon: int,
) -> list[Row]:
    controls = list(plain_controls(dreamer.rules).values())

    def player(number: int, first: Control) -> Player:
        """Every action gets the same random numbers, on both sides."""
        then = reference(np.random.default_rng([CHECK_SEED, 2, number]), points[number].past, first)
        return lambda view: then(view) if view.moves else first

    def plans() -> Iterator[Plan]:
        for number, point in enumerate(points):
            dreamer.report(number / len(points), "trying each action")
            yield from (Plan(point.past, player(number, c), horizon, seed=number) for c in controls)

    real, drawn = [], []
    for trial, dream in enumerate(dreamer.dream(plans())):
        number, which = divmod(trial, len(controls))
        point, pays = points[number], not np.isnan(dream.rewards).all() and game.rules.has_rewards
        played = game.play_on(env, point.seed, point.past, player(number, controls[which]), horizon)
        real.append(_return(played, pays))
        drawn.append(_return(dream, pays))
    return agreement(*(np.reshape(returns, (len(points), -1)) for returns in (real, drawn)))


def _return(episode: Episode, pays: bool) -> float:
    """A world without rewards pays 1 for each frame survived, as its Gymnasium environment does."""
    rewards = np.nan_to_num(episode.rewards) if pays else ~episode.terminated
    return float(rewards @ DISCOUNT ** np.arange(len(episode)))


def agreement(real: NDArray[np.float64], drawn: NDArray[np.float64]) -> list[Row]:
    """Of returns [decision points, actions]."""
    unit = RESOLUTION * (np.ptp(real) or 1)
    real, drawn = np.round(real / unit), np.round(drawn / unit)
    rho = tau = None
    if np.ptp(real) and np.ptp(drawn):
        rho = float(stats.spearmanr(real.ravel(), drawn.ravel()).statistic)
        tau = float(stats.kendalltau(real.ravel(), drawn.ravel()).statistic)
    is_best, is_chosen = (each == each.max(axis=1, keepdims=True) for each in (real, drawn))
    matters = ~is_best.all(axis=1)
    chooses_well = (is_best & is_chosen).sum(axis=1) / is_chosen.sum(axis=1)
    return [
        Row("ranking of actions, Spearman's rho", rho, 1),
        Row("ranking of actions, Kendall's tau", tau, 1),
        Row(
            "decision points where the action matters",
            int((~is_chosen.all(axis=1)).sum()),
            int(matters.sum()),
        ),
        Row("its best action is the game's best there, share", mean(chooses_well[matters]), 1),
        Row("the same for an action picked at random", mean(is_best[matters].mean(axis=1)), None),
    ]
