"""Seats and the line, on a clock that the tests turn."""

import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.test_scheduler import MOST_CREDITS, Simulation
from worldserve.engine.events import GaveWay, Placed
from worldserve.engine.seats import RESERVED_SECONDS, UNPRESSED_SECONDS
from worldserve.errors import FullError, WorldGoneError
from worldserve.model.interface import Action

JUMP = Action(frozenset({"jump"}))


class Hall(Simulation):
    def __init__(self, seats=1, **options):
        super().__init__(realtime=seats, **options)
        self.seats, self.table = self.scheduler.seats, self.scheduler.table

    def pause(self, session, paused=True, **options):
        self.scheduler.pace(session, self.now, paused=paused, **options)

    def wait(self, seconds, pressing=()):
        self.run(0.02)  # for worlds to open
        self.now += seconds
        for session in pressing:
            self.scheduler.input(session, JUMP, 0, self.now)
            self.scheduler.input(session, Action(), 0, self.now)
        self.seats.settle(self.now)

    def seated(self):
        return [each for each in self.table.sessions() if each.seated_at is not None]

    def places(self, ticket):
        return [e.place for to, e in self.news if to is ticket and isinstance(e, Placed)]


def test_the_line_is_bounded_tells_places_and_drops_who_leaves():
    hall = Hall(most_waiting=3)
    player = hall.open()
    first, second, third = (hall.join(wait=True) for _ in range(3))
    with pytest.raises(FullError, match="so is its line"):
        hall.join(wait=True)
    hall.seats.withdraw(first, hall.now, park=False)
    hall.seats.leave(player, hall.now, park=True)
    assert [hall.places(each) for each in (first, second, third)] == [[1], [2, 1, 0], [3, 2, 1]]
    assert hall.seated() == [second.session]
    with pytest.raises(FullError):
        hall.join()


def test_a_pause_frees_the_seat_and_who_comes_back_is_first():
    hall = Hall()
    player = hall.open()
    first, second = hall.join(wait=True), hall.join(wait=True)
    hall.wait(1)
    hall.pause(player)
    hall.pause(player, False)
    hall.steps.clear()
    hall.run(1)
    assert not hall.ticks(player)
    moved = hall.join(wait=True, returning=True)
    assert [each.session or each for each in hall.seats.line] == [player, moved, second]
    hall.pause(first.session)
    hall.run(0.1)
    assert 0 < len(hall.ticks(player)) <= 4  # and no burst


def test_a_start_screen_keeps_the_order_of_arrival_and_a_reservation_lapses():
    hall = Hall()
    early = hall.open(paused=True)
    hall.wait(1)
    player, later = hall.open(), hall.join(wait=True, paused=True)
    hall.pause(early, False)
    hall.pause(early, reserving=True)
    hall.pause(player)
    hall.wait(RESERVED_SECONDS - 1)
    assert hall.seated() == [early]
    hall.wait(1)
    assert hall.seated() == [later.session]


def test_only_as_many_idle_players_give_way_as_are_waited_for():
    hall = Hall(seats=4)
    busy, holding, *idle = (hall.open() for _ in range(4))
    hall.scheduler.input(holding, JUMP, 0, hall.now)
    hall.wait(2 * UNPRESSED_SECONDS, pressing=[busy])
    hall.run(0.1)
    assert len(hall.seated()) == 4
    newcomer = hall.join(wait=True).session
    assert set(hall.seated()) == {busy, holding, idle[1], newcomer}
    (ticket,) = hall.seats.line
    assert (ticket.session, ticket.gave_way, idle[0].is_live) == (idle[0], GaveWay.IDLE, True)


