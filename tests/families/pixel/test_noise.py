import pytest

from worldserve.families.pixel.noise import NoiseTable


def test_a_seed_means_the_same_in_every_release():
    """Saves hold only a seed and a count, so these numbers are part of their format."""
    noise_table = NoiseTable(frame_values=1)
    assert noise_table.draw(7, 100) == (270503, 980567, 830860291)
    assert noise_table.noise[:2].tolist() == pytest.approx([1.7640524, 0.4001572])
