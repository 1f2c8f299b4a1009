import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.processes import WORLDSERVE, wait_until
from worldserve.errors import WorldserveError
from worldserve.recording.recorder import record
from worldserve.recording.unfinished import PLAN_FILE, Plan, unfinished

PLAN = Plan(env="FrozenLake-v1", size=16, frames=50, seed=0)


def members(group):
    """The command line of each live process in a group, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, its_group, *_ = (folder / "stat").read_text().rpartition(")")[2].split()
            if int(its_group) == group and state != "Z":
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


@contextmanager
def under_way(folder, *flags):
    """`worldserve record`, once it has written a game. By the end, all its processes have gone."""
    command = [*WORLDSERVE, "record", folder, "--workers", 1, *flags]
    with subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job ignores it
    ) as process:
        try:
            wait_until((folder / "game-000000.npz").exists, 120)
            yield process
            wait_until(lambda: not members(process.pid))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert not re.search("Traceback|XDG_RUNTIME_DIR|ALSA", process.stderr.read())


@pytest.mark.slow
def test_a_killed_recording_resumes_to_the_same_files(tmp_path):
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    with under_way(killed, "--frames", 300) as process:
        process.kill()
    assert (killed / PLAN_FILE).exists()
    first = (killed / "game-000000.npz").stat().st_ino
    lengths = [
        list(record(folder, "FlappyBird-v0", size=128, frames=300, seed=0, workers=workers))
        for folder, workers in ((killed, 2), (whole, 1))
    ]
    assert lengths[0] == lengths[1]
    resumed, expected = ({p.name: p.read_bytes() for p in f.iterdir()} for f in (killed, whole))
    assert resumed == expected and PLAN_FILE not in resumed
    assert (killed / "game-000000.npz").stat().st_ino == first


@pytest.mark.slow
@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C", "a worker dies"])
def test_a_game_that_starts_pygame_can_be_stopped(tmp_path, how):
    with under_way(tmp_path, "--env", "CartPole-v1", "--frames", 10**6) as process:
        if how == "SIGTERM":
            process.terminate()
        elif how == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            (worker,) = (pid for pid, line in members(process.pid).items() if "spawn_main" in line)
            os.kill(worker, signal.SIGTERM)
        assert process.wait(30) != 0
    assert (tmp_path / PLAN_FILE).exists()


def test_only_the_same_command_goes_on_and_only_one_at_a_time(tmp_path):
    def refusal(plan):
        with pytest.raises(WorldserveError) as error, unfinished(tmp_path, plan):
            pass
        return str(error.value)

    (tmp_path / f".{PLAN_FILE}.partial").write_text("{")  # killed in its very first write
    with suppress(KeyboardInterrupt), unfinished(tmp_path, PLAN):
        assert "another process" in refusal(PLAN)
        (tmp_path / "game-000000.npz").touch()
        raise KeyboardInterrupt
    assert "another seed (0)" in refusal(PLAN.model_copy(update={"seed": 1}))
    with unfinished(tmp_path, PLAN.model_copy(update={"games_ahead": 9})) as plan:
        assert plan == PLAN
    assert "not empty" in refusal(PLAN)
