"""How a Flappy Bird world plays, with the real game's own score beside each figure."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from worldserve.model.interface import Image
from worldserve.recording.checks.findings import Findings, Row, mean, side_by_side
from worldserve.recording.dreams import CHECK_SEED, Dreamer, Plan
from worldserve.recording.episodes import Episode
from worldserve.recording.flappy import sight
from worldserve.recording.flappy.autopilot import Autopilot
from worldserve.recording.game import Game
from worldserve.recording.players import Control, Player, constant_player

REPLAY_FRAMES, MOST_BIRTHS = 300, 256
BIRTH_LEAD, NEW_PIPE_SHARE = 4, 0.3
SMALLEST_GAP_ROWS = 12
FULLY_IN_VIEW, PAST_THE_BIRD = 14, 66  # frames after a pipe's birth
CRASH_LEAD = 10


@dataclass(frozen=True)
class Flight:
    """What a run by the autopilot showed."""

    survived: int
    wall_frames: int
    gap_centres: list[float]
    gap_drifts: list[float]
    specks: list[float]  # in every tenth frame
    gap_misses: list[float]  # between `gap_y` and the gap in the picture, in those frames


def piloted(past_actions: tuple[int, ...] = ()) -> Player:
    pilot = Autopilot(past_actions)
    return lambda view: Control(pilot(view.frame))


def _survived(frames: Image) -> int:
    seen = [number for number, frame in enumerate(frames) if sight.bird_row(frame) is not None]
    return seen[-1] + 1 if seen else 0


def _flight(episode: Episode) -> Flight:
    frames = episode.frames[: _survived(episode.frames)]
    pipes = [sight.pipes(frame) for frame in frames]

    def centres(age: int, which: int) -> dict[int, float]:
        shown = {born: pipes[born + age] for born in born_at if born + age < len(pipes)}
        return {
            b: seen[which].gap_top + seen[which].gap_rows / 2 for b, seen in shown.items() if seen
        }

    born_at = sight.births(frames).tolist()
    new, old = centres(FULLY_IN_VIEW, -1), centres(PAST_THE_BIRD, 0)
    walls = sum(any(pipe.gap_rows < SMALLEST_GAP_ROWS for pipe in seen) for seen in pipes)
    drifts = [abs(old[born] - new[born]) for born in old.keys() & new.keys()]
    specks = [float(sight.specks(frame)) for frame in frames[::10]]
    gap_misses = []
    for seen, (_, _, gap_x, gap_y, _) in zip(pipes[::10], episode.numbers[::10], strict=False):
        if seen:
            pipe = min(seen, key=lambda pipe: abs(pipe.left - gap_x))
            gap_misses.append(abs(pipe.gap_top + pipe.gap_rows / 2 - gap_y))
    return Flight(len(frames), walls, list(new.values()), drifts, specks, gap_misses)


def _play_for_real(
    game: Game, context: int, frames: int, number: int
) -> tuple[Flight, Episode, Episode]:
    """A flight by the autopilot, its beginning, and a game by the careless recording player."""
    env, rng = game.make_env(), np.random.default_rng([CHECK_SEED, number])
    flown = game.play(env, rng, context + frames, piloted())
    careless = game.play(env, rng, REPLAY_FRAMES)
    return _flight(flown[context:]), flown[: context + REPLAY_FRAMES], careless[-60:]


def _flight_scores(flights: list[Flight]) -> dict[str, float | None]:
    centres = [centre for flight in flights for centre in flight.gap_centres]
    frames = max(1, sum(flight.survived for flight in flights))
    return {
        "median survival, frames": float(np.median([flight.survived for flight in flights])),
        "wall frames, share": sum(flight.wall_frames for flight in flights) / frames,
        "spread of new gaps, px": float(np.std(centres)) if centres else None,
        "gap drift across the screen, px": mean(
            [d for flight in flights for d in flight.gap_drifts]
        ),
        "specks in the sky, px a frame": mean([s for flight in flights for s in flight.specks]),
        "gap_y against its own picture, px": mean(
            m for flight in flights for m in flight.gap_misses
        ),
    }


def _bird_rows(dreamer: Dreamer, games: list[Episode]) -> list[Row]:
    pairs = [
        (number, sight.bird_row(real), sight.bird_row(drawn))
        for game, dream in zip(games, dreamer.replay(games), strict=True)
        for number, (real, drawn) in enumerate(
            zip(game.frames[dreamer.context :], dream.frames, strict=True)
        )
    ]
    misses = [(number, abs(real - drawn)) for number, real, drawn in pairs if real and drawn]
    later = [(real, drawn) for number, real, drawn in pairs if 100 <= number < 200]
    found = (mean([pair[side] is not None for pair in later]) for side in (1, 0))
    return [
        Row("bird miss over 40 frames, px", mean([miss for at, miss in misses if at < 40]), 0),
        Row("bird miss over 300 frames, px", mean([miss for _, miss in misses]), 0),
        Row("bird found in frames 101-200, share", *found),
    ]


def _new_pipe_row(dreamer: Dreamer, games: list[Episode]) -> Row:
    lead = dreamer.context + BIRTH_LEAD
    parts = [
        game[born - lead : born + 1]
        for game in games
        for born in sight.births(game.frames)
        if born >= lead
    ][:MOST_BIRTHS]
    appeared = [
        sight.pipe_pixels_at_edge(dream.frames[-1])
        >= NEW_PIPE_SHARE * sight.pipe_pixels_at_edge(part.frames[-1])
        for part, dream in zip(parts, dreamer.replay(parts), strict=True)
    ]
    return Row("new pipe appears, share", mean(appeared), 1)


def _crash_row(dreamer: Dreamer, endings: list[Episode]) -> Row:
    """Real games that were lost, replayed from shortly before."""
    lead = dreamer.context + CRASH_LEAD
    lost_at = [(ending, _survived(ending.frames)) for ending in endings]
    parts = [ending[at - lead :] for ending, at in lost_at if lead <= at < len(ending)]
    return Row(
        "a crash ends the game, share", mean([d.terminated[-1] for d in dreamer.replay(parts)]), 1
    )


def run_checks(game: Game, dreamer: Dreamer, games: int, frames: int) -> Findings:
    context = dreamer.context
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        played = []
        for run in pool.map(partial(_play_for_real, game, context, frames), range(games)):
            played.append(run)
            dreamer.report(0.45 * len(played) / games, "playing the real game")
    flights, flown, endings = map(list, zip(*played, strict=True))
    starts = [episode[:context] for episode in flown]
    plans = [Plan(start, piloted(tuple(start.actions[1:])), frames) for start in starts]
    dreamed_flights = []
    for dream in dreamer.dream(plans):
        dreamed_flights.append(_flight(dream))
        dreamer.report(
            0.45 + 0.4 * len(dreamed_flights) / games,
            "flying in the model, then replaying real keys",
        )
    dreamed = _flight_scores(dreamed_flights)
    real = _flight_scores(flights)

    fall = game.play(
        game.make_env(), np.random.default_rng(0), REPLAY_FRAMES, constant_player(Control())
    )
    dreamed_fall = next(
        dreamer.dream([Plan(fall[:context], constant_player(Control()), REPLAY_FRAMES)])
    )
    rows = [
        *(Row(name, score, real[name]) for name, score in dreamed.items()),
        _new_pipe_row(dreamer, flown),
        *_bird_rows(dreamer, flown),
        _crash_row(dreamer, endings),
        Row(
            "never tapping lasts, frames",
            _survived(dreamed_fall.frames),
            _survived(fall.frames[context:]),
        ),
    ]
    return Findings(rows, side_by_side(dreamer, flown[:1], context))
