"""`make gpu-check`: all that needs a GPU, written to a folder. A failing part stops no other."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.processes import WORLDSERVE

LIMIT_SECONDS = 520
PYTHON = [sys.executable, "-m"]


def parts(tiny):
    """Commands by name. The tests run first, while the others only fill the compile cache."""
    base, mini = ("random:tiny", "random:tiny") if tiny else ("random:flappy-base", "flappy-mini")
    size = ["--tiny"] if tiny else []
    bench = [
        *WORLDSERVE,
        "bench",
        "--json",
        *(["--no-compile", "--seconds", "0"] if tiny else ["--seconds", "0.5"]),
    ]
    chosen = ["-k", "graphs_equal"] if tiny else []
    return {
        "tests": [
            *PYTHON,
            "pytest",
            "tests/models",
            "tests/training/test_two_copies.py",
            "-q",
            "-m",
            "gpu",
            *chosen,
        ],
        "bench": [*bench, base],
        "capacity": [*PYTHON, "tests.gpu.capacity", base, *size],
        "attention": [*PYTHON, "tests.gpu.attention_routes", *size],
        "profile": [*PYTHON, "tests.gpu.profile", base, *size],
        "bench-fp8-linears": [*bench, base, "--no-baselines", "--fp8-linears"],
        "bench-fp8-shelf": [*bench, base, "--no-baselines", "--fp8-shelf"],
        "bench-mini": [*bench, mini, "--no-baselines"],
    }


def run(command, deadline):
    began = time.monotonic()
    if began >= deadline:
        return {"ok": False, "seconds": 0, "stdout": "", "stderr": "there was no time left"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            stdout, stderr = process.communicate(timeout=deadline - began)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = process.communicate()
    seconds = round(time.monotonic() - began)
    return {"ok": process.returncode == 0, "seconds": seconds, "stdout": stdout, "stderr": stderr}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiny", action="store_true", help="a rehearsal that a CPU can run")
    parser.add_argument("--only", nargs="+", choices=list(parts(False)))
    options = parser.parse_args()
    commands = {
        name: c for name, c in parts(options.tiny).items() if name in (options.only or [name])
    }
    has_gpu = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    if not options.tiny and subprocess.run(has_gpu).returncode:
        sys.exit("torch sees no GPU: for a rehearsal on the CPU, use make gpu-check ARGS=--tiny")
    options.folder.mkdir(parents=True, exist_ok=True)
    deadline, summary = time.monotonic() + LIMIT_SECONDS, {}
    log = (options.folder / "gpu-check.log").open("w", buffering=1)

    def record(name, result):
        print(f"{name}: {'ok' if result['ok'] else 'FAILED'} in {result['seconds']} s", flush=True)
        stdout, stderr = result.pop("stdout"), result.pop("stderr")
        log.write(f"===== {name}\n{stdout}\n{stderr}\n")
        summary[name] = result | ({"figures": json.loads(stdout)} if stdout.startswith("{") else {})
        (options.folder / "gpu-check.json").write_text(json.dumps(summary, indent=2))

    with log:
        with ThreadPoolExecutor(len(commands)) as pool:
            for name, command in commands.items():
                if name.startswith("bench") and not options.tiny:
                    pool.submit(run, [*command, "--seconds", "0"], deadline)
            if "tests" in commands:
                record("tests", run(commands.pop("tests"), deadline))
        for name, command in commands.items():
            record(name, run(command, deadline))
    print(f"See {options.folder}/gpu-check.json and gpu-check.log")
    sys.exit(not all(result["ok"] for result in summary.values()))


if __name__ == "__main__":
    main()
