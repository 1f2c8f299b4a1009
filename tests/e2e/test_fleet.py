"""Players outlive servers: real replicas, real proxies, and `worldserve load`."""

from contextlib import ExitStack

import pytest

from tests.e2e import fleet
from tests.e2e.fleet import load, play_on, players
from tests.processes import TINY, fetch, serve, wait_until
from worldserve_client import Client

PLAYERS, SECONDS, FPS = 4, 4, 30


def moved(figures):
    assert figures["failures"] == {}
    return figures["moves"], figures["move_lost_frames_max"]


def until_both_are_in_turn(address, replicas):
    """A balancer takes a moment to notice a replica that has come back."""

    def both_answer():
        with Client(address) as client, client.open(), client.open():
            return all(replica.playing() for replica in replicas)

    wait_until(both_answer)


@pytest.mark.slow
@pytest.mark.parametrize("front", ["haproxy", "caddy"])
def test_spread_overflow_rolling_restart_and_kill(front):
    with ExitStack() as stack:
        replicas = stack.enter_context(fleet.replicas(serve, *TINY, "--max-sessions", PLAYERS))
        if front == "haproxy":
            target = [stack.enter_context(fleet.haproxy(replicas))]
        else:
            gateways = fleet.Pair(lambda port, _: fleet.gateway(replicas.addresses, port))
            target = stack.enter_context(fleet.caddy(stack.enter_context(gateways)))

        def replace(number):
            replicas.replace(number)
            if front == "haproxy":
                until_both_are_in_turn(target[0], replicas)

        with load(target, replicas, PLAYERS, SECONDS) as figures:
            assert players(replicas) == [2, 2]
            play_on(replicas[0], 20)
            replicas[0].process.terminate()
        assert moved(figures) == (2, 0)
        replace(0)

        with Client(replicas[0].address) as squatter:
            taken = [squatter.open() for _ in range(PLAYERS)]
            with load(target, replicas, PLAYERS, SECONDS) as figures:
                assert players(replicas) == [0, PLAYERS]
                assert replicas[0].metric("worldserve_refusals_total", reason="full") > 0
                for world in taken:
                    world.close()
                replicas[1].process.terminate()
        assert moved(figures) == (PLAYERS, 0)
        replace(1)

        with load(target, replicas, PLAYERS, SECONDS + 2) as figures:
            play_on(replicas[0], 2 * 45)  # further than a game could be begun anew within bounds
            victims = players(replicas)[0]
            replicas[0].process.kill()
        moves, lost_frames = moved(figures)
        assert moves == victims > 0
        assert lost_frames <= FPS

        if front == "caddy":
            assert fetch(f"{gateways[0].url}readyz")[0] == 200  # with one replica dead
            with load(target, replicas, PLAYERS, SECONDS) as figures:
                play_on(replicas[1], 20)
                victims = gateways[0].metric("worldserve_gateway_sockets")
                gateways[0].process.terminate()
            assert moved(figures) == (victims, 0)
            assert replicas[1].metric("worldserve_sessions") == 0  # none was left parked
