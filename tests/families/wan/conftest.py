import pytest
import torch


@pytest.fixture(autouse=True)
def _exact_convolutions(monkeypatch):
    """cuDNN would otherwise round fp32 to TF32."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
