"""What sets up a VM. install.sh changes the machine, so it never runs whole."""

import json
import re
import sys

import pytest
import yaml

from tests.deploy.tools import DEPLOY, attempt, mock, output
from tests.programs import need

USER_DATA = DEPLOY / "cloud-init/user-data.yaml"


@pytest.fixture
def first_boot(tmp_path):
    """The script that cloud-init writes and runs, made to clone into a folder of ours."""
    data = yaml.safe_load(USER_DATA.read_text())
    (file,) = data["write_files"]
    assert data["runcmd"][-1][-1] == file["path"]
    return file["content"].replace("/opt/worldserve", str(tmp_path / "clone"))


def test_cloud_init_accepts_the_user_data():
    assert "Valid" in output(need("cloud-init"), "schema", "--config-file", USER_DATA)


def test_shellcheck_accepts_every_script(first_boot):
    scripts = list(DEPLOY.glob("*/*.sh"))
    assert scripts and all(script.stat().st_mode & 0o100 for script in scripts)
    output(need("shellcheck"), *scripts, "-", input=first_boot)


def test_the_first_boot_hands_its_settings_to_the_chosen_revision(first_boot, tmp_path):
    unfilled = attempt("bash", "-c", first_boot)
    assert unfilled.returncode != 0 and "REPOSITORY: fill it in" in unfilled.stderr

    source = tmp_path / "source"
    (source / "deploy").mkdir(parents=True)
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    output(*git, "init")
    for revision in ("one", "two"):
        mock(source / "deploy/vm", "install.sh", f'echo {revision} "$@"')
        output(*git, "add", ".")
        output(*git, "commit", "--no-gpg-sign", "--message", revision)
        output(*git, "branch", revision)
    for blank, filled in {
        "REPOSITORY= ": f"REPOSITORY={source} ",
        "REVISION= ": "REVISION=one ",
        "DOMAIN= ": "DOMAIN=play.example.com ",
        "SETTINGS=()": "SETTINGS=(EXTRAS=wan)",
    }.items():
        first_boot = first_boot.replace(blank, filled)
    assert output("bash", "-c", first_boot).endswith("one play.example.com EXTRAS=wan\n")


@pytest.mark.parametrize(
    ("before", "kept"),
    [
        (None, {"exec-opts": []}),
        ("", {"exec-opts": []}),
        (
            '{"runtimes": {"nvidia": {}}, "exec-opts": ["native.cgroupdriver=systemd", "a=b"]}',
            {"runtimes": {"nvidia": {}}, "exec-opts": ["a=b"]},
        ),
    ],
)
def test_docker_is_moved_to_cgroupfs_and_keeps_its_other_settings(tmp_path, before, kept):
    path = tmp_path / "daemon.json"
    if before is not None:
        path.write_text(before)
    output(sys.executable, DEPLOY / "vm/use_cgroupfs.py", path)
    after = json.loads(path.read_text())
    assert after["exec-opts"].pop() == "native.cgroupdriver=cgroupfs"
    assert after == kept


@pytest.mark.parametrize(
    ("board", "packages"),
    [
        ("a network card", []),
        ("HGX H100", ["nvidia-fabricmanager-580"]),
        ("HGX B200", ["nvlsm", "nvidia-fabricmanager-580"]),
    ],
)
def test_the_driver_comes_with_what_the_boards_switches_need(tmp_path, board, packages):
    """The script's functions alone, with mocks for its programs and a folder for the machine."""
    functions = (DEPLOY / "vm/install.sh").read_text().partition("(($#))")[0]
    functions = re.sub(r"(?<![\w/])/(sys|proc|etc|usr)/", rf"{tmp_path}/\1/", functions)
    files = {
        "sys/bus/pci/devices/0/vendor": "0x15b3",
        "sys/bus/pci/devices/0/vpd": "SMDL=SW_MNG" if board == "HGX B200" else "ConnectX-7",
        "etc/os-release": 'VERSION_ID="24.04"',
        **{
            f"etc/{d}/.keep": ""
            for d in ("apt/preferences.d", "apt/sources.list.d", "modules-load.d")
        },
        **({"proc/driver/nvidia-nvswitch/devices/0": ""} if board == "HGX H100" else {}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for program in ("apt-get", "gpg", "modinfo", "modprobe", "nvidia-smi", "systemctl"):
        mock(tmp_path / "bin", program, f'echo {program} "$@"')
    mock(tmp_path / "bin", "apt-cache", "exit 100")
    mock(tmp_path / "bin", "curl", "")
    path = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    calls = output("bash", "-c", f"{functions}install_driver", env=path)
    assert re.findall(r" (nvlsm|nvidia-fabricmanager-\d+)$", calls, re.MULTILINE) == packages
    assert ("enable --now nvidia-fabricmanager" in calls) == bool(packages)
    if "nvlsm" in packages:
        assert calls.index("ib_umad") < calls.index("enable --now")
        assert "/ubuntu2404/" in (tmp_path / "etc/apt/sources.list.d/nvidia-nvlsm.list").read_text()
