import pytest

from tests.e2e.soak import SLOTS, soak

pytestmark = pytest.mark.slow


def test_a_short_soak():
    result = soak(sessions=200, seconds=120)
    assert result["sessions_opened"] > 100
    assert (result["wrong_frames"], result["tracebacks"]) == (0, 0)
    assert result["slots_in_use_at_the_end"] == SLOTS
