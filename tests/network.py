"""A network with delay, jitter, a rate limit and stalls: as arithmetic, and as a loopback relay."""

import argparse
import contextlib
import math
import queue
import random
import socket
import threading
import time
from dataclasses import dataclass, field

from tests.wire import Cable

PACKET_BYTES = 1400


@dataclass
class Conditions:
    """Change them at any time. The rate limits the way down, and its queue has no end."""

    round_trip: float = 0.0
    kilobits: float = math.inf
    jitter: float = 0.0  # each way, a packet takes up to this much longer
    stalled_until: float = -math.inf
    rng: random.Random = field(default_factory=lambda: random.Random(0))


class Direction:
    def __init__(self, conditions, is_down):
        self._conditions, self._is_down = conditions, is_down
        self._free_at = self._arrives = -math.inf

    def arrival(self, now, size):
        """Nothing overtakes, as in TCP."""
        way = self._conditions
        sending = size * 8e-3 / way.kilobits if self._is_down else 0
        self._free_at = max(now, self._free_at, way.stalled_until) + sending
        travel = way.round_trip / 2 + way.rng.uniform(0, way.jitter)
        self._arrives = max(self._arrives, self._free_at + travel)
        return self._arrives


class Relay(Cable):
    def __init__(self, port, listen=0, **conditions):
        self.conditions, self.bytes_down = Conditions(**conditions), 0
        self._ways = {
            "carries_up": Direction(self.conditions, is_down=False),
            "carries_down": Direction(self.conditions, is_down=True),
        }
        super().__init__(port, listen=listen)
        self.url = f"http://{self.address}/"

    def stall(self, seconds):
        self.conditions.stalled_until = time.monotonic() + seconds

    def _carry(self, source, sink, switch):
        packets = queue.SimpleQueue()
        threading.Thread(target=_deliver, args=(packets, sink), daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(PACKET_BYTES):
                self.bytes_down += len(data) * (switch == "carries_down")
                packets.put((self._ways[switch].arrival(time.monotonic(), len(data)), data))
        packets.put(None)


def _deliver(packets, sink):
    with contextlib.suppress(OSError):
        for due, data in iter(packets.get, None):
            if (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Relays a loopback port as a slow line would.")
    parser.add_argument("port", type=int, help="the server's port for HTTP or for gRPC")
    parser.add_argument("--listen", type=int, default=0, help="its own port; by default, any")
    parser.add_argument("--round-trip", type=float, default=0, help="in seconds")
    parser.add_argument("--jitter", type=float, default=0, help="in seconds, each way")
    parser.add_argument(
        "--kilobits", type=float, default=math.inf, help="a second, on the way down"
    )
    conditions = vars(parser.parse_args())
    if not conditions["kilobits"] > 0:
        parser.error("--kilobits must be above 0")
    with Relay(**conditions) as relay, contextlib.suppress(KeyboardInterrupt):
        print(f"Relaying at {relay.address}, or {relay.url} for the page", flush=True)
        threading.Event().wait()
