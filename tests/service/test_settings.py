"""What a server says of itself, and settings that would silently do nothing."""

import subprocess
from importlib.metadata import version

import pytest

from tests.processes import WORLDSERVE, environment, run, serve_stand_in
from worldserve.cli import app
from worldserve.cli.variables import check_variables
from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.gateway.origins import read_origin
from worldserve.runtime.device import Runtime
from worldserve_client import Client


def test_the_version_is_printed():
    assert run("--version").stdout == f"worldserve {version('worldserve')}\n"


@pytest.mark.slow
def test_a_server_names_its_version_and_weights(mini):
    names = {
        "version": version("worldserve"),
        "fingerprint": load_checkpoint("flappy-mini").fingerprint,
    }
    with Client(mini.address) as client:
        assert {name: getattr(client.describe(), name) for name in names} == names
    assert mini.metric("worldserve_info", model="flappy-mini", **names) == 1


@pytest.mark.parametrize(
    ("wrong", "meant"),
    [("MAX_SESSION", "MAX_SESSIONS"), ("TOKENS", "TOKEN"), ("NO_COMPILE", "COMPILE")],
)
def test_a_misspelt_variable_is_refused(wrong, meant):
    with pytest.raises(WorldserveError, match=rf"did you mean WORLDSERVE_{meant}\?"):
        check_variables(app, {f"WORLDSERVE_{wrong}": "2"})


def test_a_gateway_checks_its_variables_too():
    result = run("gateway", "--port", 0, env={"WORLDSERVE_SERVERS": "a:1"}, timeout=60)
    assert (result.returncode, "did you mean WORLDSERVE_SERVER?" in result.stderr) == (1, True)


@pytest.mark.slow
def test_a_server_starts_among_variables_that_are_not_its_own():
    url = "tcp://10.0.0.1:8000"
    names = {
        **dict.fromkeys(("PORT", "GRPC_PORT", "GATEWAYS_PORT", "PORT_8000_TCP"), url),
        **dict.fromkeys(
            ("SERVICE_HOST", "GATEWAYS_SERVICE_HOST", "PORT_8000_TCP_ADDR"), "10.0.0.1"
        ),
        **dict.fromkeys(("SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_8000_TCP_PORT"), "8000"),
        **dict.fromkeys(("GOLDENS", "SERVER", "ADDRESS"), "elsewhere"),
    }
    with serve_stand_in(
        env={f"WORLDSERVE_{name}": value for name, value in names.items()}
    ) as server:
        (line,) = [line for line in server.log.splitlines() if "WORLDSERVE_" in line]
    assert "WORLDSERVE_ADDRESS is no setting" in line


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("https://Example.com:443/", "https://example.com"),
        ("http://localhost:3000", "http://localhost:3000"),
        ("http://[::1]:80", "http://[::1]"),
        ("https://bücher.example", "https://xn--bcher-kva.example"),
        ("capacitor://localhost", "capacitor://localhost"),
        ("null", "null"),
    ],
)
def test_an_origin_is_spelt_as_browsers_send_it(written, sent):
    assert read_origin(written) == sent


@pytest.mark.parametrize(
    "written",
    ["example.com", "localhost:3000", "*", "https://*.a.com", "https://a.com/play", "wss://a.com"],
)
def test_an_origin_that_cannot_match_is_refused(written):
    with pytest.raises(WorldserveError, match="matches no page"):
        read_origin(written)


@pytest.mark.parametrize("compile", [True, False])
def test_an_unusable_compile_cache_is_named(tmp_path, monkeypatch, compile):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(
        WorldserveError, match=r"compile cache.*file/cache.*TORCHINDUCTOR_CACHE_DIR"
    ):
        Runtime.choose("cpu", compile=compile)


@pytest.mark.slow
def test_an_unusable_cache_in_its_usual_place_is_named(tmp_path):
    (tmp_path / "torchinductor_ada").touch()
    env = {"TMPDIR": str(tmp_path), "LOGNAME": "ada", "TORCHINDUCTOR_CACHE_DIR": None}
    env = {name: value for name, value in environment(env).items() if value}
    command = [*WORLDSERVE, "serve", "--no-compile", "--port", "0", "--grpc-port", "0"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert "cannot use torch's compile cache" in result.stderr.splitlines()[-1]
