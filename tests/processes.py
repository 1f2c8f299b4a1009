"""Real `worldserve` processes on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests import stand_in

WORLDSERVE = [sys.executable, "-m", "worldserve"]
_TWO_RANKS = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
TORCHRUN = [sys.executable, *_TWO_RANKS.split(), "-m", "worldserve"]
TINY = ["random:tiny", "--no-compile", "--device", "cpu"]


def environment(extra=None):
    return {k: v for k, v in os.environ.items() if not k.startswith("WORLDSERVE_")} | (extra or {})


def run(*arguments, env=None, **options):
    command = [*WORLDSERVE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(env), **options)


def figures(*arguments, **options):
    result = run(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(0.02)
    return value


def fetch(url, token=None, context=None):
    request = urllib.request.Request(
        url, headers={"Authorization": f"Bearer {token}"} if token else {}
    )
    try:
        with urllib.request.urlopen(request, timeout=10, context=context) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Process:
    """Starts a program that says "Play at URL" when it is ready, and stops it on leaving."""

    def __init__(self, command, env=None, cwd=None):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=environment(env), cwd=cwd
            )

    @property
    def log(self):
        return self._log.read_text()

    def __enter__(self):
        try:
            wait_until(lambda: "Play at" in self.log or self.process.poll() is not None, 400)
            assert "Play at" in self.log, self.log
        except BaseException:
            self.__exit__()
            raise
        self.url = re.search(r"Play at (\S+)", self.log)[1]
        self.address = (re.findall(r"gRPC at (\S+)", self.log) or [None])[0]
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(15)
        finally:
            self.process.kill()
            self._folder.cleanup()

    def metric(self, name, token=None, **labels):
        families = text_string_to_metric_families(fetch(f"{self.url}metrics", token)[1])
        samples = [s for family in families for s in family.samples if s.name == name]
        assert samples, f"no metric {name}"
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def playing(self):
        states = "realtime", "paused", "lockstep"
        return sum(self.metric("worldserve_sessions", state=state) for state in states)


def serve(*arguments, program=WORLDSERVE, **options):
    return Process([*program, "serve", "--port", 0, "--grpc-port", 0, *arguments], **options)


def serve_stand_in(*arguments, impatient=False, env=None, **settings):
    env = {
        "STAND_IN": json.dumps(settings),
        **({"IMPATIENT": "1"} if impatient else {}),
        **(env or {}),
    }
    root = Path(__file__).parents[1]
    return serve("--device", "cpu", *arguments, program=stand_in.PROGRAM, env=env, cwd=root)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def gateway_pid(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text()
    return next(
        int(pid)
        for pid in children.split()
        if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()
    )
