import pytest

from worldserve.errors import RateError
from worldserve.service.limits import RateLimit


def send(arrivals):
    limit = RateLimit(0.0)
    return len([limit.count(now) for now in arrivals])


@pytest.mark.parametrize("stall", [5, 19, 120])
def test_what_a_stalled_line_held_back_is_no_flood(stall):
    sent = [number / 250 for number in range(250 * (stall + 4))]
    assert send(1 + stall if 1 < at < 1 + stall else at for at in sent) == len(sent)


def test_nor_is_what_a_slow_line_held_back():
    assert send(min(20, number / 50) for number in range(250 * 20)) == 5000


@pytest.mark.parametrize("quiet_seconds", [0, 3600])
def test_a_flood_is_ended_however_long_its_client_was_calm(quiet_seconds):
    flood = (quiet_seconds + number / 5000 for number in range(20_000))
    with pytest.raises(RateError):
        send([*range(quiet_seconds), *flood])
