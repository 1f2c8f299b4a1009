"""What the engine tells a session's stream."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from worldserve.errors import WorldserveError
from worldserve.model.interface import Picture, Scene, Snapshot


@dataclass(slots=True)  # not frozen, which would cost microseconds a frame
class Drawn:
    """Times are seconds on the engine's clock."""

    picture: Picture
    input_id: int = 0
    tick: int = 0
    input_wait: float = 0.0
    due: float = 0.0
    began: float = 0.0
    finished: float = 0.0
    place: int = 0  # frames of its step before it
    remaining: int = 0  # and after it
    prompt_id: int = 0
    prompt: str | None = None  # if its step changed it


@dataclass(frozen=True, slots=True)
class Opened:
    seed: int
    world_token: str
    latest: Drawn
    scene: Scene


@dataclass(frozen=True, slots=True)
class Forked:
    world_token: str


@dataclass(frozen=True, slots=True)
class Saved:
    blob: bytes
    draining: bool


@dataclass(frozen=True, slots=True)
class BackedUp:
    snapshot: Snapshot
    is_last: bool = False  # no frame follows, so it goes whole


class GaveWay(Enum):
    IDLE = auto()
    TURN = auto()


@dataclass(frozen=True, slots=True)
class Placed:
    place: int  # in the line, from 1; 0 ends the wait
    gave_way: GaveWay | None = None
    look_elsewhere: bool = False


class RequestIds(NamedTuple):
    """The client's own numbers for a request, and for the input in it, if it is one."""

    request: int = 0
    input: int = 0


@dataclass(frozen=True, slots=True)
class Rejected:
    error: WorldserveError
    request: RequestIds


@dataclass(frozen=True, slots=True)
class Ended:
    """A session's last event."""

    error: WorldserveError | None = None


Event: TypeAlias = Drawn | Opened | Forked | Saved | BackedUp | Placed | Rejected | Ended
