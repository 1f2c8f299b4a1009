import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from worldserve.families.diamond.winograd import WinogradConv

pytestmark = pytest.mark.slow  # it compiles


@pytest.fixture(autouse=True, scope="module")
def _no_gradients():
    with torch.no_grad():
        yield


@given(
    size=st.tuples(st.integers(1, 3), st.integers(10, 90), st.integers(10, 90)),
    channels=st.tuples(st.sampled_from([3, 8, 40]), st.sampled_from([3, 24])),
    activates=st.booleans(),
    adds=st.booleans(),
)
@example(size=(2, 64, 64), channels=(128, 64), activates=True, adds=True)
@example(size=(1, 2, 900), channels=(3, 3), activates=False, adds=False)
def test_it_equals_torch_at_any_size(size, channels, activates, adds):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(*channels, 3, padding=1), torch.randn(size[0], channels[0], *size[1:])
    expected = conv(F.silu(x) if activates else x)
    residual = torch.randn_like(expected) if adds else None
    found = WinogradConv(conv)(x, activates, residual)
    torch.testing.assert_close(found, expected + residual if adds else expected, atol=1e-4, rtol=0)


def test_no_bit_depends_on_the_batch_and_a_diverged_world_leaves_nothing_behind():
    fast, x = WinogradConv(nn.Conv2d(32, 32, 3, padding=1)), torch.randn(3, 32, 34, 34)
    alone = fast(x[2:])
    x[1] = torch.nan
    assert torch.equal(fast(x)[2:], alone)
