"""Runs a few tests with every direct dependency but torch at the oldest release that we allow."""

import re
import site
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SERVER, CLIENT = "pyproject.toml", "clients/python/pyproject.toml"
SERVER_TESTS = [
    "tests/test_help.py",
    "tests/gateway/test_gateway.py::test_a_gateway_alone_relays_to_its_server",
    "tests/gateway/test_gateway.py::test_metrics_count_what_happened",
    "tests/service/test_start_images.py::test_photos_as_people_have_them",
    "tests/service/test_video_worlds.py::test_play_films_every_frame_from_a_video_with_prompts",
    "tests/measure/test_measure.py::test_load_with_churn_writes_its_report",
    "tests/service/test_video_codec.py",
    "tests/service/test_protocol.py::test_health_and_reflection",
    "tests/families/pixel/test_checkpoint.py",
    "tests/families/pixel/test_onnx.py",
    "tests/families/pixel/test_training.py::test_each_frame_is_stored_with_the_key_that_made_it",
]
WAN_TESTS = ["tests/families/wan/test_tokenizer.py", "tests/stored/test_version_1.py"]
CLIENT_TESTS = ["tests/client/test_gym.py::test_the_vector_form_equals_gymnasiums_own_call_by_call"]


def floors(project, *extras, core=True):
    table = tomllib.loads((ROOT / project).read_text())["project"]
    needs = table["dependencies"] * core
    needs += [need for extra in extras for need in table["optional-dependencies"][extra]]
    pairs = (re.match(r"([\w-]+)>=([\d.]+)", need).groups() for need in needs)
    return [f"{name}=={floor}" for name, floor in pairs if name != "torch"]


def main():
    # One after another, as each round may move a package off the floor of an earlier one.
    rounds = [
        (floors(SERVER, "train"), SERVER_TESTS),
        (floors(SERVER, "wan", core=False), WAN_TESTS),
        (floors(CLIENT, "gym", "video"), CLIENT_TESTS),
    ]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        # Whatever is not installed there is borrowed: torch, pytest and worldserve itself.
        borrowed = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        packages = sysconfig.get_path("purelib", vars={"base": folder})
        Path(packages, "borrowed.pth").write_text("".join(borrowed))
        python = f"{folder}/bin/python"
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
        # A borrowed package may name a plug-in that its older release lacks.
        pytest = [python, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "pytest_timeout"]
        pytest.append("--disable-warnings")  # old releases draw hundreds from their dependencies
        for pins, tests in rounds:
            print("With", *pins, flush=True)
            for command in ([*install, *pins], [*pytest, *tests]):
                if status := subprocess.run(command, cwd=ROOT).returncode:
                    sys.exit(status)


if __name__ == "__main__":
    main()
