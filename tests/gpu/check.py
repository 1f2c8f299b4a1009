"""`make gpu-check`: all that needs a GPU, written to a folder. A failing part stops no other."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points
from pathlib import Path

from tests.gpu.targets import TARGETS, judge
from tests.processes import WORLDSERVE

LIMIT_SECONDS = {"pixel": 520, "wan": 700, "diamond": 900}
GROUP = "worldserve.families"
PYTHON = [sys.executable, "-m"]
PYTEST = [*PYTHON, "pytest", "-q", "-m", "gpu"]


def pixel_parts(tiny):
    base, mini = ("random:tiny", "random:tiny") if tiny else ("random:flappy-base", "flappy-mini")
    size, bench = ["--tiny"] if tiny else [], bench_command(tiny)
    tests = ["tests/families/pixel"]
    load = ["1", "2", "0.5", "--no-compile"] if tiny else ["40", "52", "6"]
    players = ["1", "1", "0.5", "--no-compile"] if tiny else ["40", "40", "60"]
    student = [] if tiny else ["--set", "network.depth=8", "--set", "passes=1"]
    crowd = players if tiny else ["100", "100", "20"]
    return {
        "tests": [*PYTEST, *tests, *(["-k", "refuses_a_wrong_path"] if tiny else [])],
        "bench": [*bench, base],
        "players": [*PYTHON, "tests.benchmarks.capacity", base, *players],
        "capacity": [*PYTHON, "tests.benchmarks.capacity", base, *load],
        "attention": [*PYTHON, "tests.benchmarks.attention_routes", *size],
        "profile": [*PYTHON, "tests.benchmarks.profile", base, *size],
        "bench-fp8-linears": [*bench, base, "--no-baselines", "--fp8-linears"],
        "bench-fp8-shelf": [*bench, base, "--no-baselines", "--fp8-shelf"],
        "bench-mini": [*bench, mini, "--no-baselines"],
        "bench-student": [*bench, base, "--no-baselines", *student],
        "student-players": [*PYTHON, "tests.benchmarks.capacity", base, *crowd, *student],
    }


def wan_parts(tiny):
    bench, capacity = bench_command(tiny), [*PYTHON, "tests.benchmarks.capacity"]
    if tiny:
        small = "random:dreamforge-tiny"
        return {
            "tests": [*PYTEST, "tests/families/wan", "-k", "fresh_world"],
            "longlive-vae": [*bench, small, "--set", "decoder=vae"],
            "bench-longlive": [*bench, small],
            "bench-matrix-game": [*bench, small, "--set", "chunk=1"],
            "overload": [*capacity, small, "1", "1", "1.5", "--no-compile"],
            "small-card": [*PYTHON, "tests.benchmarks.small_card", small, "--tiny"],
        }
    matrix_game = "random:matrix-game-universal"
    return {
        "tests": [*PYTEST, "tests/families/wan", "-k", "not 2000"],
        "bench-longlive": [*bench, "longlive"],
        "bench-matrix-game": [*bench, matrix_game],
        "bench-dreamforge": [*bench, "dreamforge"],
        "capacity": [*capacity, matrix_game, "3", "6", "8"],
        "overload": [*capacity, matrix_game, "8", "8", "15"],
        "small-card": [*PYTHON, "tests.benchmarks.small_card", "random:dreamforge"],
        "longlive-fp8-linears": [*bench, "longlive", "--fp8-linears"],
        "longlive-fp8-shelf": [*bench, "longlive", "--fp8-shelf"],
        "longlive-vae": [*bench, "longlive", "--set", "decoder=vae"],
        "short-steps": [*bench, matrix_game, "--set", "chunk=1"],
        "profile": [*PYTHON, "tests.benchmarks.profile", "longlive"],
    }


def diamond_parts(tiny):
    size, bench = "-tiny" if tiny else "", bench_command(tiny)
    atari, csgo = f"random:diamond-atari{size}", f"random:diamond-csgo{size}"
    # The goal is 60 players at 15 frames a second on an H100.
    load = ["1", "2", "0.5", "--no-compile"] if tiny else ["60", "256", "6"]
    return {
        "tests": [*PYTEST, "tests/families/diamond", *(["-k", "bf16"] if tiny else [])],
        "bench-atari": [*bench, atari],
        "capacity": [*PYTHON, "tests.benchmarks.capacity", atari, *load],
        "bench-csgo": [*bench, csgo],
    }


FAMILIES = {"pixel": pixel_parts, "wan": wan_parts, "diamond": diamond_parts}


def bench_command(tiny):
    brief = ["--no-compile", "--seconds", "0"] if tiny else ["--seconds", "0.5"]
    return [*WORLDSERVE, "bench", "--json", *brief]


def parts(tiny):
    """Commands by name. Tests run first, while those named `bench` only fill the compile cache."""
    return {
        f"{family}/{name}": command
        for family, commands in FAMILIES.items()
        for name, command in commands(tiny).items()
    }


def stages(tiny, only):
    """Each target and then each family that was asked for: its name, limit and parts."""
    wanted = set(only or ["targets", *FAMILIES])
    for name, target in TARGETS.items():
        if wanted & {name, "targets"}:
            yield name, target.limit_seconds, target.parts
    for family, limit in LIMIT_SECONDS.items():
        names = [name for name in parts(tiny) if name.startswith(f"{family}/")]
        yield family, limit, [name for name in names if wanted & {name, family}]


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


def register_families(folder):
    """As pip would, on a machine where the package is only on PYTHONPATH."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    lines = [f"{name} = {target}" for name, target in project["entry-points"][GROUP].items()]
    (metadata := Path(folder, "worldserve-0.dist-info")).mkdir()
    (metadata / "METADATA").write_text("Name: worldserve\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("\n".join([f"[{GROUP}]", *lines]))
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, os.environ.get("PYTHONPATH", ".")])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiny", action="store_true", help="a rehearsal that a CPU can run")
    parser.add_argument(
        "--only", nargs="+", choices=["targets", *TARGETS, *FAMILIES, *parts(False)]
    )
    options = parser.parse_args()
    has_gpu = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    if not options.tiny and subprocess.run(has_gpu).returncode:
        sys.exit("torch sees no GPU: for a rehearsal on the CPU, use make gpu-check ARGS=--tiny")
    options.folder.mkdir(parents=True, exist_ok=True)
    summary, verdicts, commands = {}, {}, parts(options.tiny)
    log = (options.folder / "gpu-check.log").open("w", buffering=1)

    def record(name, result):
        print(f"{name}: {'ok' if result['ok'] else 'FAILED'} in {result['seconds']} s", flush=True)
        stdout, stderr = result.pop("stdout"), result.pop("stderr")
        log.write(f"===== {name}\n{stdout}\n{stderr}\n")
        summary[name] = result | ({"figures": json.loads(stdout)} if stdout.startswith("{") else {})
        (options.folder / "gpu-check.json").write_text(json.dumps(summary, indent=2))

    with log, tempfile.TemporaryDirectory() as site:
        if not entry_points(group=GROUP):
            register_families(site)
        for stage, limit, names in stages(options.tiny, options.only):
            deadline, left = time.monotonic() + limit, [n for n in names if n not in summary]
            if left and left[0].endswith("/tests"):
                with ThreadPoolExecutor(len(left)) as pool:
                    for name in left:
                        if "/bench" in name and not options.tiny:
                            pool.submit(run, [*commands[name], "--seconds", "0"], deadline)
                    record(left[0], run(commands[left.pop(0)], deadline))
            for name in left:
                record(name, run(commands[name], deadline))
            if target := TARGETS.get(stage):
                figure, is_met = judge(target, summary)
                verdict = "rehearsal" if options.tiny else "met" if is_met else "MISSED"
                verdicts[stage] = f"{stage}: {figure}. Target: {target.wanted} ({verdict})\n"
                print(verdicts[stage], flush=True)
                (options.folder / "gpu-targets.txt").write_text("".join(verdicts.values()))
    print(*verdicts.values(), sep="", end="")
    print(f"See {options.folder}/gpu-check.json and gpu-check.log")
    sys.exit(not all(result["ok"] for result in summary.values()))


if __name__ == "__main__":
    main()
