"""Which ticks to give up after a stall. No torch, I/O or clock.

A nearly full device has no time to draw a backlog: it would stay behind, and make every frame late
until it had caught up. Skipping a few ticks puts it back on its grid at once.
"""

from bisect import bisect_right
from collections.abc import Sequence

from worldserve.engine.costs import Costs
from worldserve.engine.sessions import Clock

READY_SHARE = 0.85  # of a period after its tick, by when a step must be drawn to be sent on time
TICKS_AHEAD = 3
MOST_TRIES = 12  # of how many to skip, as each is a pass over every player


def is_late(due: float, drawn_at: float, period: float) -> bool:
    return drawn_at - due > READY_SHARE * period


def ticks_to_skip(clocks: Sequence[Clock], costs: Costs, now: float) -> list[Clock]:
    """The fewest that spare the most, with first thought for players who have just lost a frame."""
    due = [clock for clock in clocks if clock.due <= now]
    if not due:
        return []
    drawn_at = now + costs.seconds(min(len(due), costs.longest_batch))
    if not is_late(min(clock.due for clock in due), drawn_at, costs.period):
        return []
    due.sort(key=lambda clock: (clock.has_just_lost, clock.due))
    counts = range(0, len(due) + 1, 1 + len(due) // MOST_TRIES)
    return min((due[:count] for count in counts), key=lambda skip: _harm(clocks, skip, costs, now))


def _harm(clocks: Sequence[Clock], skipped: list[Clock], costs: Costs, now: float) -> int:
    """Plays the next few periods. Each player's losses are squared, so that they are shared."""
    lost = [clock.has_just_lost + (clock in skipped) for clock in clocks]
    ticks = sorted(
        (clock.due + ahead * clock.period, player)
        for player, clock in enumerate(clocks)
        for ahead in range(clock in skipped, TICKS_AHEAD)
    )
    dues, most, first = [due for due, _ in ticks], costs.longest_batch, 0
    while first < len(ticks):
        now = max(now, dues[first])
        size = min(most, bisect_right(dues, now) - first)
        now += costs.seconds(size)
        for due, player in ticks[first : first + size]:
            lost[player] += is_late(due, now, costs.period)
        first += size
    return sum(count**2 for count in lost)
