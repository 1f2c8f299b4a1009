"""Tokens, proxies, full servers and lost connections."""

import os
import re
import subprocess
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests import stand_in
from tests.e2e import fleet
from tests.e2e.page.chromium import (
    PHONE,
    in_state,
    shoot,
    survived,
    until_told,
)
from tests.processes import Process, free_port, is_listening, serve_stand_in, wait_until
from tests.programs import need
from tests.wire import Cable, port_of
from worldserve_client import Client

pytestmark = pytest.mark.slow


def test_a_dropped_connection_resumes_the_same_world(visit, server):
    with Cable(port_of(server.url)) as cable:
        page = visit(f"http://{cable.address}/?codec=png")
        page.click("#pause")
        seed = until_told(page, index=5)["seed"]
        cable.target = free_port()
        cable.cut()
        expect(page.locator("#headline")).to_have_text("Connection lost")
        shoot(page, "lost")
        stopped_at = survived(page)
        cable.target = port_of(server.url)
        expect(page.locator("body")).to_have_attribute("data-state", re.compile("playing|paused"))
        page.keyboard.press("Space")
        until_told(page, seed=seed, index=stopped_at + 30)


def test_a_full_server_lets_the_page_in_later(visit, server):
    with Client(server.address) as client:
        others = [client.open() for _ in range(4)]
        page = visit(server.url, PHONE)
        expect(page.locator("#headline")).to_have_text("The server is full")
        shoot(page, "full")
        others[0].close()
        in_state(page, "ready")
        page.goto("about:blank")
        wait_until(lambda: server.metric("worldserve_sessions") == 3)  # closed, and not parked


def test_tokens_and_a_pause_that_outlasts_the_session(visit):
    token = "a+secret/0123456789=="
    with serve_stand_in(
        "--idle-seconds", 2, impatient=True, env={"WORLDSERVE_TOKEN": token}
    ) as server:
        page = visit(server.url)
        expect(page.locator("#headline")).to_have_text("This server needs a token")
        page.keyboard.type("wrong é\n")
        expect(page.locator("#headline")).to_have_text("That token is wrong")
        shoot(page, "token")
        page.keyboard.type(f"{token}\n")
        expect(page.locator("#title")).to_contain_text("Stand-in")

        page = visit(server.url)
        in_state(page, "locked")
        page.goto(f"{server.url}#token={token}")  # which does not load the page again
        expect(page.locator("#title")).to_contain_text("Stand-in")
        assert page.url == server.url

        page = visit(f"{server.url}?codec=png#token={token}")
        page.click("#pause")
        assert "token" not in page.url
        seed = until_told(page, index=5)["seed"]
        page.keyboard.press("Escape")
        expect(page.locator("#headline")).to_have_text("Still there?")
        wait_until(lambda: server.metric("worldserve_sessions", token) == 0)
        page.evaluate("told = []")
        page.keyboard.press("Space")
        assert until_told(page, seed=seed)["index"] >= 5


def test_another_site_reuses_the_connection_module(visit, server):
    site = server.url.rstrip("/")
    with serve_stand_in("--allow-origin", site) as other:
        title = visit(f"{site}/healthz").evaluate(
            """async (base) => {
              const { WorldConnection } = await import(`${base}connection.js`);
              return new Promise((resolve, reject) => new WorldConnection(base, {
                opened: ({ world }) => resolve(world.title), retrying: reject, failed: reject,
              }).connect());
            }""",
            other.url,
        )
    assert "Stand-in" in title


def test_a_server_that_is_still_loading(visit):
    port = free_port()
    server = Process(
        [*stand_in.PROGRAM, "serve", "--port", port, "--grpc-port", 0],
        {"STAND_IN": '{"loading_seconds": 600}'},
    )
    try:
        wait_until(lambda: is_listening(port))
        expect(visit(f"http://127.0.0.1:{port}/").locator("#headline")).to_have_text(
            "Loading the world…"
        )
    finally:
        server.__exit__()


def test_behind_a_real_proxy_with_a_path_prefix(visit, server, tmp_path):
    port = free_port()
    (tmp_path / "Caddyfile").write_text(
        f"{{\nadmin off\n}}\nhttp://127.0.0.1:{port} {{\nbind 127.0.0.1\n"
        f"handle_path /games/dream/* {{\nreverse_proxy {server.url.rstrip('/')}\n}}\n}}\n"
    )
    env = os.environ | {"XDG_DATA_HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    with subprocess.Popen([need("caddy"), "run"], cwd=tmp_path, env=env) as caddy:
        try:
            wait_until(lambda: is_listening(port))
            page = visit(f"http://127.0.0.1:{port}/games/dream/?codec=png")
            page.click("#pause")
            until_told(page, index=10)
        finally:
            caddy.kill()


def test_the_game_goes_on_past_a_full_replica_and_a_killed_one(visit):
    with (
        fleet.replicas(
            serve_stand_in, "--max-sessions", 1, save_bytes=100_000, save_steps=50
        ) as replicas,
        fleet.haproxy(replicas) as balancer,
        fleet.gateway(balancer) as gateway,
    ):
        with Client(replicas[0].address) as client, client.open():
            page = visit(f"{gateway.url}?codec=png")
            page.click("#pause")
            seed = until_told(page, index=5)["seed"]
        page.fill("#words", "snow")
        page.keyboard.press("Enter")
        page.keyboard.down("a")
        backed_up = max(70, until_told(page, prompt="snow")["index"] + 60)
        wait_until(lambda: survived(page) > backed_up)
        page.evaluate("told = []")
        replicas[1].process.kill()
        wait_until(lambda: replicas[0].playing())
        expect(page.locator("body")).to_have_attribute("data-state", re.compile("playing|paused"))
        page.keyboard.press("Space")  # on a slow machine, it has paused for the player
        fleet.play_on(replicas[0], 40)
        seen = page.evaluate("told")
        assert {(each["seed"], each["prompt"]) for each in seen} == {(seed, "snow")}
        indices = [backed_up] + [each["index"] for each in seen]
        assert min(after - before for before, after in pairwise(indices)) >= -30
        assert page.locator("#notice").text_content() == ""
