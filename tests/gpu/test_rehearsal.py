import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.check import parts

pytestmark = pytest.mark.slow


def test_gpu_check_runs_whole_at_tiny_size(tmp_path):
    command = [sys.executable, "-m", "tests.gpu.check", tmp_path, "--tiny"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, (tmp_path / "gpu-check.log").read_text()
    assert json.loads((tmp_path / "gpu-check.json").read_text()).keys() == parts(tiny=True).keys()