def test_a_pause_begins_no_new_turn_and_who_gave_way_is_last():
    hall = Hall(turn_seconds=30)
    player = hall.open()
    hall.wait(20)
    hall.pause(player)
    hall.wait(100)
    hall.pause(player, False)
    first, second = hall.join(wait=True), hall.join(wait=True)
    hall.wait(9)
    assert hall.seated() == [player]
    hall.wait(1)
    hall.pause(player)
    hall.pause(player, False)
    assert hall.seated() == [first.session]
    assert [each.session or each for each in hall.seats.line] == [second, player]


@pytest.mark.parametrize("can_move", [True, False])
def test_a_world_loses_its_slot_only_to_a_player_and_only_if_it_can_be_kept(can_move):
    hall = Hall(slots=1, turn_seconds=5)
    player = hall.open(can_move=can_move)
    hall.wait(1)
    hall.pause(player)
    with pytest.raises(FullError):
        hall.open(realtime=False)
    hall.pause(player, False)
    newcomer = hall.join(wait=True)
    hall.wait(5)
    assert hall.table.set_aside == [player] * can_move
    assert hall.seated() == [newcomer.session if can_move else player]


def test_a_visitor_has_a_share_and_the_operator_has_all():
    hall = Hall(seats=2, slots=64)
    greedy = [hall.open(visitor="a", realtime=number < 2) for number in range(8)]
    for options in ({"realtime": False}, {"wait": True}):
        with pytest.raises(FullError, match="this address already has 8"):
            hall.join(visitor="a", **options)
    hall.wait(1)
    other = hall.join(visitor="b", wait=True).session
    assert set(hall.seated()) == {greedy[1], other}
    assert len([hall.open(realtime=False) for _ in range(55)]) == 55


def test_a_limit_for_each_token_does_not_cap_an_open_server():
    hall = Hall(per_owner=2)
    for visitor in ("a", "a", "b", "b", "", "", ""):
        hall.open(realtime=False, visitor=visitor)
    with pytest.raises(FullError):
        hall.open(realtime=False, visitor="a")


@given(st.integers(), st.integers(1, 3), st.integers(0, 3))
@pytest.mark.slow
def test_any_history_keeps_the_lines_promises(seed, seats, spare_slots):
    rng, tickets = random.Random(seed), []
    hall = Hall(seats, slots=seats + spare_slots, most_waiting=4, turn_seconds=90)
    for _ in range(120):
        hall.now += 0.001
        live = hall.table.sessions()
        newcomers = [each for each in hall.seats.line if not each.session and each.rank[0]]
        match rng.choice(["join", "join", "resume", "leave", "pause", "time"]):
            case "join" | "resume" as kind:
                flags = {name: rng.random() < 0.3 for name in ("paused", "returning")}
                token = rng.choice(live).world.token if kind == "resume" and live else ""
                with suppress(FullError, WorldGoneError):
                    wait = rng.random() < 0.8
                    tickets.append(hall.join(wait=wait, can_move=True, world_token=token, **flags))
            case "leave" if tickets:
                gone = tickets.pop(rng.randrange(len(tickets)))
                hall.seats.withdraw(gone, hall.now, park=rng.random() < 0.5)
                assert gone not in hall.seats.line
                newcomers = [each for each in newcomers if each is not gone]
            case "pause" if live:
                paused = rng.random() < 0.5
                reserving = paused and rng.random() < 0.3
                hall.pause(rng.choice(live), paused, reserving=reserving, credits=MOST_CREDITS)
            case "time":
                hall.wait(rng.choice([1, 40]), pressing=rng.sample(live, len(live) // 2))
        hall.wait(0)

        line, seated = list(hall.seats.line), hall.seated()
        assert len(seated) == seats if line else len(seated) <= seats
        wanting = {each for each in hall.table.sessions() if each.wants_seat}
        assert wanting == {*seated, *(each.session for each in line if each.session)}
        assert [hall.places(each)[-1] for each in line] == list(range(1, len(line) + 1))
        assert sum(not each.session and each.rank[0] for each in line) <= 4
        served = [bool(each.session) for each in newcomers if not each.arrival.world_token]
        assert served == sorted(served, reverse=True)
