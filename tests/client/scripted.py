"""A gRPC server that does what a script says, so that any order of failures takes no time.

A script is a list of streams, of which the last repeats. A stream is a list of moves, and after its
last it only listens. The bearer token names the script, so one server can serve many tests.
"""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import grpc

from worldserve_client import rpc
from worldserve_client.v1 import world_pb2 as pb

WORLD = pb.World(name="scripted", fps=30, frames_per_step=1, keys=[{"name": "left"}])
SEED = 7


@dataclass
class Call:
    """What one stream was sent."""

    context: grpc.ServicerContext
    incoming: object
    opening: pb.Open
    requests: list = field(default_factory=list)

    def until(self, kind, count=1):
        """The latest request of this kind, once that many have come."""
        while len(found := [each for each in self.requests if _is(each, kind)]) < count:
            self.requests.append(pb.PlayRequest.FromString(next(self.incoming)))
        return found[-1]


def _is(request, kind):
    return (request.input if kind == "prompt" else request).HasField(kind)


def says(**response):
    return lambda call: pb.PlayResponse(**response)


def opens(token, index=0, backups=True, **latest):
    opened = {"world": WORLD, "seed": SEED, "world_token": token, "backups": backups}
    return says(opened=opened | {"frame": {"index": index, **latest}})


def waits(place, **fields):
    return says(waiting={"place": place, **fields})


def draws(index, **fields):
    return says(frame={"index": index, **fields})


def awaits(kind, count=1):
    return lambda call: call.until(kind, count) and None


def rejects(kind, code, quotes_id=True):
    def move(call):
        request = call.until(kind)
        ids = {"request_id": request.id * quotes_id, "input_id": request.input.id}
        return pb.PlayResponse(rejected={"code": code, "message": "refused", **ids})

    return move


def ends(code, retry_ms=0):
    def move(call):
        problem = pb.Problem(code=code, message="scripted", retry_ms=retry_ms)
        call.context.set_trailing_metadata([(rpc.PROBLEM_TRAILER, problem.SerializeToString())])
        call.context.abort(grpc.StatusCode[code], problem.message)

    return move


def breaks(code="UNAVAILABLE", message="broken"):
    """With no word from the server itself, as when it dies or a proxy resets the stream."""
    return lambda call: call.context.abort(grpc.StatusCode[code], message)


def hangs_up(call):
    raise StopIteration


class ScriptedServer(AbstractContextManager):
    def __init__(self):
        self._scripts = {}
        self._server = grpc.server(ThreadPoolExecutor(16))
        handlers = {"Play": grpc.stream_stream_rpc_method_handler(self._play)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(rpc.SERVICE, handlers)]
        )
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def follow(self, streams):
        """The token to call with, and the list that those calls are added to."""
        token, calls = secrets.token_hex(8), []
        self._scripts[f"Bearer {token}"] = streams, calls
        return token, calls

    def _play(self, incoming, context):
        streams, calls = self._scripts[dict(context.invocation_metadata())["authorization"]]
        try:
            call = Call(context, incoming, pb.PlayRequest.FromString(next(incoming)).open)
            calls.append(call)
            for move in streams[min(len(calls), len(streams)) - 1]:
                if response := move(call):
                    yield response.SerializeToString()
            call.until("close")
        except (StopIteration, grpc.RpcError):
            return

    def __exit__(self, *_):
        self._server.stop(0).wait()
