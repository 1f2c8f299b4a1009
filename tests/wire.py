"""Streams that send exactly what a test says, and a link that can be cut."""

import contextlib
import logging
import queue
import socket
import threading
import time

import grpc
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.stand_in import told
from worldserve_client import rpc
from worldserve_client.grpc_errors import problem_of
from worldserve_client.v1 import world_pb2 as pb

# Cutting a socket under its reading thread makes the library log a traceback.
logging.getLogger("websockets.client").setLevel(logging.CRITICAL)


def content(frame):
    """What the stand-in wrote into a raw frame."""
    return told(np.frombuffer(frame.data, np.uint8))


def _headers(token, address):
    """With an address, the test plays a proxy."""
    headers = {"authorization": token and f"Bearer {token}", "x-forwarded-for": address}
    return [(name, value) for name, value in headers.items() if value]


class _Raw(contextlib.AbstractContextManager):
    def send(self, **request):
        self.send_bytes(pb.PlayRequest(**request).SerializeToString())

    def ask(self, **request):
        self.send(**request)
        return self.receive()

    def open(self, **fields):
        return self.ask(open=pb.Open(**{"codec": pb.CODEC_RAW} | fields))

    def ending(self):
        """Skip to the end: the problem that ended the stream, or None."""
        while (response := self.receive()) and not response.HasField("failed"):
            pass
        return response and response.failed

    def __exit__(self, *_):
        self.drop()


class RawGrpc(_Raw):
    def __init__(self, server, token=None, address=None):
        self._channel = grpc.insecure_channel(
            server.address, [("grpc.use_local_subchannel_pool", 1)]
        )
        self._requests = queue.SimpleQueue()
        self.send_bytes = self._requests.put
        metadata = _headers(token, address)
        play = self._channel.stream_stream(rpc.PLAY)
        self._call = play(iter(self._requests.get, None), metadata=metadata, timeout=120)

    def receive(self):
        try:
            return pb.PlayResponse.FromString(next(self._call))
        except StopIteration:
            return None
        except grpc.RpcError as error:
            return pb.PlayResponse(failed=problem_of(error))

    def half_close(self):
        self._requests.put(None)

    def drop(self):
        self._call.cancel()
        self.half_close()
        self._channel.close()


class RawSocket(_Raw):
    def __init__(self, server, token=None, address=None, **options):
        headers = _headers(token, address)
        url = server.url.replace("http", "ws", 1) + "ws"
        self._exits = contextlib.ExitStack()
        self.socket = self._exits.enter_context(
            connect(url, additional_headers=headers, proxy=None, close_timeout=0.1, **options)
        )

    def send_bytes(self, data):
        with contextlib.suppress(ConnectionClosed):
            self.socket.send(data)

    def receive(self):
        try:
            return pb.PlayResponse.FromString(self.socket.recv(60))
        except ConnectionClosed:
            return None

    def drop(self):
        with contextlib.suppress(OSError):
            self.socket.socket.shutdown(socket.SHUT_RDWR)
        self._exits.close()


class Cable(contextlib.AbstractContextManager):
    """Forwards a loopback port, as `ssh -L` would, slowly if asked, until cut or silent."""

    def __init__(self, port, megabits=None, listen=0):
        self._megabits = megabits
        self.target, self.carries_up, self.carries_down = port, True, True
        self._listener = socket.create_server(("127.0.0.1", listen))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._ends = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                    continue
                if self._megabits:  # or this end would buffer what a slow line cannot
                    far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
                self._ends += [near, far]
                for pair in ((near, far, "carries_up"), (far, near, "carries_down")):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink, switch):
        with contextlib.suppress(OSError):
            while data := source.recv(16384):
                if self._megabits:
                    time.sleep(len(data) * 8e-6 / self._megabits)
                if getattr(self, switch):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)
        self.carries_up = self.carries_down = True

    def __exit__(self, *_):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()


def port_of(address):
    return int(address.rstrip("/").rpartition(":")[2])
