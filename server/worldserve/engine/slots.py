"""Who holds which slot: admission, parking and release. No torch, I/O or clock."""

import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from worldserve.engine.sessions import Session, SlotEntry
from worldserve.errors import FullError

PARK_SECONDS = 30.0
ON_ITS_WAY_SECONDS = 2.0  # for the client of a new fork


@dataclass(frozen=True)
class Quotas:
    realtime: int | None = None  # None follows the measured step time
    per_owner: int | None = None


class SlotTable:
    def __init__(self, slots: int, per_owner: int | None) -> None:
        self._free = set(range(slots))
        self._slots, self._per_owner = slots, per_owner
        self._worlds: dict[str, SlotEntry] = {}
        self.released: list[int] = []  # slots that the model has yet to close

    def __iter__(self) -> Iterator[SlotEntry]:
        return iter(self._worlds.values())

    def sessions(self) -> list[Session]:
        return [world.session for world in self if world.session]

    def free_slots(self) -> list[int]:
        return sorted(self._free)

    def find(self, token: str, owner: str) -> SlotEntry | None:
        world = self._worlds.get(token)
        return world if world and world.owner == owner and world.latest else None

    def take(self, owner: str, now: float, fork_of: SlotEntry | None = None) -> SlotEntry:
        """A world in the lowest free slot, as neighbours are drawn faster."""
        if fork_of and not self._free and any(world.fork_of is fork_of for world in self):
            # Or forks that nobody claims would push out every parked world in turn.
            raise FullError("the server is full, and an earlier fork has not been opened yet")
        owned = [world for world in self if world.owner == owner]
        if self._per_owner is not None and len(owned) >= self._per_owner:
            self._evict(owned, now, f"this token already has {self._per_owner} sessions, its limit")
        if not self._free:
            self._evict(list(self), now, f"the server is full: all {self._slots} slots are in use")
        world = SlotEntry(min(self._free), secrets.token_urlsafe(24), owner, fork_of=fork_of)
        self._free.remove(world.slot)
        self._worlds[world.token] = world
        return world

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

    def _evict(self, among: list[SlotEntry], now: float, refusal: str) -> None:
        """A parked world gives way to a live player, but forks that are only hoarded go first."""
        parked = [world for world in among if not world.session]
        if not parked:
            raise FullError(refusal)
        forks = Counter(world.fork_of for world in parked)

        def claim(world: SlotEntry) -> int:
            if not world.fork_of:
                return 0
            is_new = world.expires - PARK_SECONDS > now - ON_ITS_WAY_SECONDS
            return 1 if is_new and forks[world.fork_of] == 1 else -forks[world.fork_of]

        self.release(min(parked, key=lambda world: (claim(world), world.expires)))
