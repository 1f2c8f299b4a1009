"""The Dockerfile's own commands, run with no engine in a folder that stands for the image."""

import json
import re
import shutil
import site
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.deploy.tools import DEPLOY, ROOT, attempt, output
from tests.processes import Process, free_port
from tests.programs import need
from worldserve_client import Client

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-these-tests"
NEEDS_ROOT = ("apt-get ", "useradd ")


def instructions(root=""):
    text = (DEPLOY / "docker/Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(?<![\w/])/(opt|usr/src|var)/", rf"{root}/\1/", text)
    return [line.split(None, 1) for line in text.splitlines() if line and line[0] != "#"]


def copy_context(target):
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert next(line for line in lines if line[0] != "#") == "*"
    target.mkdir(parents=True)
    for name in (line[1:] for line in lines if line[0] == "!"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, target / name)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    variables = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHONPATH": ""}
    arguments = {"TORCH": f"torch=={version('torch')}", "EXTRAS": "video"}
    for keyword, rest in instructions(root):
        if keyword == "ENV":
            pairs = rest.replace("$PATH", variables["PATH"]).split()
            variables |= dict(pair.split("=") for pair in pairs)
        elif keyword == "COPY":
            copy_context(Path(rest.split()[1]))
        elif keyword == "RUN" and not rest.startswith(NEEDS_ROOT):
            output("/bin/sh", "-c", rest, env=variables | arguments, cwd=root)
            if "-m venv" in rest:
                # Our dependencies are borrowed, so pip need not fetch torch again.
                packages = sysconfig.get_path("purelib", vars={"base": rest.split()[-1]})
                Path(packages, "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    shutil.rmtree(root / "usr/src")
    last = dict(instructions(root))
    return SimpleNamespace(
        root=root,
        command=json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"]),
        health_check=last["HEALTHCHECK"].partition("CMD ")[2],
        variables=variables | {"WORLDSERVE_PORT": str(free_port()), "WORLDSERVE_GRPC_PORT": "0"},
    )


def test_the_image_serves_the_bundled_world_and_knows_when_it_is_healthy(image):
    need("curl")
    variables = image.variables | {
        "WORLDSERVE_HOST": "127.0.0.1",
        "WORLDSERVE_TOKEN": TOKEN,
        "WORLDSERVE_DEVICE": "cpu",
        "WORLDSERVE_COMPILE": "false",
        "WORLDSERVE_MAX_SESSIONS": "1",
    }

    def is_healthy():
        return attempt("/bin/sh", "-c", image.health_check, env=variables).returncode == 0

    where = "import worldserve; print(worldserve.__file__)"
    assert output("python", "-c", where, env=variables, cwd="/").startswith(str(image.root))
    assert not is_healthy()
    with Process(image.command, variables, image.root) as server:
        assert is_healthy()
        with Client(server.address, token=TOKEN) as client:
            assert client.open().step(["flap"]).image.shape == (128, 128, 3)
        assert TOKEN not in server.log


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "set WORLDSERVE_TOKEN"),
        ({"WORLDSERVE_HOST": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}, "sees 0 GPUs"),
    ],
)
def test_without_a_token_or_a_gpu_it_fails_and_says_why(image, variables, cause):
    result = attempt(*image.command, env=image.variables | variables, cwd=image.root, timeout=120)
    assert result.returncode == 1 and cause in result.stderr


def test_it_is_not_root_and_its_caches_lie_on_the_stacks_volumes():
    last = dict(instructions())
    assert int(last["USER"].partition(":")[0]) > 0
    volumes = json.loads(last["VOLUME"])
    variables = dict(pair.split("=") for pair in last["ENV"].split())
    for name in ("HF_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        assert variables[name].startswith(tuple(volumes))
    replica = yaml.safe_load((DEPLOY / "compose/replica.yaml").read_text())["services"]["replica"]
    assert set(volumes) <= {mount.split(":")[1] for mount in replica["volumes"]}


def test_the_driver_is_found_where_gke_mounts_it():
    assert ["ENV", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"] in instructions()
