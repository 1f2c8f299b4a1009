import configparser
import json
import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import ROOT, Stack, attempt, compose, mock
from tests.processes import environment

pytestmark = pytest.mark.slow


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path)


def replicas(services):
    return {name: service for name, service in services.items() if name.startswith("replica-")}


def mounts(service):
    return {volume["target"]: volume["source"] for volume in service["volumes"]}


def test_each_gpu_gets_a_replica_that_is_balanced_and_scraped(stack):
    stack.set_gpus(3)
    stack.configure("play.example.com")
    services = stack.services()
    assert {
        name: service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"]
        for name, service in replicas(services).items()
    } == {"replica-0": ["0"], "replica-1": ["1"], "replica-2": ["2"]}
    assert services["caddy"]["environment"] == {
        "DOMAIN": "play.example.com",
        "CERTIFICATE": "public",
        "PAGE_UPSTREAMS": "replica-0:8000 replica-1:8000 replica-2:8000",
        "GRPC_UPSTREAMS": "replica-0:50051 replica-1:50051 replica-2:50051",
    }
    targets = Path(mounts(services["prometheus"])["/etc/prometheus/targets.json"]).read_text()
    assert json.loads(targets) == [{"targets": [f"replica-{n}:8000" for n in range(3)]}]
    build = services["replica-0"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


def test_only_the_tls_port_is_public_and_every_mount_exists(stack):
    stack.configure("play.example.com")
    services = stack.services()
    published = {
        (name, port.get("host_ip"), port["published"])
        for name, service in services.items()
        for port in service.get("ports", ())
    }
    assert published == {
        ("caddy", None, "443"),
        ("prometheus", "127.0.0.1", "9090"),
        ("grafana", "127.0.0.1", "3000"),
    }
    binds = [v for service in services.values() for v in service["volumes"] if v["type"] == "bind"]
    assert binds
    assert all(Path(bind["source"]).exists() and bind["read_only"] for bind in binds)


def test_grafana_has_no_password_and_finds_its_dashboard(stack):
    stack.configure("play.example.com")
    services = stack.services()
    files = {path: Path(source).read_text() for path, source in mounts(services["grafana"]).items()}
    settings = configparser.ConfigParser()
    settings.read_string(files["/etc/grafana/grafana.ini"])
    assert settings.getboolean("security", "disable_initial_admin_creation")
    assert settings["auth.anonymous"]["org_role"] == "Viewer"
    home = settings["dashboards"]["default_home_dashboard_path"]
    assert json.loads(files[home])["panels"]
    provided = {
        kind: yaml.safe_load(files[f"/etc/grafana/provisioning/{kind}/worldserve.yaml"])
        for kind in ("dashboards", "datasources")
    }
    assert provided["dashboards"]["providers"][0]["options"]["path"] == str(Path(home).parent)
    port = services["prometheus"]["ports"][0]["target"]
    assert provided["datasources"]["datasources"][0]["url"] == f"http://prometheus:{port}"


def test_the_token_is_made_once_and_kept_private(stack, tmp_path):
    stack.configure("play.example.com")
    token = stack.token
    stack.configure()
    assert stack.token == token and len(token) == 48
    assert (stack.folder / "state").stat().st_mode & 0o077 == 0
    services = stack.services()
    assert token not in json.dumps(services)
    for service in replicas(services).values():
        file = mounts(service)[service["environment"]["WORLDSERVE_TOKEN_FILE"]]
        assert Path(file).read_text().split() == [token]
    other = Stack(tmp_path / "other")
    other.configure("play.example.com")
    assert other.token != token


def test_git_ignores_what_is_generated():
    names = [f"deploy/compose/{n}" for n in (".env", "compose.override.yaml", "state/tokens")]
    assert attempt("git", "check-ignore", *names, cwd=ROOT).stdout.split() == names


def test_settings_are_kept_changed_and_removed(stack):
    stack.configure("192.0.2.7", "EXTRAS=wan", "WORLDSERVE_MODEL=/checkpoints/a $b", "ACCESS=open")
    stack.configure("WORLDSERVE_MAX_SESSIONS=28", "EXTRAS=video")
    services = stack.services()
    assert services["caddy"]["environment"]["CERTIFICATE"] == "private"
    assert services["replica-0"]["build"]["args"] == {"EXTRAS": "video"}
    variables = services["replica-1"]["environment"]
    assert variables["WORLDSERVE_MODEL"] == "/checkpoints/a $$b"  # how Compose prints a plain $
    assert variables["WORLDSERVE_MAX_SESSIONS"] == "28"
    assert variables["WORLDSERVE_OPEN_ACCESS"] == "true"
    assert "WORLDSERVE_TOKEN_FILE" not in variables
    stack.configure("ACCESS=")
    assert "WORLDSERVE_OPEN_ACCESS" not in stack.services()["replica-1"]["environment"]


def test_a_changed_file_replaces_only_the_containers_that_read_it(stack):
    stack.configure("play.example.com")
    before = stack.services()
    (stack.folder / "state/tokens").write_text("# for the class\nanother-token-entirely\n")
    stack.configure()
    after = stack.services()
    assert {name for name in after if after[name] != before[name]} == set(replicas(after))
    assert stack.token == "another-token-entirely"


@pytest.mark.parametrize(
    ("nvidia_smi", "cause"),
    [
        (None, "nvidia-smi is not installed"),
        ("echo No devices were found; exit 6", "No devices were found"),
        ("echo 0, 580.95.05; echo GPU 1 is lost; exit 15", "GPU 1 is lost"),
        ("echo 0, 535.216.01", "needs 580 or later"),
    ],
)
def test_without_a_usable_gpu_nothing_starts_unless_the_cpu_is_asked_for(stack, nvidia_smi, cause):
    (stack.bin / "nvidia-smi").unlink()
    if nvidia_smi:
        mock(stack.bin, "nvidia-smi", nvidia_smi)
    result = stack.configure("play.example.com", run=attempt)
    assert result.returncode == 1 and cause in result.stderr
    assert not (stack.folder / "compose.override.yaml").exists()
    stack.configure("play.example.com", "WORLDSERVE_DEVICE=cpu")
    (replica,) = replicas(stack.services()).values()
    assert "deploy" not in replica and replica["environment"]["WORLDSERVE_DEVICE"] == "cpu"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "DNS name"),
        (["https://play.example.com"], "DNS name"),
        (["a.example", "wan"], "NAME=VALUE"),
        (["a.example", "A=two\nB=lines"], "NAME=VALUE"),
        (["a.example", "WORLDSERVE_DEVICE=auto"], "cuda or cpu"),
        (["a.example", "WORLDSERVE_PORT=80"], "cannot be changed"),
        (["a.example", "ACCESS=yes"], "token or open"),
    ],
)
def test_bad_settings_are_refused_and_not_kept(stack, arguments, complaint):
    result = stack.configure(*arguments, run=attempt)
    assert result.returncode == 1 and complaint in result.stderr
    assert not (stack.folder / ".env").exists()


