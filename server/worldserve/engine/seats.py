"""Who plays in real time, who waits, and who gives way. No torch, I/O or clock."""

from collections import Counter
from collections.abc import Callable

from worldserve.engine.events import Ended, Event, GaveWay
from worldserve.engine.line import Arrival, Line, Outputs, Ticket
from worldserve.engine.sessions import Clock, ControlOp, OpKind, Session, SlotEntry
from worldserve.engine.slots import Quotas, SlotTable
from worldserve.errors import FullError, TakenOverError, WorldGoneError, WorldserveError

UNPRESSED_SECONDS = 60.0
RESERVED_SECONDS = 10.0  # for a person who has waited to notice that it is their turn


class Seats:
    """After each public call, nobody waits who could be served. So nobody can pass the line."""

    def __init__(
        self,
        table: SlotTable,
        quotas: Quotas,
        capacity: Callable[[], int],
        tick_groups: Callable[[], int],
        period: float,
        tell: Callable[[Outputs], None],
    ) -> None:
        self.line = Line(tell)
        self._table, self._quotas, self._tell = table, quotas, tell
        self._capacity, self._tick_groups, self._period = capacity, tick_groups, period

    def join(self, notify: Callable[[Event], None], arrival: Arrival, now: float) -> Ticket:
        """The ticket has its session at once, unless it waits."""
        self.settle(now)
        world = self._table.find(arrival.world_token, arrival.caller.owner)
        rank = _rank(world, now) if world else (not arrival.returning, now)
        ticket = Ticket(notify, arrival, now, rank)
        try:
            self._open(ticket, now)
        except FullError:
            if not arrival.wait:
                raise
            self._check_room_in_line(ticket)
            self.line.add(ticket)
        self.settle(now)
        return ticket

    def pause(self, session: Session, now: float, *, paused: bool, reserving: bool) -> None:
        """A session that is reserving stands still, but keeps its seat or its place."""
        if not (session.clock and session.is_live):
            return
        if session.paused and not paused:
            session.pressed_at = now
            if session.seated_at is not None:  # its turn runs from the end of its reservation
                session.seated_at = now
        session.paused, session.reserving = paused, reserving
        if paused and not reserving:
            self._unseat(session, now)
            self.line.remove(self.line.ticket_of(session))
        elif session.seated_at is None and not self.line.ticket_of(session):
            self._line_up(session, now)
        self.settle(now)

    def leave(self, session: Session, now: float, *, park: bool) -> None:
        if not session.is_live:
            return
        self._unseat(session, now)
        if park and session.world.latest:
            self._table.park(session.world, now)
        else:
            self._table.release(session.world)
        self.settle(now)

    def withdraw(self, ticket: Ticket, now: float, *, park: bool) -> None:
        self.line.remove(ticket)
        if ticket.session:
            self.leave(ticket.session, now, park=park)
        self.settle(now)

    def turn_away(self, error: WorldserveError) -> None:
        """Those who wait with no session."""
        for ticket in self.line:
            if not ticket.session:
                self.line.remove(ticket)
                self._tell([(ticket, Ended(error))])

    def settle(self, now: float) -> None:
        """Serve the line. It is also called as time passes, and as capacity changes."""
        for session in self._table.sessions():
            if (
                session.reserving
                and session.seated_at is not None
                and now >= session.reserved_until
            ):
                session.reserving = False
                self._unseat(session, now)
        while self.line and (self._serve_next(now) or self._make_way(now)):
            pass
        for ticket in self.line:
            if ticket.session and not ticket.session.is_live:
                self.line.remove(ticket)
        self.line.tell_places()

    def _seated(self) -> list[Session]:
        return [each for each in self._table.sessions() if each.seated_at is not None]

    def _serve_next(self, now: float) -> bool:
        """Whoever lacks only a slot holds up nobody who has one."""
        has_seat, lacks_slot = len(self._seated()) < self._capacity(), set[object]()
        for ticket in self.line:
            kind = ticket.arrival.realtime, ticket.arrival.caller, ticket.arrival.world_token
            if ticket.arrival.realtime and not has_seat:
                continue
            if ticket.session and ticket.session.is_live:
                self._seat(ticket.session, now)
            elif ticket.session or kind in lacks_slot:
                continue
            else:
                try:
                    self._open(ticket, now)
                except FullError:
                    lacks_slot.add(kind)
                    continue
                except WorldGoneError as error:
                    self.line.remove(ticket)
                    self._tell([(ticket, Ended(error))])
                    return True
            self.line.serve(ticket)
            return True
        return False

    def _make_way(self, now: float) -> bool:
        """Send one player to the back, if that lets in someone who waits."""
        seated = sorted(self._seated(), key=lambda each: each.pressed_at)
        held = Counter(each.world.caller.visitor for each in seated)
        share = max(1, self._capacity() // 2)
        overdue = [(each, why) for each in seated if (why := self._overdue(each, now))]
        overdue.sort(key=lambda pair: (pair[1] is GaveWay.TURN, -_played(pair[0], now)))
        greedy = [
            s for s in seated if s.world.caller.visitor and held[s.world.caller.visitor] > share
        ]
        for ticket in self.line if overdue or greedy else ():
            has_none = not held[ticket.arrival.caller.visitor]
            for session, why in overdue + [(each, GaveWay.TURN) for each in greedy if has_none]:
                if self._would_let_in(ticket, session, now):
                    self._unseat(session, now)
                    world = session.world
                    world.is_owed_turn, world.arrived, world.played = False, now, 0.0
                    self._line_up(session, now, why)
                    self.line.tell_places()  # before its slot may be taken too
                    return True
        return False

    def _overdue(self, session: Session, now: float) -> GaveWay | None:
        if session.reserving or not session.opened or session.seated_at == now:
            return None
        if now - session.pressed_at >= UNPRESSED_SECONDS:
            return GaveWay.IDLE
        turn = self._quotas.turn_seconds
        return GaveWay.TURN if turn and _played(session, now) >= turn else None

    def _would_let_in(self, ticket: Ticket, leaving: Session, now: float) -> bool:
        # Nobody goes back for one who would not get the seat, or is away from their keys too.
        has_just_left = ticket.gave_way and ticket.joined == now
        if not ticket.arrival.realtime or has_just_left or leaving.seated_at == now:
            return False
        if waiting := ticket.session:
            is_present = waiting.reserving or now - waiting.pressed_at < UNPRESSED_SECONDS
            return waiting.is_live and is_present
        movable = self._movable(ticket) + [leaving.world] * (leaving.can_move and leaving.opened)
        return self._table.has_room(ticket.arrival.caller, movable)

    def _open(self, ticket: Ticket, now: float) -> None:
        arrival, table = ticket.arrival, self._table
        world = table.find(arrival.world_token, arrival.caller.owner)
        if arrival.world_token and not (world or arrival.or_new):
            raise WorldGoneError("that world is not here: it has expired or been closed")
        others = sum(each.world is not world for each in self._seated())
        has_seat = others < self._capacity()
        # A paused newcomer takes no seat, but a balancer may know a replica where it could play.
        is_under_way = arrival.world_token and arrival.paused and not arrival.wait
        if arrival.realtime and not (has_seat or is_under_way or (world and world.is_owed_turn)):
            raise FullError(f"the server is full: it keeps {others} real-time players on time")
        ops = [ControlOp(OpKind.ATTACH, now)]
        if not world:
            ops = [ControlOp(OpKind.BEGIN, now, arrival.start)] if arrival.start else []
            world = table.take(arrival.caller, now, movable=self._movable(ticket))
            world.arrived, world.is_owed_turn = ticket.joined, arrival.returning
        elif world.session:
            self._unseat(world.session, now)
            self._tell(
                [(world.session, Ended(TakenOverError("another stream resumed this world")))]
            )
        clock = Clock(now - now % self._period, self._period) if arrival.realtime else None
        session = Session(world, ticket.notify, clock, can_move=arrival.can_move, pressed_at=now)
        session.queue.extend(ops)
        session.paused, session.reserving = arrival.paused, arrival.paused and arrival.wait
        ticket.session = world.session = session
        world.fork_of = None
        if clock and session.wants_seat and has_seat:
            self._seat(session, now)
        elif clock and session.wants_seat:
            self._line_up(session, now)

    def _movable(self, ticket: Ticket) -> list[SlotEntry]:
        """Worlds whose slot a player may have: the longest paused, then the last in the line."""
        if not ticket.arrival.realtime:
            return []
        paused = [each for each in self._table.sessions() if each.clock and not each.wants_seat]
        paused.sort(key=lambda each: each.pressed_at)
        behind = [each.session for each in self.line if each.session and each.rank >= ticket.rank]
        return [s.world for s in paused + behind[::-1] if s.can_move and s.opened and s.is_live]

    def _check_room_in_line(self, ticket: Ticket) -> None:
        """Sessions that wait are bounded by their slots. Newcomers leave room for who returns."""
        waiting = [each for each in self.line if not each.session]
        alike = sum(each.rank[0] == ticket.rank[0] for each in waiting)
        if alike >= self._quotas.most_waiting:
            raise FullError(f"the server is full, and so is its line of {alike}")
        caller = ticket.arrival.caller
        tickets = sum(each.arrival.caller == caller for each in waiting)
        self._table.check_limit(caller, tickets, self._movable(ticket))

    def _line_up(self, session: Session, now: float, gave_way: GaveWay | None = None) -> None:
        arrival, rank = Arrival(True, session.world.caller), _rank(session.world, now)
        self.line.add(Ticket(session.notify, arrival, now, rank, session, gave_way))

    def _seat(self, session: Session, now: float) -> None:
        assert session.clock
        others = (each.clock for each in self._seated() if each.clock)
        session.clock.join_group(self._tick_groups(), others)
        session.seated_at = session.pressed_at = now
        session.reserved_until = now + RESERVED_SECONDS
        session.world.is_owed_turn = True
        if session.opened:
            session.clock.skip_to(now)

    def _unseat(self, session: Session, now: float) -> None:
        session.world.played, session.seated_at = _played(session, now), None


def _played(session: Session, now: float) -> float:
    """A pause begins no new turn."""
    return session.world.played + (0 if session.seated_at is None else now - session.seated_at)


def _rank(world: SlotEntry, now: float) -> tuple[bool, float]:
    """First those who come back, in the order of their return. Then all others, as they came."""
    return (False, now) if world.is_owed_turn else (True, world.arrived)
