import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def device():
    """For tests marked `gpu`."""
    return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