def up(stack, broken="none", stdout=subprocess.PIPE):
    """Runs up.sh with no engine: Compose itself reads each command's flags, and only lists."""
    real = shlex.join(compose())
    script = f"""shift; echo "$*" >>{stack.bin}/calls
        case "$*" in
            config*) exec {real} "$@";;
            up*{broken}) exit 1;;
            logs*) echo its last words;;
        esac
        {real} "$@" --help >/dev/null"""
    mock(stack.bin, "docker", script)
    result = subprocess.run(
        [stack.folder / "up.sh", "play.example.com"],
        env=environment({"PATH": f"{stack.bin}:{os.environ['PATH']}"}),
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )
    calls = (stack.bin / "calls").read_text().splitlines()
    return result, [call.split()[-1] for call in calls if call.startswith(("build", "up"))]


def test_up_starts_replicas_in_turn_and_shows_the_token_only_to_a_terminal(stack):
    result, steps = up(stack)
    assert result.returncode == 0, result.stderr
    assert steps == ["build", "replica-0", "replica-1", "--remove-orphans"]
    assert "Play at https://play.example.com/ " in result.stdout
    assert stack.token not in result.stdout + result.stderr
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", 0) as screen, os.fdopen(terminal, "wb") as terminal:
        up(stack, stdout=terminal)
        shown = b""
        while b"Play at" not in shown or not shown.endswith(b"\n"):
            shown += screen.read(4096)
    assert f"https://play.example.com/#token={stack.token}" in shown.decode()


def test_up_stops_at_a_replica_that_fails_and_shows_its_log(stack):
    result, steps = up(stack, broken="replica-0")
    assert result.returncode == 1 and steps == ["build", "replica-0"]
    assert "its last words" in result.stderr and "Play at" not in result.stdout


@pytest.mark.parametrize(("domain", "is_short"), [("192.0.2.7", True), ("play.example.com", False)])
def test_a_public_certificate_is_short_lived_for_an_address(stack, domain, is_short):
    stack.set_gpus(1)
    stack.configure(domain, "CERTIFICATE=public")
    name = stack.services()["caddy"]["environment"]["CERTIFICATE"]
    caddyfile = (ROOT / "deploy/caddy/Caddyfile").read_text()
    snippet = caddyfile.partition(f"\n({name}) {{")[2].partition("\n}")[0]
    assert "issuer acme" in snippet and ("profile shortlived" in snippet) == is_short
