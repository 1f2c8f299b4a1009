"""A token file that changes under a running server."""

import json

import pytest

from tests.processes import WORLDSERVE, Process, fetch, serve_stand_in, wait_until
from tests.wire import RawGrpc, RawSocket
from worldserve.errors import WorldserveError
from worldserve.service.tokens import Tokens, digest

ONE, TWO, NEW = (f"{name}-secret-0123456789" for name in ("first", "second", "newest"))
BOTH = f"{ONE} alice\n{TWO} bob\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "tokens").write_text(BOTH)
    return tmp_path / "tokens"


@pytest.mark.parametrize(
    "broken", [None, b"", b"# ours\n", b"\xff\xfe", BOTH[:-8].encode(), f"{ONE}\nshort\n".encode()]
)
def test_a_broken_file_changes_nothing_until_it_is_mended(file, broken, caplog):
    tokens = Tokens(None, file)
    file.unlink() if broken is None else file.write_bytes(broken)
    assert not any(tokens.reload() for _ in range(4))
    assert tokens.labels == {digest(ONE): "alice", digest(TWO): "bob"}
    assert len(caplog.records) == 1
    assert "secret" not in caplog.text
    file.write_text(NEW)
    assert [tokens.reload() for _ in range(3)] == [False, True, False]
    assert list(tokens.labels) == [digest(NEW)]


def test_a_file_that_is_still_growing_is_not_taken(file):
    tokens = Tokens(None, file)
    for text in (f"{ONE} alice\n", f"{ONE} alice\n{NEW}\n", f"{ONE} alice\n{NEW}\n{TWO}\n"):
        file.write_text(text)
        tokens.reload()
        assert digest(TWO) in tokens.labels


@pytest.mark.parametrize("text", [f"{ONE} {'a' * 48}", f"{ONE} {TWO}", f"{ONE} two words"])
def test_a_label_cannot_be_a_token(file, text):
    file.write_text(text)
    with pytest.raises(WorldserveError, match="label"):
        Tokens(None, file)


@pytest.mark.slow
def test_a_removed_token_loses_its_sessions_on_servers_and_gateways(file, tmp_path):
    (of_gateway := tmp_path / "gateway").write_text(BOTH)
    with (
        serve_stand_in("--token-file", file, "--max-sessions", 3) as server,
        Process(
            [
                *WORLDSERVE,
                "gateway",
                "--port",
                0,
                "--server",
                server.address,
                "--token-file",
                of_gateway,
            ]
        ) as gateway,
        RawGrpc(server, ONE) as direct,
        RawSocket(server, ONE) as relayed,
        RawSocket(gateway, TWO) as kept,
        RawGrpc(server, ONE) as waiting,
    ):
        assert all(each.open(resumable=True).HasField("opened") for each in (direct, relayed, kept))
        assert waiting.open(wait=True).waiting.place == 1
        file.write_text("")
        wait_until(lambda: "stay as they were" in server.log)
        assert direct.ask(input={}).frame.index == 1
        file.write_text(f"{TWO} bob\n{NEW} carol\n")
        assert {each.ending().code for each in (direct, relayed, waiting)} == {"UNAUTHENTICATED"}
        wait_until(lambda: fetch(f"{server.url}metrics", NEW)[0] == 200)
        assert fetch(f"{server.url}metrics", ONE)[0] == 401
        assert kept.ask(input={}).frame.index == 1
        of_gateway.write_text(NEW)
        assert kept.ending().code == "UNAUTHENTICATED"
        assert server.metric("worldserve_usage_frames_total", NEW, label="alice") == 1
        assert server.metric("worldserve_usage_sessions_total", NEW, label="bob") == 1
        entries = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
        assert {entry["label"] for entry in entries if "session" in entry} == {"alice", "bob"}
        assert "secret" not in server.log + gateway.log + fetch(f"{server.url}metrics", NEW)[1]
