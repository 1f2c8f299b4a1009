"""The line on real servers, over both transports and from the Python clients."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e import fleet
from tests.processes import serve_stand_in, wait_until
from tests.stand_in import told
from tests.wire import RawGrpc, RawSocket
from worldserve_client import AsyncClient, Client, ServerFullError, WorldTimeoutError
from worldserve_client.v1 import world_pb2 as pb

pytestmark = pytest.mark.slow
WAITS = {"mode": pb.MODE_REALTIME, "wait": True}


def in_line(server, count):
    wait_until(lambda: server.metric("worldserve_line_length") == count)


def until(stream, kind, **fields):
    while True:
        response = stream.receive()
        assert kind == "failed" or not response.HasField("failed"), response
        found = getattr(response, kind)
        if response.HasField(kind) and all(getattr(found, k) == v for k, v in fields.items()):
            return found


@pytest.fixture(scope="module")
def single():
    with serve_stand_in("--max-sessions", 1, "--max-waiting", 3) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.mark.parametrize("transport", [RawGrpc, RawSocket])
def test_first_come_first_served(single, transport):
    admitted = single.metric("worldserve_line_wait_seconds_count", outcome="admitted")
    with (
        Client(single.address) as client,
        transport(single) as dropping,
        transport(single) as closing,
        transport(single) as patient,
        transport(single) as late,
    ):
        player = client.open(realtime=True)
        streams = dropping, closing, patient
        assert [each.open(**WAITS).waiting.place for each in streams] == [1, 2, 3]
        assert "so is its line" in late.open(**WAITS).failed.message
        with pytest.raises(ServerFullError):
            client.open(realtime=True)
        dropping.drop()
        until(patient, "waiting", place=2)
        closing.send(close={})
        until(patient, "waiting", place=1)
        patient.send(credit=1)
        assert single.metric("worldserve_line_longest_wait_seconds") > 0
        player.close()
        until(patient, "frame", index=1)
        assert patient.ask(close={}) is None
    assert single.metric("worldserve_line_wait_seconds_count", outcome="admitted") == admitted + 1


def test_a_wait_outlasts_the_timeout_and_ends_with_its_patience(single):
    async def main():
        async with AsyncClient(single.address) as client:
            with await asyncio.to_thread(Client, single.address) as other:
                player = await client.open(realtime=True)
                with pytest.raises(ServerFullError, match="place 1"):
                    await asyncio.to_thread(other.open, realtime=True, wait_seconds=0.5)
            in_line(single, 0)
            async with AsyncClient(single.address, timeout=1) as hasty:
                places = []

                async def note(place):
                    await asyncio.sleep(0)
                    places.append(place)

                opening = hasty.open(realtime=True, wait_seconds=60, on_wait=note)
                waiting = asyncio.create_task(opening)
                await asyncio.sleep(2.5)
                await player.close()
                assert ((await (await waiting).receive()).index, places) == (1, [1])

    asyncio.run(main())


def test_a_paused_world_gives_up_its_slot_and_comes_back_exactly_and_first(single):
    with Client(single.address, timeout=2) as client, RawGrpc(single) as other:
        world = client.open(realtime=True, codec="png", backups=False)
        world.step(keys=["left"])
        world.pause()
        wait_until(lambda: single.metric("worldserve_sessions", state="paused"))
        player = client.open(realtime=True)
        with pytest.raises(WorldTimeoutError):  # and it does not take a slot back meanwhile
            list(world)
        last = world.frame
        assert other.open(**WAITS).waiting.place == 1
        world.pause(False)
        with ThreadPoolExecutor() as pool:
            back = pool.submit(world.receive)
            until(other, "waiting", place=2)
            player.close()
            frame = back.result()
        assert (frame.index, told(frame.image)["seed"]) == (
            last.index + 1,
            told(last.image)["seed"],
        )
        other.drop()
        in_line(single, 0)


@pytest.mark.parametrize(
    ("flags", "env", "reason"),
    [(["--turn-seconds", 0.5], {}, "turn"), ([], {"UNPRESSED": "0.5"}, "idle")],
)
def test_players_give_way_and_keep_their_worlds(flags, env, reason):
    def play(client):
        with client.open(realtime=True, wait_seconds=60) as world:
            return [world.receive().index for _ in range(50)]

    with (
        serve_stand_in("--max-sessions", 1, *flags, env=env) as server,
        Client(server.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        assert list(pool.map(play, [client] * 2)) == [list(range(1, 51))] * 2
        assert server.metric("worldserve_gave_way_total", reason=reason) >= 2


def test_behind_a_balancer_and_a_gateway_who_waits_finds_room_on_any_replica():
    with (
        fleet.replicas(serve_stand_in, "--max-sessions", 1) as replicas,
        fleet.haproxy(replicas) as balancer,
        fleet.gateway(balancer) as gateway,
        Client(balancer) as client,
        Client(replicas[0].address) as first,
        Client(replicas[1].address) as second,
        ThreadPoolExecutor() as pool,
    ):
        players = [each.open(realtime=True) for each in (first, second)]
        waiting = pool.submit(client.open, realtime=True, wait_seconds=60)
        lines = wait_until(
            lambda: any(found := [r.metric("worldserve_line_length") for r in replicas]) and found
        )
        players[lines.index(0)].close()
        assert waiting.result().receive().index == 1
        in_line(replicas[lines.index(1)], 0)
        with RawSocket(gateway) as visitor:
            assert visitor.open(**WAITS).waiting.place == 1
            gateway.process.terminate()
            assert "shutting down" in until(visitor, "failed").message
        with RawGrpc(replicas[0]) as visitor:
            assert visitor.open(**WAITS).waiting.place == 1
            replicas[0].process.terminate()
            assert until(visitor, "failed").code == "UNAVAILABLE"
