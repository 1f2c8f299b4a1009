"""Installed away from the checkout, as users do."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.processes import fetch, serve
from worldserve_client import Client

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of just the files that git would keep."""
    folder = tmp_path_factory.mktemp("clone")
    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
        call(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            *step,
            cwd=folder,
        )
    return folder


def new_environment(folder):
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def install(python, *what):
    call(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *what)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_server_plays_even_without_a_compiler(clone, tmp_path, route):
    source = f"git+{clone.as_uri()}"
    if route == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, clone)
        (source,) = tmp_path.glob("*.whl")
    python = new_environment(tmp_path / "env")
    install(python, "--no-deps", source)
    # Our own dependencies are borrowed; their .pth files, which lead to the checkout, are not read.
    packages = sysconfig.get_path("purelib", vars={"base": tmp_path / "env"})
    Path(packages, "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    bare = {"PATH": str(python.parent), "CXX": "g++", "PYTHONPATH": ""}
    with serve(program=[python.with_name("worldserve")], env=bare, cwd=tmp_path) as server:
        assert "ONNX Runtime" in server.log
        assert "WorldConnection" in fetch(f"{server.url}connection.js")[1]
        with Client(server.address) as client:
            assert client.describe().world.name == "flappy-mini"
            assert client.open(codec="video").step(["flap"]).image.shape == (128, 128, 3)


def test_the_client_installs_alone_and_plays(clone, tmp_path, mini):
    python = new_environment(tmp_path / "env")
    install(python, clone / "clients/python")
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    call(
        python,
        clone / "clients/examples/agent.py",
        mini.address,
        env=os.environ | {"PYTHONPATH": ""},
    )


def test_serving_needs_no_training_package():
    code = """
import sys
import worldserve.cli, worldserve.gateway.process, worldserve.model.registry
import worldserve.service.server
exit(bool({"gymnasium", "pygame"} & set(sys.modules)))
"""
    call(sys.executable, "-c", code)
