import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.check import parts, stages
from tests.gpu.targets import TARGETS, judge


@pytest.mark.slow
def test_gpu_check_runs_whole_at_tiny_size(tmp_path):
    command = [sys.executable, "-m", "tests.gpu.check", tmp_path, "--tiny"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, (tmp_path / "gpu-check.log").read_text()
    assert json.loads((tmp_path / "gpu-check.json").read_text()).keys() == parts(tiny=True).keys()
    lines = (tmp_path / "gpu-targets.txt").read_text().splitlines()
    assert [line.partition(":")[0] for line in lines] == list(TARGETS)


def test_each_target_is_one_command_of_under_ten_minutes():
    for name in TARGETS:
        ((stage, limit, names),) = (each for each in stages(False, [name]) if each[2])
        assert (stage, limit < 570, set(names) <= parts(False).keys()) == (name, True, True)
    assert sum(limit for _, limit, names in stages(False, ["targets"]) if names) <= 30 * 60


@pytest.mark.parametrize(("ok", "fps", "is_met"), [(1, 131, True), (1, 91, False), (0, 131, False)])
def test_a_target_is_met_only_by_a_part_that_ran_and_reached_it(ok, fps, is_met):
    summary = {
        "wan/bench-matrix-game": {"ok": ok, "figures": {"fps": fps}},
        "wan/overload": {"ok": True, "figures": {"grpc": {"total_fps": 126}}},
    }
    assert judge(TARGETS["matrix-game"], summary)[1] == is_met
