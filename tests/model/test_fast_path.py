"""What the start-up check of a TensorModel compares."""

from dataclasses import replace

import pytest
import torch

from worldserve import Step
from worldserve.model.tensor_compiling import _compare


def eager(size):
    frames = torch.zeros(size, 2, 2, 3, dtype=torch.uint8)
    return Step({}, frames, torch.ones(size), torch.zeros(size) > 0, {"a": torch.ones(size)}), None


def compare(changes):
    def fast(size):
        return replace(eager(size)[0], **changes(size)), None

    return _compare(fast, eager, lambda size: size, range(6, 0, -1))


@pytest.mark.parametrize("field", ["reward", "ended", "info"])
def test_wrong_numbers_beside_right_frames_are_found(field):
    def wrong(size):
        other = torch.full([size], 2.0)
        return {field: {"a": other} if field == "info" else other}

    with pytest.raises(ValueError, match=field):
        compare(wrong)


def test_a_rare_reward_that_rounding_tips_over_is_allowed():
    assert compare(lambda size: {"reward": (torch.arange(size) != 5).float()}) == 0
