import pytest

from tests.client.scripted import ScriptedServer


@pytest.fixture(scope="module")
def scripted():
    with ScriptedServer() as server:
        yield server
