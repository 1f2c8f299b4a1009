"""Random histories of a real server's sessions, against a model of what each must hold."""

import zlib

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.processes import wait_until
from tests.wire import RawGrpc, RawSocket, content
from worldserve_client import Client

pytestmark = pytest.mark.slow

SLOTS = 4
TRANSPORTS, PICKS = st.sampled_from([RawGrpc, RawSocket]), st.integers(0, 99)


def test_every_history(server):
    class Sessions(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.live = []  # of (stream, token, expected)
            self.kept = []  # of (how to open it, expected)
            self.forked = set()  # of tokens
            with Client(server.address) as client:  # push out whatever earlier histories parked
                _ = [client.open() for _ in range(SLOTS)]

        def join(self, transport, expected, **fields):
            stream = transport(server)
            response = stream.open(resumable=True, **fields)
            if response.HasField("opened"):
                assert content(response.opened.frame).items() >= expected.items()
                self.live.append((stream, response.opened.world_token, dict(expected)))
                return
            stream.drop()
            if "world_token" in fields:  # it gave way to someone
                assert response.failed.code == "NOT_FOUND"
            else:
                assert (response.failed.code, len(self.live)) == ("RESOURCE_EXHAUSTED", SLOTS)

        @rule(transport=TRANSPORTS, seed=st.integers(0, 2**64 - 1))
        def open(self, transport, seed):
            self.join(transport, {"seed": seed, "index": 0, "history": 0}, start={"seed": seed})

        @precondition(lambda self: self.kept)
        @rule(transport=TRANSPORTS, pick=PICKS)
        def come_back(self, transport, pick):
            fields, expected = self.kept.pop(pick % len(self.kept))
            self.join(transport, expected, **fields)

        @precondition(lambda self: self.live)
        @rule(pick=PICKS, keys=st.sampled_from([[], ["jump"], ["jump", "left"]]))
        def step(self, pick, keys):
            stream, _, expected = self.live[pick % len(self.live)]
            expected["index"] += 1
            expected["history"] = zlib.crc32(str(keys).encode(), expected["history"])
            assert content(stream.ask(input={"keys": keys}).frame).items() >= expected.items()

        @precondition(lambda self: self.live)
        @rule(pick=PICKS, request=st.sampled_from(["fork", "save"]))
        def copy(self, pick, request):
            stream, token, expected = self.live[pick % len(self.live)]
            response = stream.ask(**{request: {}})
            if response.HasField("saved"):
                self.kept.append(({"start": {"save": response.saved.blob}}, dict(expected)))
            elif response.HasField("forked"):
                self.forked.add(token)
                self.kept.append(({"world_token": response.forked.world_token}, dict(expected)))
            elif "earlier fork" in response.rejected.message:
                assert token in self.forked
            else:
                assert (request, len(self.live)) == ("fork", SLOTS)

        @precondition(lambda self: self.live)
        @rule(pick=PICKS, politely=st.booleans())
        def leave(self, pick, politely):
            stream, token, expected = self.live.pop(pick % len(self.live))
            if politely:
                assert stream.ask(close={}) is None
            else:
                self.kept.append(({"world_token": token}, expected))
            stream.drop()

        @invariant()
        def the_server_counts_what_we_count(self):
            wait_until(lambda: server.playing() == len(self.live))

        def teardown(self):
            while self.live:
                self.leave(0, politely=True)

    run_state_machine_as_test(Sessions, settings=settings(max_examples=12, stateful_step_count=30))
