"""Errors whose message is written for the user, and shown without a traceback."""

from pydantic import ValidationError


class WorldserveError(Exception):
    """The base of every error that a user can act on."""


class BadInputError(WorldserveError):
    """A client sent something that this server or world cannot take."""


class FullError(WorldserveError):
    """There is no room for another session."""


class RateError(WorldserveError):
    """A client sends faster than its stated limit."""


class AccessError(WorldserveError):
    """A client has no token, or a wrong one."""


class WorldGoneError(WorldserveError):
    """A token names no world here."""


class TakenOverError(WorldserveError):
    """Another stream has resumed this session's world."""


class IdleError(WorldserveError):
    """A client has been silent for too long."""


class SetAsideError(IdleError):
    """A world that was not being played has lost its slot, and its client has been sent a save."""


class NotServingError(WorldserveError):
    """The server is starting or stopping."""


class NotFiniteError(WorldserveError):
    """One world's values are no longer finite."""


class ModelError(WorldserveError):
    """The model's own code failed one request or one session. The server goes on."""


class UnexpectedError(WorldserveError):
    """A bug in the server ended one call. The same call would end the same way."""


class FaultError(WorldserveError):
    """The device thread has failed or hangs, so the server cannot go on."""


class CheckpointError(WorldserveError):
    """A checkpoint is missing, corrupt, or of an unknown format."""


def explain(error: BaseException) -> str:
    """One line for a failed read; pydantic's own text spans many."""
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split())
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    return "; ".join(each.removeprefix(": ").replace("Value error, ", "", 1) for each in problems)
