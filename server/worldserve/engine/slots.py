"""Who holds which slot: admission, parking and release. No torch, I/O or clock."""

import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from worldserve.engine.sessions import Caller, Session, SlotEntry
from worldserve.errors import FullError

PARK_SECONDS = 30.0
ON_ITS_WAY_SECONDS = 2.0  # for the client of a new fork
MOST_PER_VISITOR, MOST_WAITING = 8, 100


@dataclass(frozen=True)
class Quotas:
    realtime: int | None = None  # None follows the measured step time
    per_owner: int | None = None
    per_visitor: int | None = None  # None follows `per_owner`, or else the slots; 0 is no limit
    most_waiting: int = MOST_WAITING
    turn_seconds: float | None = None


class SlotTable:
    def __init__(self, slots: int, quotas: Quotas) -> None:
        self._free = set(range(slots))
        self._slots, self._per_owner, self._per_visitor = (
            slots,
            quotas.per_owner,
            quotas.per_visitor,
        )
        if quotas.per_visitor is None:
            share = min(MOST_PER_VISITOR, max(2, slots // 4), max(1, slots - 1))
            self._per_visitor = quotas.per_owner or share
        self._worlds: dict[str, SlotEntry] = {}
        self.released: list[int] = []  # slots that the model has yet to close
        self.set_aside: list[Session] = []  # whose worlds it has to save before that

    def __iter__(self) -> Iterator[SlotEntry]:
        return iter(self._worlds.values())

    def sessions(self) -> list[Session]:
        return [world.session for world in self if world.session]

    def free_slots(self) -> list[int]:
        return sorted(self._free)

    def find(self, token: str, owner: str) -> SlotEntry | None:
        world = self._worlds.get(token)
        return world if world and world.caller.owner == owner and world.latest else None

    def take(
        self,
        caller: Caller,
        now: float,
        fork_of: SlotEntry | None = None,
        movable: Sequence[SlotEntry] = (),
    ) -> SlotEntry:
        """A world in the lowest free slot, as neighbours are drawn faster.

        If no parked world can make room, the first of `movable` that can is set aside.
        """
        if fork_of and not self._free and any(world.fork_of is fork_of for world in self):
            # Or forks that nobody claims would push out every parked world in turn.
            raise FullError("the server is full, and an earlier fork has not been opened yet")
        self.check_limit(caller, 0, movable)
        if not self.has_room(caller, movable):
            raise FullError(f"the server is full: all {self._slots} slots are in use")
        if among := self._crowded(caller):
            self._evict(among, now, movable)
        world = SlotEntry(min(self._free), secrets.token_urlsafe(24), caller, fork_of=fork_of)
        world.arrived = now
        self._free.remove(world.slot)
        self._worlds[world.token] = world
        return world

    def has_room(self, caller: Caller, movable: Sequence[SlotEntry]) -> bool:
        among = self._crowded(caller)
        return not among or any(not world.session or world in movable for world in among)

    def check_limit(self, caller: Caller, waiting: int, movable: Sequence[SlotEntry]) -> None:
        """Raises unless the caller may have one more world, besides those that it waits for."""
        held = sum(bool(w.session) and w not in movable for w in self if w.caller == caller)
        if (limit := self._limit(caller)) and held + waiting >= limit:
            who = "token" if caller.owner else "address"
            raise FullError(f"this {who} already has {limit} sessions, its limit")

    def _limit(self, caller: Caller) -> int | None:
        return self._per_owner if caller.owner else self._per_visitor if caller.visitor else None

    def _crowded(self, caller: Caller) -> list[SlotEntry]:
        """The worlds of which one has to go, before the caller gets another."""
        owned, limit = [world for world in self if world.caller == caller], self._limit(caller)
        return owned if limit and len(owned) >= limit else [] if self._free else list(self)

    def park(self, world: SlotEntry, now: float) -> None:
        world.session, world.expires = None, now + PARK_SECONDS

    def release(self, world: SlotEntry) -> None:
        """Harmless to repeat: a slot is freed only by the world that holds it."""
        world.session = None
        if self._worlds.pop(world.token, None):
            self._free.add(world.slot)
            self.released.append(world.slot)

    def expire(self, now: float) -> None:
        for world in [world for world in self if not world.session and world.expires <= now]:
            self.release(world)

    def _evict(self, among: list[SlotEntry], now: float, movable: Sequence[SlotEntry]) -> None:
        """A parked world gives way to a live player, but forks that are only hoarded go first."""
        parked = [world for world in among if not world.session]
        if not parked:
            moved = next(world for world in movable if world in among)
            self.set_aside += filter(None, [moved.session])
            self.release(moved)
            return
        forks = Counter(world.fork_of for world in parked)

        def claim(world: SlotEntry) -> int:
            if not world.fork_of:
                return 0
            is_new = world.expires - PARK_SECONDS > now - ON_ITS_WAY_SECONDS
            return 1 if is_new and forks[world.fork_of] == 1 else -forks[world.fork_of]

        self.release(min(parked, key=lambda world: (claim(world), world.expires)))
