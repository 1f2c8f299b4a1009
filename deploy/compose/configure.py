"""Writes what the Compose stack needs for this machine: settings, a token, and a replica a GPU.

Usage: configure.py [DOMAIN] [NAME=VALUE ...]. It runs on Ubuntu's own Python, with no packages.
"""

import hashlib
import ipaddress
import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
STATE = HERE / "state"
PAGE_PORT, GRPC_PORT = 8000, 50051
OLDEST_DRIVER = 580  # for CUDA 13, which the Dockerfile's torch is built with
# Caddy, Prometheus and the health check count on the image's values of these.
FIXED = ("WORLDSERVE_HOST", "WORLDSERVE_PORT", "WORLDSERVE_GRPC_PORT")
# Docker takes its networks from these. Only Caddy can reach a replica, and it replaces whatever
# X-Forwarded-For a visitor sends.
DOCKER_NETWORKS = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16"
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"


class SetupError(Exception):
    pass


def parse_settings(lines: list[str]) -> dict[str, str]:
    settings = {}
    for line in filter(None, map(str.strip, lines)):
        if match := re.fullmatch(r"([A-Z][A-Z0-9_]*)=(['\"]?)([^'\"\n]*)\2", line):
            settings[match[1]] = match[3]
        elif not line.startswith("#"):
            raise SetupError(f"{line.partition('=')[0]!r} is not of the form NAME=VALUE")
    return settings


def choose_settings(arguments: list[str]) -> dict[str, str]:
    """Those of earlier runs, changed by the arguments. An empty value removes one."""
    if arguments and "=" not in arguments[0]:
        arguments = [f"DOMAIN={arguments[0].lower()}", *arguments[1:]]
    kept = (HERE / ".env").read_text().splitlines() if (HERE / ".env").exists() else []
    settings = {k: v for k, v in parse_settings([*kept, *arguments]).items() if v}
    if not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", settings.get("DOMAIN", "")):
        raise SetupError("give this machine's DNS name or IPv4 address, with no https:// or port")
    if fixed := [name for name in FIXED if name in settings]:
        raise SetupError(f"{fixed[0]} cannot be changed in this stack")
    if settings.get("WORLDSERVE_DEVICE", "cuda") not in ("cuda", "cpu"):
        raise SetupError("WORLDSERVE_DEVICE must be cuda or cpu")
    for name, values in (("CERTIFICATE", "public private"), ("ACCESS", "token open")):
        if name in settings and settings[name] not in values.split():
            raise SetupError(f"{name} must be {values.replace(' ', ' or ')}")
    return settings


def choose_certificate(domain: str, asked: str | None) -> str:
    """The name of one of the Caddyfile's snippets."""
    try:
        ipaddress.ip_address(domain)
    except ValueError:
        is_public = "." in domain and not domain.endswith((".localhost", ".local", ".internal"))
        return asked or ("public" if is_public else "private")
    return "public-ip" if asked == "public" else "private"


