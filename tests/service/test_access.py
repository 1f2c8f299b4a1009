import json
import ssl
import subprocess

import pytest
from websockets.exceptions import InvalidStatus

from tests.processes import TINY, WORLDSERVE, Process, fetch, figures, run, serve_stand_in
from tests.wire import RawGrpc, RawSocket
from worldserve.errors import AccessError, WorldserveError
from worldserve.service.access import Access
from worldserve_client import AccessDeniedError, Client, ConnectionLostError

ONE, TWO = "first-secret-0123456789", "second/secret+0123456789=="


@pytest.mark.parametrize("command", [["serve", *TINY], ["gateway"]])
@pytest.mark.slow
def test_a_public_address_needs_a_token_or_a_flag(command):
    result = run(*command, "--host", "0.0.0.0")
    assert result.returncode == 1
    assert "--open-access" in result.stderr


@pytest.mark.parametrize("text", [f"{ONE}\n", f"\ufeff# ours\r\n\r\n  {ONE}  \r\n{TWO}"])
def test_token_files_as_people_save_them(tmp_path, text):
    (tmp_path / "tokens").write_bytes(text.encode())
    access = Access.configure("0.0.0.0", None, tmp_path / "tokens", open_access=False)
    assert access.identify(f"Bearer {ONE}")
    for wrong in ("", "Bearer ", "Bearer # ours", f"Basic {ONE}", f"Bearer {ONE}x"):
        with pytest.raises(AccessError):
            access.identify(wrong)


@pytest.mark.parametrize(
    ("text", "cause"), [("# none\n", "holds no token"), ("short", "16 to 256")]
)
def test_a_useless_token_file_never_opens_the_server(tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(WorldserveError, match=cause):
        Access.configure("127.0.0.1", None, tmp_path / "tokens", open_access=False)


@pytest.mark.slow
def test_tokens_guard_both_transports_and_reach_no_log(tmp_path):
    (tmp_path / "tokens").write_text(TWO)
    flags = "--token-file", tmp_path / "tokens", "--sessions-per-token", 2
    with serve_stand_in(*flags, env={"WORLDSERVE_TOKEN": ONE}) as server:
        for transport in (RawGrpc, RawSocket):
            for token, cause in ((None, "needs a token"), (ONE + "x", "wrong")):
                with transport(server, token) as stream:
                    assert cause in stream.open().failed.message
        with Client(server.address) as client, pytest.raises(AccessDeniedError):
            client.describe()
        with (
            RawSocket(server, ONE) as first,
            RawGrpc(server, ONE) as second,
            RawGrpc(server, TWO) as thief,
        ):
            token = first.open(resumable=True).opened.world_token
            second.open()
            assert "its limit" in second.ask(fork={}).rejected.message
            assert thief.open(world_token=token).failed.code == "NOT_FOUND"
        assert fetch(f"{server.url}metrics")[0] == 401
        assert fetch(f"{server.url}readyz")[0] == 200
        assert server.metric("worldserve_refusals_total", TWO, reason="no_access") == 3
        seen = server.log + fetch(f"{server.url}metrics", ONE)[1]
        assert not any(secret in seen for secret in (ONE, TWO, token))
        entries = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
        assert len({entry["session"] for entry in entries if "session" in entry}) == 2


@pytest.mark.slow
def test_tls_on_both_ports(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext",
         "subjectAltName=IP:127.0.0.1,DNS:localhost", "-out", certificate, "-keyout", key],
        check=True, capture_output=True,
    )  # fmt: skip
    assert "cannot use" in run("serve", "--tls-cert", key, "--tls-key", key).stderr
    with serve_stand_in("--tls-cert", certificate, "--tls-key", key) as server:
        with Client(server.address, tls=certificate) as client:
            assert client.open().step().index == 1
        with Client(server.address) as client, pytest.raises(ConnectionLostError):
            client.open()
        assert (
            fetch(f"{server.url}readyz", context=ssl.create_default_context(cafile=certificate))[0]
            == 200
        )
        flags = (
            "--tls-ca",
            certificate,
            "--seconds",
            0.5,
            "--ramp",
            0,
            "--min-on-time",
            0,
            "--report",
            tmp_path,
        )
        assert figures("load", server.url, *flags)["frames"] > 0
        named = "--server-tls", "--server", server.address.replace("127.0.0.1", "localhost")
        trust = {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(certificate)}
        with Process([*WORLDSERVE, "gateway", "--port", 0, *named], trust) as gateway:
            assert fetch(f"{gateway.url}readyz")[0] == 200


@pytest.mark.parametrize(
    "origin", ["https://elsewhere.example", "null", "http://127.0.0.1:1", "http://["]
)
@pytest.mark.slow
def test_other_sites_pages_are_turned_away(server, origin):
    with pytest.raises(InvalidStatus, match="403"):
        RawSocket(server, origin=origin)
