"""The units: verified by systemd, and their commands run without it."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.tools import DEPLOY, attempt, output
from tests.processes import Process, environment, free_port
from tests.programs import need
from worldserve_client import Client

pytestmark = pytest.mark.slow

SERVER, TOKEN = "worldserve@.service", "worldserve-token.service"


def unit(name):
    """As if this environment were the installed one."""
    text = (DEPLOY / "systemd" / name).read_text()
    return text.replace("/opt/worldserve/.venv/bin", str(Path(sys.executable).parent))


def words(name, setting, folder, port=0):
    text = unit(name).replace("800%i", str(port)).replace("5005%i", "0").replace("%i", "0")
    text = text.replace("%S", str(folder)).replace("%C", str(folder)).replace("$$", "$")
    lines = [line.partition("=") for line in text.splitlines()]
    return [word for key, _, value in lines if key == setting for word in shlex.split(value)]


@pytest.fixture
def variables(tmp_path):
    """A replica's environment, after the token's unit has run."""
    need("openssl"), need("curl")
    (tmp_path / "worldserve").mkdir()
    output(*words(TOKEN, "ExecStart", tmp_path))
    return dict(pair.split("=") for pair in words(SERVER, "Environment", tmp_path))


def wait_for_start(server, folder, port):
    command = words(SERVER, "ExecStartPost", folder, port)
    variables = environment({"MAINPID": str(server.process.pid)})
    return subprocess.Popen(command, env=variables)


def test_systemd_has_no_complaint(tmp_path):
    for name in (SERVER, TOKEN):
        (tmp_path / name).write_text(unit(name))
    units = (tmp_path / "worldserve@0.service", tmp_path / TOKEN)
    result = attempt(need("systemd-analyze"), "verify", *units)
    # An unknown setting is only a warning.
    assert result.returncode == 0 and "worldserve" not in result.stderr, result.stderr


def test_a_start_returns_once_the_first_token_plays(variables, tmp_path):
    file, port = Path(variables["WORLDSERVE_TOKEN_FILE"]), free_port()
    token = file.read_text().strip()
    output(*words(TOKEN, "ExecStart", tmp_path))
    assert file.read_text().strip() == token
    small = {"DEVICE": "cpu", "MODEL": "random:tiny", "COMPILE": "false"}
    variables |= {f"WORLDSERVE_{name}": value for name, value in small.items()}
    server = Process(words(SERVER, "ExecStart", tmp_path, port), variables)
    waiter = wait_for_start(server, tmp_path, port)
    with server, Client(server.address, token=token) as client:
        assert waiter.wait(60) == 0
        assert client.open().step().index > 0


def test_a_start_without_its_gpu_fails_and_says_why(variables, tmp_path):
    port = free_port()
    variables["CUDA_VISIBLE_DEVICES"] = ""
    server = Process(words(SERVER, "ExecStart", tmp_path, port), variables)
    waiter = wait_for_start(server, tmp_path, port)
    with pytest.raises(AssertionError, match="sees 0 GPUs"), server:
        pass
    assert waiter.wait(60) == 1
