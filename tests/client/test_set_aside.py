import pytest

from tests.processes import serve_stand_in, wait_until
from tests.stand_in import told
from worldserve_client import Client


@pytest.mark.slow
def test_saving_a_world_that_was_set_aside_takes_nobodys_seat():
    with (
        serve_stand_in("--max-sessions", 1) as server,
        Client(server.address, resume_seconds=1) as client,
    ):
        paused = client.open(seed=4, realtime=True)
        paused.receive()
        paused.pause()
        wait_until(lambda: server.metric("worldserve_sessions", state="paused") == 1)
        with client.open(realtime=True) as player:
            player.receive()
            saves = [paused.save(), paused.save()]
        assert saves[0] == saves[1]
        restored = client.open(restore=saves[0], codec="raw")
        assert told(restored.frame.image)["seed"] == 4
        assert restored.frame.index >= 1
