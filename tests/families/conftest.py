import pytest

from worldserve.engine.costs import Costs


@pytest.fixture(autouse=True)
def _whole_batches(monkeypatch):
    """The engine avoids batch sizes that it timed as slow, which would leave them untested."""
    monkeypatch.setattr(Costs, "best_batch", lambda self, most: min(most, self.max_batch))
