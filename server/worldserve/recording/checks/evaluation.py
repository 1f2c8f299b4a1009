"""Runs all the checks that a recording, or a real game, allows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from worldserve.errors import WorldserveError
from worldserve.model.game_rules import GameRules
from worldserve.recording.checks import replays
from worldserve.recording.checks.findings import Findings, Row, side_by_side
from worldserve.recording.checks.lengths import game_lengths
from worldserve.recording.checks.ranking import Reference, action_ranking, decision_points
from worldserve.recording.checks.revisits import revisit_score
from worldserve.recording.dreams import CHECK_SEED, Dreamer
from worldserve.recording.episodes import Episode, Recording
from worldserve.recording.game import Game
from worldserve.recording.games import game_for
from worldserve.recording.players import policy_player

REPLAYED_FRAMES = 300  # of a game; they are all held in memory
HELD_OUT = 14  # the fewest games that a built-in recipe holds out when it trains the pictures


class Effort(NamedTuple):
    games: int
    frames: int  # the cap on a game
    decisions: int  # points at which actions are ranked
    horizon: int = 30  # frames played on from each of them


class Check(NamedTuple):
    rules: GameRules  # of the real games
    run: Callable[[Dreamer], Findings]


def recording_check(recording: Recording, effort: Effort, unseen: bool = False) -> Check:
    """On its held-out games, or on any if the world was trained on none of them."""
    count = effort.games
    games = recording.games[:count] if unseen else recording.split(min(count, HELD_OUT))[1]
    real = [game[: min(effort.frames, REPLAYED_FRAMES) + 1] for game in games]
    return Check(recording.header.world, partial(against_recording, games=real))


def game_check(
    environment: str,
    arguments: Mapping[str, Any],
    size: int,
    own: GameRules | None,
    effort: Effort,
    policy: str | None = None,
) -> Check:
    """`own` are the rules of the game that the world was recorded from, which may be another."""
    recorded = own if own and environment == own.environment else None
    known = recorded.environment_arguments if recorded else {}
    game = game_for(environment, size, {**known, **arguments})
    rules = game.rules
    if recorded:  # the actions' numbers are the game's, but their keys' names may be older
        rules = rules.model_copy(
            update={"keys": recorded.keys, "combinations": recorded.combinations}
        )
    return Check(rules, partial(against_game, game=game, policy=policy, **effort._asdict()))


def against_recording(dreamer: Dreamer, games: Sequence[Episode]) -> Findings:
    games = [game for game in map(replays.until_its_end, games) if len(game) > 1]
    if not games:
        raise WorldserveError("there is no held-out game of two frames or more")
    if not dreamer.context:
        raise WorldserveError("this world cannot start from pictures, so no game can be replayed")
    checks: list[Callable[[Dreamer, Sequence[Episode]], list[Row]]] = [
        partial(replays.errors_ahead, ahead=1),
        partial(replays.errors_ahead, ahead=replays.FAR_AHEAD),
        replays.keys_matter,
        replays.variety,
        revisit_score,
    ]
    if not dreamer.rules.ending:  # a rule of colours ends a game some frames late, by design
        checks += [replays.rare_events, replays.whole_games]
    rows = []
    for number, check in enumerate(checks):
        dreamer.report(number / len(checks), "replaying real keys")
        rows += check(dreamer, games)
    context = min(dreamer.context, min(map(len, games)) - 1)
    return Findings(rows, side_by_side(dreamer, sorted(games, key=len, reverse=True), context))


def against_game(
    dreamer: Dreamer,
    game: Game,
    *,
    games: int,
    frames: int,
    decisions: int,
    horizon: int,
    policy: str | None,
) -> Findings:
    report = dreamer.report

    def part(number: int) -> None:
        dreamer.report = lambda done, doing: report((number + done) / 5, doing)

    with closing(game.make_env()) as env:
        part(0)
        played, most = [], min(frames, REPLAYED_FRAMES)
        for number in range(games):
            rng = np.random.default_rng([CHECK_SEED, 3, number])
            # With a policy, every second game is its own, as random keys seldom get far.
            player = policy_player(policy, env) if policy and number % 2 else None
            episode = game.play(env, rng, most + 1, player, seed := int(rng.integers(2**31)))
            played.append((seed, replays.until_its_end(episode)))
            dreamer.report(number / games, "playing the real game")
        found = Findings([], None)
        if dreamer.context:
            part(1)
            found = against_recording(dreamer, [episode for _, episode in played])
        part(2)
        dreamer.report(0, "timing games")
        # Where no real game ended, lengths would only repeat the cap.
        if not dreamer.context or any(episode.terminated[-1] for _, episode in played):
            found.rows.extend(game_lengths(game, env, dreamer, games, most))
        if dreamer.context and decisions:
            part(3)
            reference: Reference = (
                (lambda *_: policy_player(policy, env)) if policy else game.reference
            )
            points = decision_points(played, decisions, horizon)
            found.rows.extend(action_ranking(game, env, dreamer, points, reference, horizon))
    part(4)
    own = game.own_checks(dreamer, games, frames) if dreamer.context else Findings([], None)
    return Findings(own.rows + found.rows, found.video if own.video is None else own.video)
