"""`load` and `play` take the link that up.sh prints, and keep its token to themselves."""

import pytest

from tests.processes import free_port, run, serve_stand_in
from worldserve.addresses import split_token
from worldserve.errors import WorldserveError

TOKEN = "a+token/for=these-tests"
FLAGS = {
    "load": ["--sessions", 1, "--seconds", 0.5, "--ramp", 0, "--min-on-time", 0],
    "play": ["--keys", ".", "--frames", 3],
}


@pytest.fixture(scope="module")
def locked():
    with serve_stand_in(env={"WORLDSERVE_TOKEN": TOKEN}) as server:
        yield server


@pytest.mark.parametrize(
    ("link", "address", "token"),
    [
        ("https://host/#token=a+b%26c", "https://host/", "a+b&c"),
        (" http://host:8000/?codec=png#world=1&token=abc\n", "http://host:8000/", "abc"),
        ("host:50051#token=abc", "host:50051", "abc"),
        ("https://host/#token=", "https://host/", "from-outside"),
        ("[::1]:50051", "[::1]:50051", "from-outside"),
    ],
)
def test_a_links_token_comes_before_the_environments(link, address, token, monkeypatch):
    monkeypatch.setenv("WORLDSERVE_TOKEN", "from-outside\n")
    assert split_token(link) == (address, token)


def test_a_token_that_cannot_be_a_header_is_refused_unseen():
    with pytest.raises(WorldserveError) as refusal:
        split_token("http://host/#token=secret%0Asecret")
    assert "secret" not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize("command", FLAGS)
def test_the_link_plays_and_no_outcome_prints_its_token(locked, command, tmp_path):
    outcomes = {
        f"{locked.url}#token={TOKEN}": None,
        f"{locked.url}#token={TOKEN}-wrong": "token",
        f"http://127.0.0.1:{free_port()}/#token={TOKEN}": "cannot play at",
        f"http://127.0.0.1:port/#token={TOKEN}": "cannot play at",
    }
    for link, cause in outcomes.items():
        result = run(command, link, *FLAGS[command], cwd=tmp_path)
        assert result.returncode == bool(cause), result.stderr
        assert (cause or "") in result.stderr and "Traceback" not in result.stderr
        assert TOKEN not in result.stdout + result.stderr
    written = [path.read_bytes() for path in tmp_path.rglob("*.*")]
    assert written and not any(TOKEN.encode() in content for content in written)
