"""Replays real games' keys in a world, and compares what it gives with what the game gave."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from worldserve.model.game_rules import GameRules
from worldserve.model.interface import Image
from worldserve.recording.checks.findings import Row, mean
from worldserve.recording.dreams import CHECK_SEED, Dreamer, Plan
from worldserve.recording.episodes import Episode
from worldserve.recording.players import Control, View, control_at, plain_controls, script_player

MOST_TRIALS, TRIALS_PER_GAME = 256, 4
FAR_AHEAD, KEYS_AHEAD = 10, 3  # frames
REWARD_TOLERANCE = 0.1  # of the largest reward in the real games


def until_its_end(game: Episode) -> Episode:
    return game[: int((~game.terminated).sum()) + 1]


def trials(dreamer: Dreamer, games: Sequence[Episode], ahead: int) -> list[tuple[Episode, Episode]]:
    """Evenly spread places in the games: the frames before each, and the `ahead` that follow."""
    places = [(game, at) for game in games for at in range(1, len(game) - ahead + 1)]
    picked = (
        np.linspace(0, len(places) - 1, min(len(places), MOST_TRIALS, TRIALS_PER_GAME * len(games)))
        .round()
        .astype(int)
    )
    return [_cut(dreamer, *places[number], ahead) for number in picked]


def _cut(dreamer: Dreamer, game: Episode, at: int, ahead: int) -> tuple[Episode, Episode]:
    return game[max(0, at - dreamer.context) : at], game[at : at + ahead]


def _replayed(dreamer: Dreamer, cuts: Sequence[tuple[Episode, Episode]]) -> Iterator[Episode]:
    return dreamer.dream(Plan(past, script_player(rest), len(rest), False) for past, rest in cuts)


def _distance(one: Image, other: Image) -> float:
    return float(np.abs(one.astype(np.int16) - other).mean())


def errors_ahead(dreamer: Dreamer, games: Sequence[Episode], ahead: int) -> list[Row]:
    """That many frames after real ones. The first two rows are the model's and a frozen frame's."""
    cuts = trials(dreamer, games, ahead)
    pixels, frozen, rewards, numbers = [], [], [], []
    for (past, real), drawn in zip(cuts, _replayed(dreamer, cuts), strict=True):
        pixels.append(_distance(drawn.frames[-1], real.frames[-1]))
        frozen.append(_distance(past.frames[-1], real.frames[-1]))
        rewards.append(abs(drawn.rewards[-1] - real.rewards[-1]))
        if dreamer.rules.numbers:
            numbers.append(np.abs(drawn.numbers[-1] - real.numbers[-1]))
    told = {"reward": mean(rewards)} if dreamer.rules.has_rewards else {}
    for at, number in enumerate(dreamer.rules.numbers):
        told[number.name] = mean(errors[at] for errors in numbers)
    return [
        Row(f"pixel error {ahead} ahead, of 255", mean(pixels), 0),
        Row(f"the same for a frozen frame, {ahead} ahead", mean(frozen), 0),
        *(
            Row(f"error of {name}, {ahead} ahead", error, 0)
            for name, error in told.items()
            if error is not None
        ),
    ]


def keys_matter(dreamer: Dreamer, games: Sequence[Episode]) -> list[Row]:
    """A world that ignores its keys is as near to the real frame with wrong ones as with right."""
    cuts, rules = trials(dreamer, games, KEYS_AHEAD), dreamer.rules
    if len(plain_controls(rules)) < 2:
        return []
    rng = np.random.default_rng(CHECK_SEED)
    wrong = (
        Plan(past, partial(_other_control, rules, rng, real), KEYS_AHEAD, False)
        for past, real in cuts
    )
    right, other = (
        np.array(
            [
                _distance(d.frames[-1], real.frames[-1])
                for d, (_, real) in zip(drawn, cuts, strict=True)
            ]
        )
        for drawn in (_replayed(dreamer, cuts), dreamer.dream(wrong))
    )
    return [
        Row(f"pixel error {KEYS_AHEAD} ahead with the real keys", mean(right), 0),
        Row("the same with other keys", mean(other), None),
        Row("the real keys come nearer, share", mean((np.sign(other - right) + 1) / 2), None),
    ]


def variety(dreamer: Dreamer, games: Sequence[Episode]) -> list[Row]:
    """A world that draws the average of its futures draws the same one for every seed."""
    cuts = trials(dreamer, games, FAR_AHEAD)
    twice = (cut for cut in cuts for _ in range(2))  # each plan has a seed of its own
    ends = [drawn.frames[-1] for drawn in _replayed(dreamer, list(twice))]
    apart = mean(map(_distance, ends[::2], ends[1::2]))
    return [Row(f"variety: pixel difference of two seeds, {FAR_AHEAD} ahead", apart, None)]


def _other_control(
    rules: GameRules, rng: np.random.Generator, real: Episode, view: View
) -> Control:
    """Another action, with each axis at its further end."""
    action, values = control_at(real, view.moves)
    others = sorted({each.action for each in plain_controls(rules).values()} - {action})
    far = (
        axis.low if value > (axis.low + axis.high) / 2 else axis.high
        for axis, value in zip(rules.axes, values, strict=True)
    )
    return Control(int(rng.choice(others or [action])), tuple(far))


def rare_events(dreamer: Dreamer, games: Sequence[Episode]) -> list[Row]:
    """Endings and unusual rewards, which a mean over all frames hides, one frame ahead."""
    rules, rows, ordinary = dreamer.rules, [], trials(dreamer, games, 1)
    if rules.has_endings:
        last = [_cut(dreamer, game, len(game) - 1, 1) for game in games if game.terminated[-1]]
        others = [cut for cut in ordinary if not cut[1].terminated[0]]
        for name, cuts, real in (
            ("real endings that it gives", last, 1),
            ("other frames that it ends at", others, 0),
        ):
            rows.append(
                Row(f"{name}, share", mean(d.terminated[0] for d in _replayed(dreamer, cuts)), real)
            )
    if rules.has_rewards:
        usual, near = (
            np.median(np.concatenate([game.rewards[1:] for game in games])),
            _tolerance(games),
        )
        cuts = [
            _cut(dreamer, game, at + 1, 1)
            for game in games
            for at in np.flatnonzero(np.abs(game.rewards[1:] - usual) > near).tolist()
        ][:MOST_TRIALS]
        others = [cut for cut in ordinary if abs(cut[1].rewards[0] - usual) <= near]
        for name, chosen in (("unusual", cuts), ("usual", others)):
            misses = [
                abs(d.rewards[0] - real.rewards[0])
                for d, (_, real) in zip(_replayed(dreamer, chosen), chosen, strict=True)
            ]
            if mean(misses) is not None:
                share = mean(miss <= near for miss in misses)
                rows.append(Row(f"{name} rewards that it gives, share", share, 1))
    return rows


def whole_games(dreamer: Dreamer, games: Sequence[Episode]) -> list[Row]:
    """From each game's first frame. Only a game without chance can be right all the way."""
    rules = dreamer.rules
    if not (rules.has_endings or rules.has_rewards):
        return []
    plans = (Plan(game[:1], script_player(game[1:]), len(game) - 1) for game in games)
    near, endings, rewards, totals = _tolerance(games), [], [], []
    for game, drawn in zip(games, dreamer.dream(plans), strict=True):
        real, is_whole = game[1:], len(drawn) == len(game) - 1
        endings.append(is_whole and drawn.terminated[-1] == real.terminated[-1])
        rewards.append(is_whole and np.abs(drawn.rewards - real.rewards).max() <= near)
        totals.append((drawn.rewards.sum(), real.rewards.sum()))
    # Where no real game ended, a world that cannot end would be right in all.
    has_ended = rules.has_endings and any(game.terminated[-1] for game in games)
    rows = [Row("whole games with the ending right, share", mean(endings), 1)] * has_ended
    if rules.has_rewards and (total := mean(drawn for drawn, _ in totals)) is not None:
        both = mean(ending and reward for ending, reward in zip(endings, rewards, strict=True))
        rows.append(Row("whole games with every reward and the ending right, share", both, 1))
        rows.append(
            Row("total reward of those games, mean", total, mean(real for _, real in totals))
        )
    return rows


def _tolerance(games: Sequence[Episode]) -> float:
    return REWARD_TOLERANCE * (max(float(np.abs(game.rewards).max()) for game in games) or 1)
