"""Between the wire's messages and the engine's own types."""

import logging
import math
import secrets
from dataclasses import replace
from typing import NamedTuple

from google.protobuf.message import DecodeError
from grpc import StatusCode

from worldserve import errors
from worldserve.engine.events import Drawn
from worldserve.errors import BadInputError, WorldserveError
from worldserve.model.description import Description
from worldserve.model.interface import Action, Start
from worldserve.model.saves import MAX_SAVE_BYTES
from worldserve.service import limits
from worldserve.service.compact_saves import unpack
from worldserve.service.start_images import decode_start_images
from worldserve_client.v1 import world_pb2 as pb

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    code: StatusCode
    reason: str  # a metric's label
    retry_ms: int = 0


OUTCOMES: dict[type[WorldserveError], Outcome] = {
    errors.BadInputError: Outcome(StatusCode.INVALID_ARGUMENT, "bad_input"),
    errors.FullError: Outcome(StatusCode.RESOURCE_EXHAUSTED, "full", 2_000),
    errors.RateError: Outcome(StatusCode.RESOURCE_EXHAUSTED, "too_fast"),
    errors.AccessError: Outcome(StatusCode.UNAUTHENTICATED, "no_access"),
    errors.WorldGoneError: Outcome(StatusCode.NOT_FOUND, "world_gone"),
    errors.TakenOverError: Outcome(StatusCode.ABORTED, "taken_over"),
    errors.IdleError: Outcome(StatusCode.DEADLINE_EXCEEDED, "idle"),
    errors.SetAsideError: Outcome(StatusCode.DEADLINE_EXCEEDED, "set_aside", 500),
    errors.NotServingError: Outcome(StatusCode.UNAVAILABLE, "not_serving", 500),
    errors.NotFiniteError: Outcome(StatusCode.DATA_LOSS, "not_finite"),
    errors.FaultError: Outcome(StatusCode.INTERNAL, "fault", 500),
    errors.UnexpectedError: Outcome(StatusCode.UNKNOWN, "unexpected"),
    errors.WorldserveError: Outcome(StatusCode.UNKNOWN, "model_error"),  # such as ModelError
}


def outcome(error: WorldserveError) -> Outcome:
    """That of its nearest listed base class, as a model may raise subclasses of its own."""
    return next(OUTCOMES[kind] for kind in type(error).__mro__ if kind in OUTCOMES)


def for_client(error: Exception) -> WorldserveError:
    """Left to the transport, a bug of ours would look like a lost server, and be tried again."""
    if isinstance(error, WorldserveError):
        return error
    log.error("a request raised an unexpected exception", exc_info=error)
    return errors.UnexpectedError(
        f"the server met an unexpected {type(error).__name__}: its log has the traceback"
    )


def problem(error: WorldserveError, request_id: int = 0, input_id: int = 0) -> pb.Problem:
    code, _, retry_ms = outcome(error)
    return pb.Problem(
        code=code.name,
        message=str(error)[:1000].encode(errors="replace").decode(),
        request_id=request_id,
        input_id=input_id,
        retry_ms=retry_ms,
    )


def world(description: Description) -> pb.World:
    combinations = [pb.Combination(keys=keys) for keys in description.combinations]
    return pb.World(**description.model_dump(exclude={"combinations"}), combinations=combinations)


def fill_frame(frame: pb.Frame, drawn: Drawn, data: bytes) -> None:
    picture = drawn.picture
    frame.data, frame.index, frame.ended = data, picture.index, picture.ended
    frame.input_id, frame.prompt_id, frame.tick = drawn.input_id, drawn.prompt_id, drawn.tick
    frame.place, frame.remaining = drawn.place, drawn.remaining
    if drawn.prompt is not None:
        frame.prompt = drawn.prompt
    if picture.reward is not None:
        frame.reward = picture.reward
    if picture.info:
        frame.info.update(picture.info)


