"""Load trials, and the search for the most players that a deployment keeps on time."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from worldserve.errors import WorldserveError
from worldserve.measure.players import Target, play
from worldserve.measure.self_check import SelfCheck
from worldserve.measure.tally import Visit, tally
from worldserve_client import ServerFullError, WorldError

Figures: TypeAlias = dict[str, Any]
OnProgress: TypeAlias = Callable[[float, str], None]

SETTLE_SECONDS = 0.5  # between the last player joining and the first tick that counts
PROGRESS_SECONDS = 1.0


@dataclass(frozen=True)
class Plan:
    seconds: float
    ramp: float
    churn: float | None
    min_on_time: float


class Rhythm(NamedTuple):
    period: float  # between ticks
    frames_per_step: int


async def find_rhythm(target: Target) -> Rhythm:
    """Opens one session, which also shows at once a wrong address or token."""
    try:
        async with target.open() as world:
            frames = world.description.frames_per_step
            return Rhythm(frames / world.description.fps, frames)
    except ServerFullError as error:
        raise WorldserveError(
            f"{target.address} has no room for even one player: {error}"
        ) from None
    except (WorldError, OSError) as error:
        raise WorldserveError(f"cannot play at {target.address}: {error}") from None


async def run_trial(
    target: Target, sessions: int, rhythm: Rhythm, plan: Plan, on_progress: OnProgress
) -> Figures:
    period, check, visits = rhythm.period, SelfCheck(), list[Visit]()
    async with check.watching(plan.ramp + SETTLE_SECONDS):
        now = time.monotonic()
        began = now + plan.ramp + SETTLE_SECONDS
        ended = began + plan.seconds
        seats = asyncio.gather(
            *(
                play(target, now + plan.ramp * seat / sessions, ended, plan.churn, seat, visits)
                for seat in range(sessions)
            )
        )
        await _report_progress(visits, now, ended, on_progress)
    await seats

    counted = tally(visits, began, ended, *rhythm)
    received = sum(len(visit.arrivals) for visit in visits)
    played = sum(visit.left - visit.opened for visit in visits if visit.opened)
    figures: Figures = {"sessions": sessions, **counted}
    return figures | {
        "fps": figures["total_fps"] / sessions,
        "kb_per_frame": sum(visit.picture_bytes for visit in visits) / max(received, 1) / 1e3,
        "kbit_per_player": sum(visit.received_bytes for visit in visits) / 125 / (played or 1),
        "throttled": sum(visit.throttled for visit in visits) / max(received, 1),
        "late_inside_server": sum(
            began <= arrival.at and arrival.in_server > period
            for visit in visits
            for arrival in visit.arrivals
        ),
        "failures": dict(Counter(visit.failure for visit in visits if visit.failure)),
        **check.figures(period),
        "passed": figures["on_time"] >= plan.min_on_time,
    }


async def _report_progress(
    visits: list[Visit], started: float, ended: float, on_progress: OnProgress
) -> None:
    reported_frames = 0
    while (before := time.monotonic()) + PROGRESS_SECONDS < ended:
        await asyncio.sleep(PROGRESS_SECONDS)
        now, frames = time.monotonic(), sum(len(visit.arrivals) for visit in visits)
        playing = sum(bool(v.opened and not v.failure and v.ended > now) for v in visits)
        rate, reported_frames = (frames - reported_frames) / (now - before), frames
        on_progress((now - started) / (ended - started), f"{playing} playing, {rate:.0f} frames/s")
    await asyncio.sleep(ended - time.monotonic())


async def find_capacity(
    trial: Callable[[int], Awaitable[Figures]], first: int, most: int
) -> list[Figures]:
    """Doubles the players until a trial fails, then halves the gap down to 1 player or 3%."""
    trials: list[Figures] = []
    passes, fails, sessions = 0, most + 1, min(first, most)
    while fails - passes > max(1, passes // 32):
        trials.append(await trial(sessions))
        if trials[-1]["passed"]:
            passes = sessions
        else:
            fails = sessions
        sessions = min(2 * passes, most) if fails > most else (passes + fails) // 2
    return trials
