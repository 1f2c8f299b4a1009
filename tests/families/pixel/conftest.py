import pytest

from tests.processes import figures


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    assert figures("record", folder, "--frames", 300, "--workers", 1)["frames"] >= 300
    return folder
