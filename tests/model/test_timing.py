import pytest

from worldserve import Picture, SlotModel
from worldserve.model import timing


class QueueingModel(SlotModel):
    """A device on a simulated clock, with a second queue for decoding. Times are in ms."""

    def __init__(self, decoding):
        self.now = self.free_at = self.decoded_at = 0
        self.decoding = decoding

    def open(self, slot, start):
        raise NotImplementedError

    def step(self, slots, actions):
        self.now += 15  # on the host
        drawn = self.free_at = max(self.now, self.free_at) + 70
        decoded = self.decoded_at = max(drawn, self.decoded_at) + self.decoding
        picture = Picture(None, 0, wait=lambda: self.until(decoded))
        return lambda: self.until(drawn) or [[picture]]

    def commit(self):
        self.free_at += 20

    def wait(self):
        self.until(max(self.free_at, self.decoded_at))

    def until(self, moment):
        self.now = max(self.now, moment)


@pytest.mark.parametrize(("decoding", "alone", "busy"), [(30, 115, 90), (200, 285, 200)])
def test_a_busy_servers_step_is_that_of_its_slowest_queue(decoding, alone, busy, monkeypatch):
    model = QueueingModel(decoding)
    monkeypatch.setattr(timing.time, "perf_counter", lambda: model.now)
    assert timing.time_step(model, 1) == (alone, alone)
    assert timing.time_in_stride(model, 1) == (alone, busy)
