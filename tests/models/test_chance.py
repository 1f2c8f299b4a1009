import pytest

from worldserve.models.pixel.chance import Chance


def test_a_seed_means_the_same_in_every_release():
    """Saves hold only a seed and a count, so these numbers are part of their format."""
    chance = Chance(frame_values=1)
    assert chance.throw(7, 100) == (270503, 980567, 830860291)
    assert chance.noise[:2].tolist() == pytest.approx([1.7640524, 0.4001572])
