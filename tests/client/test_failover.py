"""What a client's world is after its server has gone. The next one is the shared stand-in."""

from contextlib import contextmanager

import numpy as np
import pytest

from tests.processes import serve_stand_in, wait_until
from tests.stand_in import told
from tests.wire import Cable, port_of
from worldserve_client import Client, ServerFullError, WorldError, WorldGoneError


@contextmanager
def doomed(successor, *arguments, **settings):
    """A server and a client of it, whose next connection goes to the successor."""
    with (
        serve_stand_in(*arguments, **settings) as old,
        Cable(port_of(old.address)) as cable,
        Client(cable.address, resume_seconds=20) as client,
    ):
        client.describe()
        cable.target = port_of(successor.address)
        yield old, client


@pytest.mark.slow
def test_after_a_kill_lockstep_loses_nothing_and_real_time_under_a_second(server, tmp_path):
    with doomed(server) as (old, client), Client(server.address) as steady:
        young, aged = client.open(codec="raw", view="far"), client.open(seed=2, codec="raw")
        reference = steady.open(seed=2, codec="raw")
        for number in range(170):  # past its first backups
            for world in (aged, reference):
                world.step(["jump"] * (number % 7 == 0), prompt="snow" if number == 168 else None)
        young.step(["left"])
        twin = young.fork()
        expected = told(twin.step(["jump"]).image)
        live = client.open(seed=3, realtime=True, codec="raw")
        bare = client.open(realtime=True, backups=False)
        bare.receive()
        while live.receive().index < 70:
            pass
        live.send(["left"], prompt=(slow := f"after {tmp_path / 'go'}"))
        wait_until(lambda: slow in old.log)
        old.process.kill()
        old.process.wait()
        (tmp_path / "go").touch()

        assert aged.step().data == reference.step().data
        reference.close()
        assert told(young.step(["jump"]).image) == expected
        assert told(twin.step().image).items() >= {"seed": young.seed, "index": 3}.items()
        indices = [live.frame.index]
        while told(live.receive().image)["prompt"] != slow:  # it was still being encoded
            indices.append(live.frame.index)
        assert max(indices) - 30 <= min([*indices, live.frame.index])
        assert told(live.frame.image).items() >= {"seed": 3, "keys": ["left"]}.items()
        twin.close()
        with pytest.raises(WorldGoneError):
            for _ in bare:
                pass


@pytest.mark.slow
def test_a_fault_moves_bystanders_and_its_cause_is_not_passed_on_for_ever():
    with serve_stand_in() as second, doomed(second) as (first, client):
        culprit, bystander = client.open(), client.open(seed=5, codec="raw")
        bystander.step()
        culprit.send(prompt="device error")
        wait_until(lambda: first.process.poll() is not None)
        assert told(bystander.step().image).items() >= {"seed": 5, "index": 2}.items()
        with pytest.raises(WorldError, match="illegal memory access"):
            culprit.receive()


def test_knocking_on_a_full_server_again_takes_one_try(server, client, monkeypatch):
    monkeypatch.setattr("worldserve_client.retries.FULL_SECONDS", 1e6)
    worlds, counts = [client.open() for _ in range(4)], []
    for _ in range(3):
        counts.append(server.metric("worldserve_refusals_total", reason="full"))
        with pytest.raises(ServerFullError):
            client.open()
    assert (counts[1] - counts[0], counts[2] - counts[1]) == (8, 1)
    worlds.pop().close()
    assert client.open().frame.index == 0


@pytest.mark.slow
def test_several_addresses_are_tried_in_turn_for_room_and_for_a_fork(server):
    with (
        serve_stand_in("--max-sessions", 2) as small,
        Client(f"ipv4:{small.address},{server.address}") as client,
    ):
        worlds = [client.open(seed=seed) for seed in range(6)]
        assert (small.playing(), server.playing()) == (2, 4)
        for world in worlds[1:]:
            world.close()
        for _ in range(3):
            with worlds[0].fork() as twin:
                assert twin.seed == 0


def distance(one, other):
    return np.abs(one.image.astype(int) - other.image).mean()


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["video", "jpeg", "raw"])
def test_a_pixel_world_moves_by_the_frames_that_its_client_holds(mini, codec):
    with Cable(port_of(mini.address)) as cable, Client(cable.address) as client:
        sent = mini.metric("worldserve_backup_bytes_total")
        world = client.open(seed=1, realtime=True, codec=codec)
        while not (backup := world.last_save):
            world.receive()
        world.pause()
        assert mini.metric("worldserve_backup_bytes_total") - sent < 3000  # it has 140 kB of pixels

        with client.open(seed=1, codec="raw") as original:
            for save, most in ((backup, 5), (world.save(), 0.5)):  # a save has no codec's errors
                with client.open(restore=save, codec="raw") as restored:
                    original.restart(seed=1)
                    for _ in range(restored.frame.index):
                        original.step()
                    assert distance(restored.frame, original.frame) < most
                    assert distance(restored.step(), original.step()) < 1

        saved, first = world.last_save, world._inner._session.opened
        world.pause(False)
        while world.last_save == saved:
            world.receive()
        first.world_token, newest = "unknown", world.frame.index  # as on another replica
        cable.cut()
        while world._inner._session.opened is first:
            world.receive()
        assert world.seed == 1 and world.frame.index > max(restored.frame.index, newest - 30)
