"""Between the wire's messages and the engine's own types."""

import asyncio
import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import NamedTuple

from google.protobuf.message import DecodeError
from grpc import StatusCode

from worldserve import errors
from worldserve.errors import BadInputError, WorldserveError
from worldserve.models.interface import Action, Description, Start
from worldserve.service import limits
from worldserve.service.codecs import decode_start_images
from worldserve_client.v1 import world_pb2 as pb

# One thread, apart from those that encode: large photos wait for each other, and never for memory.
_DECODER = ThreadPoolExecutor(1, "decoder")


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
    errors.NotServingError: Outcome(StatusCode.UNAVAILABLE, "not_serving", 500),
    errors.NotFiniteError: Outcome(StatusCode.DATA_LOSS, "not_finite"),
    errors.FaultError: Outcome(StatusCode.INTERNAL, "fault"),
}


def problem(error: WorldserveError, input_id: int = 0) -> pb.Problem:
    code, _, retry_ms = OUTCOMES[type(error)]
    return pb.Problem(
        code=code.name, message=str(error)[:1000], input_id=input_id, retry_ms=retry_ms
    )


def world(description: Description) -> pb.World:
    fields = asdict(description)
    fields["keys"] = [key.model_dump() for key in description.keys]
    return pb.World(**fields)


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
    if not math.isfinite(message.mouse_x + message.mouse_y):
        raise BadInputError("the mouse's movement is not finite")
    action = Action(frozenset(message.keys), (message.mouse_x, message.mouse_y), _prompt(message))
    description.check(action)
    return action


async def read_start(message: pb.Start, description: Description) -> Start:
    prompt, save = _prompt(message), message.save
    description.check(Action(prompt=prompt))
    if len(save) > limits.MAX_SAVE_BYTES:
        raise BadInputError(f"the save is oversized: the limit is {limits.MAX_SAVE_BYTES} bytes")
    if save and (message.images or message.HasField("seed")):
        raise BadInputError("a save brings its own frames and seed: send neither with it")
    seed = message.seed if message.HasField("seed") else secrets.randbits(32)
    if not message.images:
        return Start(seed, prompt, save=save or None)
    loop = asyncio.get_running_loop()
    images = await loop.run_in_executor(_DECODER, decode_start_images, message.images, description)
    return Start(seed, prompt, images)


def _prompt(message: pb.Input | pb.Start) -> str | None:
    if len(message.prompt) > limits.MAX_PROMPT_CHARACTERS:
        raise BadInputError(f"the prompt is over {limits.MAX_PROMPT_CHARACTERS} characters")
    return message.prompt if message.HasField("prompt") else None