def parse_request(data: bytes) -> pb.PlayRequest:
    try:
        request = pb.PlayRequest.FromString(data)
    except DecodeError:
        raise BadInputError("malformed message: it is not a worldserve.v1.PlayRequest") from None
    if len(data) > limits.MAX_PLAIN_REQUEST_BYTES and request.WhichOneof("kind") not in (
        "open",
        "restart",
    ):
        raise BadInputError(
            f"a request without a start may take {limits.MAX_PLAIN_REQUEST_BYTES} bytes"
        )
    return request


def read_action(message: pb.Input, description: Description) -> Action:
    action = _read_controls(message, description, _prompt(message))
    if message.axes:
        action = replace(action, axes=_axes(message, description))
    if not message.frames:
        return action
    if not description.takes_frame_actions:
        raise BadInputError("this world takes one action a step, and not one a frame")
    if action.keys or any(action.mouse):
        raise BadInputError("an input with an action for each frame has no other keys or mouse")
    if len(message.frames) != description.frames_per_step:
        raise BadInputError(
            f"a step takes {description.frames_per_step} actions, one for each frame, "
            f"and this input has {len(message.frames)}"
        )
    frames = tuple(_read_controls(frame, description) for frame in message.frames)
    keys = frozenset(key for frame in frames for key in frame.keys)
    right, down = map(sum, zip(*(frame.mouse for frame in frames), strict=True))
    return Action(keys, (right, down), action.prompt, frames=frames, axes=action.axes)


def _read_controls(
    message: pb.Input | pb.FrameAction, description: Description, prompt: str | None = None
) -> Action:
    if not math.isfinite(message.mouse_x + message.mouse_y):
        raise BadInputError("the mouse's movement is not finite")
    action = Action(frozenset(message.keys), (message.mouse_x, message.mouse_y), prompt)
    _check_controls(action, description)
    return action


def _axes(message: pb.Input, description: Description) -> dict[str, float]:
    known, values = {axis.name: axis for axis in description.axes}, {}
    for name, value in message.axes.items():
        if name not in known:
            raise BadInputError(f"unknown axis {name[:40]!r}: this world has {list(known)}")
        if not math.isfinite(value):
            raise BadInputError(f"the axis {name} is not finite")
        values[name] = known[name].clip(value)
    return values


def check_start(message: pb.Start, description: Description) -> None:
    """All that can be refused at a glance."""
    _check_controls(Action(prompt=_prompt(message)), description)
    if len(message.save) > MAX_SAVE_BYTES:
        raise BadInputError(f"the save is oversized: the limit is {MAX_SAVE_BYTES} bytes")
    if message.save and (message.images or message.HasField("seed") or message.HasField("view")):
        raise BadInputError("a save brings its own frames, seed and view: send none with it")
    if message.HasField("view") and message.view not in description.views:
        offered = list(description.views) or "no views to choose from"
        raise BadInputError(f"unknown view {message.view[:40]!r}: this world has {offered}")


def read_start(message: pb.Start, description: Description) -> Start:
    """Slow with images or a save. It follows `check_start`."""
    return Start(
        seed=message.seed if message.HasField("seed") else secrets.randbits(32),
        prompt=_prompt(message),
        images=decode_start_images(message.images, description),
        save=unpack(message.save, description) if message.save else None,
        view=message.view if message.HasField("view") else None,
    )


def _check_controls(action: Action, description: Description) -> None:
    if unknown := action.keys.difference(names := description.key_names):
        raise BadInputError(f"unknown key {min(unknown)[:40]!r}: this world has {names}")
    if action.mouse != (0.0, 0.0) and not description.takes_mouse:
        raise BadInputError("this world takes no mouse")
    if action.prompt is not None and not description.takes_prompt:
        raise BadInputError("this world takes no prompt")


def _prompt(message: pb.Input | pb.Start) -> str | None:
    if len(message.prompt) > limits.MAX_PROMPT_CHARACTERS:
        raise BadInputError(f"the prompt is over {limits.MAX_PROMPT_CHARACTERS} characters")
    return message.prompt if message.HasField("prompt") else None