def find_gpus(check_driver: bool) -> list[str]:
    query = ["nvidia-smi", "--query-gpu=index,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True)
        gpus = re.findall(r"^(\d+), (\d+)\.", answer.stdout, re.MULTILINE)
        cause = f"nvidia-smi says: {(answer.stdout + answer.stderr).strip()}"
    except FileNotFoundError:
        answer, gpus, cause = None, [], "nvidia-smi is not installed"
    if not (answer and answer.returncode == 0 and gpus):
        raise SetupError(
            f"no GPU can be used ({cause}). To serve from the CPU, add WORLDSERVE_DEVICE=cpu"
        )
    if check_driver and int(gpus[0][1]) < OLDEST_DRIVER:
        raise SetupError(
            f"NVIDIA's driver is of series {gpus[0][1]}, and the image's torch needs "
            f"{OLDEST_DRIVER} or later: upgrade it, or name an older CUDA's build with TORCH="
        )
    return [index for index, _ in gpus]


def write(path: Path, text: str, mode: int = 0o644) -> None:
    """In place, because a running container's mount follows the file and not its name."""
    path.touch(mode)
    path.chmod(mode)
    path.write_text(text)


def keep_tokens() -> None:
    # The folder keeps the host's users out; the containers' users must be able to read the files.
    STATE.mkdir(exist_ok=True)
    STATE.chmod(0o700)
    file = STATE / "tokens"
    text = file.read_text("utf-8-sig") if file.exists() else secrets.token_hex(24) + "\n"
    tokens = [
        line.split()[0] for line in map(str.strip, text.splitlines()) if line and line[0] != "#"
    ]
    if not tokens:
        raise SetupError(f"{file} holds no token: add one, or delete the file to get a new one")
    write(file, text)
    write(STATE / "scrape-token", tokens[0])


def restarted_by(*files: Path) -> dict[str, Any]:
    """Compose replaces a container when a label changes, but not when a mounted file does."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return {"labels": {"worldserve.files": digest[:16]}}


def replica(gpu: str | None, settings: dict[str, str]) -> dict[str, Any]:
    is_open = settings.get("ACCESS") == "open"
    proxies = f"{DOCKER_NETWORKS} {settings.get('WORLDSERVE_TRUSTED_PROXY', '')}".strip()
    service = {
        "extends": {"file": "replica.yaml", "service": "replica"},
        "environment": (
            {"WORLDSERVE_OPEN_ACCESS": "true", "WORLDSERVE_TRUSTED_PROXY": proxies}
            if is_open
            else {"WORLDSERVE_TOKEN_FILE": "/run/secrets/tokens"}
        ),
        **restarted_by(STATE / "tokens"),
    }
    if gpu is not None:
        device = {"driver": "nvidia", "device_ids": [gpu], "capabilities": ["gpu"]}
        service["deploy"] = {"resources": {"reservations": {"devices": [device]}}}
    return service


def configure(arguments: list[str]) -> None:
    settings = choose_settings(arguments)
    on_cpu = settings.get("WORLDSERVE_DEVICE") == "cpu"
    gpus = [None] if on_cpu else find_gpus(check_driver="TORCH" not in settings)
    keep_tokens()
    # Quoted, or Compose would expand a $ in a value.
    write(HERE / ".env", "".join(f"{name}='{value}'\n" for name, value in settings.items()), 0o600)

    replicas = {f"replica-{gpu or 0}": replica(gpu, settings) for gpu in gpus}
    pages = [f"{name}:{PAGE_PORT}" for name in replicas]
    write(STATE / "targets.json", json.dumps([{"targets": pages}]))
    # One builds the image that all of them run.
    next(iter(replicas.values()))["build"] = {
        "context": "../..",
        "dockerfile": "deploy/docker/Dockerfile",
        "args": {name: settings[name] for name in ("EXTRAS", "TORCH") if name in settings},
    }
    monitoring = HERE.parent / "helm/monitoring"
    services = replicas | {
        "caddy": {
            "environment": {
                "CERTIFICATE": choose_certificate(settings["DOMAIN"], settings.get("CERTIFICATE")),
                "PAGE_UPSTREAMS": " ".join(pages),
                "GRPC_UPSTREAMS": " ".join(f"{name}:{GRPC_PORT}" for name in replicas),
            },
            **restarted_by(HERE.parent / "caddy/Caddyfile"),
        },
        "prometheus": restarted_by(
            HERE / "prometheus.yaml", monitoring / "rules.yaml", STATE / "targets.json"
        ),
        "grafana": restarted_by(*sorted(HERE.glob("grafana/*")), monitoring / "dashboard.json"),
    }
    write(HERE / "compose.override.yaml", json.dumps({"services": services}, indent=2) + "\n")

    # A clone made under a strict umask would be unreadable to the containers' users.
    for file in (HERE / "prometheus.yaml", *HERE.glob("grafana/*"), *monitoring.iterdir()):
        file.chmod(file.stat().st_mode | 0o044)
    # Left to Docker, the folder would be root's, and `worldserve train` could not write to it.
    root = HERE.parents[1]
    if not (checkpoints := root / "checkpoints").exists():
        checkpoints.mkdir()
        os.chown(checkpoints, root.stat().st_uid, -1)


if __name__ == "__main__":
    try:
        configure(sys.argv[1:])
    except (SetupError, OSError) as error:
        sys.exit(f"worldserve: {error}")
