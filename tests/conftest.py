import gc
import signal

import pytest
import torch
from hypothesis import settings

from tests.processes import serve, serve_stand_in, wait_until
from worldserve_client import Client

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell ignores SIGINT for what it runs in the background, and our child processes would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def device():
    """For tests marked `gpu`."""
    return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def mini():
    """The bundled world, on a server that tests share."""
    with serve("--no-compile", "--device", "cpu", "--max-sessions", 12) as server:
        yield server


@pytest.fixture(scope="session")
def _shared_stand_in():
    with serve_stand_in("--max-sessions", 4) as server:
        yield server


@pytest.fixture
def server(_shared_stand_in):
    """A stand-in model with 4 slots. Whatever a test does, no session and no traceback is left."""
    yield _shared_stand_in
    gc.collect()
    wait_until(lambda: _shared_stand_in.playing() == 0)
    assert "Traceback" not in _shared_stand_in.log


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client
