"""The page in real Chromium, against real servers. Set SCREENSHOTS to a folder to see it."""

import io
import os
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests import stand_in
from tests.client import worlds
from tests.e2e import fleet
from tests.processes import Process, free_port, is_listening, serve, serve_stand_in, wait_until
from tests.programs import need
from tests.service.test_start_images import turned_by_exif
from tests.service.test_video_worlds import write_clip
from tests.wire import Cable, port_of
from worldserve.recording.flappy import sight
from worldserve_client import Client

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {
    "viewport": {"width": 390, "height": 760},
    "has_touch": True,
    "is_mobile": True,
    "device_scale_factor": 2,
}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# Keeps what the stand-in wrote into each frame that the page was sent.
LISTEN = """
window.told = [];
const decode = createImageBitmap;
window.createImageBitmap = async (blob) => {
  const bitmap = await decode(blob), context = new OffscreenCanvas(128, 1).getContext("2d");
  context.drawImage(bitmap, 0, 0);
  const bytes = context.getImageData(0, 0, 128, 1).data.filter((_, at) => at % 4 < 3);
  try { told.push(JSON.parse(String.fromCharCode(...bytes).split("\\0")[0])); } catch {}
  return bitmap;
};
"""
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    program = need("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def visit(browser, server):  # after the server, so that pages close before it counts sessions
    contexts, errors = [], []

    def visit(url, size=DESKTOP, script=LISTEN):
        contexts.append(browser.new_context(**size))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "request",
            lambda sent: (
                sent.url.startswith(("http://127.0.0.1", "blob:")) or errors.append(sent.url)
            ),
        )
        page.add_init_script(script)
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not errors


def shoot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def in_state(page, state):
    expect(page.locator("body")).to_have_attribute("data-state", state)


def survived(page):
    return int(page.locator("#survived").text_content())


def until_told(page, **fields):
    def found():
        return next(
            (each for each in page.evaluate("told.splice(0)") if fields.items() <= each.items()),
            None,
        )

    return wait_until(found)


def picture(page):
    pixels = page.evaluate(
        """() => { const small = new OffscreenCanvas(128, 128).getContext("2d");
        small.imageSmoothingEnabled = false;
        small.drawImage(document.querySelector("canvas"), 0, 0, 128, 128);
        return [...small.getImageData(0, 0, 128, 128).data]; }"""
    )
    return np.array(pixels, np.uint8).reshape(128, 128, 4)[..., :3]


@pytest.mark.parametrize("size", ["desktop", "phone"])
def test_a_person_plays_flappy_bird(visit, mini, size):
    page = visit(f"{mini.url}?codec=png&seed=1", PHONE if size == "phone" else DESKTOP, script="")
    tap = (
        (lambda: page.touchscreen.tap(190, 500))
        if size == "phone"
        else (lambda: page.keyboard.press("Space"))
    )
    expect(page.locator("#detail")).to_have_text(
        f"{'Tap' if size == 'phone' else 'Press Space'} to start"
    )
    start_row = wait_until(lambda: sight.bird_row(picture(page)))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    shoot(page, f"{size}-ready")
    # Paused from inside the page, so that a slow machine sees the same moment of the game.
    page.evaluate(
        """() => new MutationObserver((_, watcher) => {
          if (document.getElementById("survived").textContent < 9) return;
          watcher.disconnect();
          document.getElementById("pause").click();
        }).observe(document.getElementById("survived"), { childList: true })"""
    )
    tap()
    in_state(page, "paused")
    assert sight.bird_row(picture(page)) < start_row - 3
    assert sight.pipes(picture(page))
    tap()
    shoot(page, f"{size}-playing")
    in_state(page, "over")
    expect(page.locator("#detail")).to_contain_text(f"{survived(page)} frames survived")
    expect(page.locator("[data-figure=total]")).to_have_text(re.compile(r"\d+ ms"))
    shoot(page, f"{size}-over")
    last = survived(page)
    wait_until(lambda: tap() or 0 < survived(page) < last)


def test_controls_come_from_the_description(visit, server):
    page = visit(f"{server.url}?codec=png&seed=18446744073709551615")
    expect(page.locator("#title")).to_have_text("<b>Stand-in</b>")  # as text
    page.keyboard.down("a")
    until_told(page, keys=["left"])
    page.keyboard.press("Space")
    until_told(page, keys=["jump", "left"])
    page.evaluate("dispatchEvent(new Event('blur')); told = []")  # its keyup will go elsewhere
    until_told(page, keys=[])
    page.fill("#words", "a ")
    page.keyboard.type("lava lake\n")
    until_told(page, prompt="a lava lake", keys=[])
    page.get_by_role("button", name="jump").click()
    until_told(page, keys=["jump"])
    shoot(page, "every-control")
    page.evaluate("navigator.getGamepads = () => [null, {buttons: [], axes: [-1, 0]}]")
    until_told(page, keys=["left"])
    page.click("#stage")
    wait_until(lambda: page.evaluate("document.pointerLockElement !== null"))
    page.evaluate("stage.dispatchEvent(new PointerEvent('pointermove', {movementX: 250}))")
    until_told(page, mouse=[250, 0])


def test_a_hidden_tab_pauses(visit, server):
    page = visit(f"{server.url}?codec=png")
    in_state(page, "ready")
    page.keyboard.down("a")
    until_told(page, keys=["left"])
    page.evaluate(
        """Object.defineProperty(document, "hidden", { value: true });
        document.dispatchEvent(new Event("visibilitychange", { bubbles: true })); told = []"""
    )
    in_state(page, "paused")
    page.click("#pause")
    until_told(page, keys=[])


def test_save_load_picture_and_clip(visit, server, tmp_path):
    page = visit(f"{server.url}?codec=png")
    page.click("#record")
    page.click("#pause")
    seed = until_told(page, index=20)["seed"]
    page.click("#pause")
    with page.expect_download() as clip:
        page.click("#record")
    assert len(list(av.open(io.BytesIO(clip.value.path().read_bytes())).decode())) > 3
    with page.expect_download() as saved:
        page.click("#save")
    (tmp_path / "turned.jpg").write_bytes(turned_by_exif())
    (tmp_path / "junk.world").write_bytes(b"junk")
    page.set_input_files("#file", tmp_path / "turned.jpg")
    wait_until(lambda: picture(page)[10, 64, 0] > 240 and picture(page)[118, 64, 2] > 240)
    page.set_input_files("#file", tmp_path / "junk.world")
    expect(page.locator("#notice")).to_contain_text("not a save")
    page.evaluate("told = []")
    page.set_input_files("#file", saved.value.path())
    assert until_told(page, seed=seed)["index"] >= 20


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
        page.fill("#token", token)
        page.keyboard.press("Enter")
        expect(page.locator("#title")).to_contain_text("Stand-in")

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


def test_a_video_world_with_its_prompts_views_clips_and_paced_steps(visit, tmp_path):
    settings = {"frames_per_step": 12, "fps": 16, "size": (384, 256), "start_images": 9}
    with serve_stand_in(**settings, decode_seconds=0.05, photo_like=True) as server:
        page = visit(f"{server.url}?codec=png")
        page.fill("#words", "a desert")
        page.keyboard.press("Enter")
        until_told(page, index=0, prompt="a desert")
        page.select_option("#view", "far")
        until_told(page, index=0, prompt="a desert", view="far")
        page.set_input_files("#file", write_clip(tmp_path / "clip.webm", 60, 32, codec="vp9"))
        wait_until(lambda: abs(picture(page).mean() - 118) < 4)  # its last frame
        shoot(page, "video-ready")
        page.evaluate(
            """() => { window.shown = new Set();
            new MutationObserver(() => shown.add(survived.textContent % 12))
              .observe(document.getElementById("survived"), { childList: true }) }"""
        )
        page.click("#stage")
        until_told(page, index=1, prompt="a desert", view="far", images=9)
        wait_until(lambda: page.evaluate("shown.size") == 12)  # and not only each step's last
        until_told(page, index=70)  # past its first credit
        page.evaluate("document.exitPointerLock()")
        in_state(page, "paused")
        page.click("#pause")
        page.fill("#words", f"after {tmp_path / 'go'}")
        page.keyboard.press("Enter")
        page.keyboard.down("a")
        until_told(page, keys=["left"], prompt="a desert")
        expect(page.locator("#send")).to_have_text("Sending…")
        shoot(page, "video-playing")
        (tmp_path / "go").touch()
        expect(page.locator("#send")).to_have_text("Send")
        (tmp_path / "junk.mp4").write_bytes(b"junk")
        page.set_input_files("#file", tmp_path / "junk.mp4")
        expect(page.locator("#notice")).to_contain_text("cannot play that video")
        page.close()

        page = visit(f"{server.url}?codec=png", PHONE)
        in_state(page, "ready")
        touch = page.context.new_cdp_session(page)
        for kind, x in (("touchStart", 100), ("touchMove", 160)):
            touch.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": 80}]}
            )
        until_told(page, mouse=[60, 0])
        shoot(page, "video-phone")


def test_a_world_shows_only_the_controls_that_it_takes(visit, mini):
    page = visit(mini.url, script="")
    in_state(page, "ready")
    shown = [page.is_visible(name) for name in ("#prompt", "#view", "#picture")]
    assert shown == [False, False, True]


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
        wait_until(lambda: survived(page) > 70)
        page.evaluate("told = []")
        replicas[1].process.kill()
        wait_until(lambda: replicas[0].playing())
        expect(page.locator("body")).to_have_attribute("data-state", re.compile("playing|paused"))
        page.keyboard.press("Space")  # on a slow machine, it has paused for the player
        fleet.play_on(replicas[0], 40)
        seen = page.evaluate("told")
        assert {(each["seed"], each["prompt"]) for each in seen} == {(seed, "snow")}
        indices = [70] + [each["index"] for each in seen]
        assert min(after - before for before, after in pairwise(indices)) >= -30
        assert page.locator("#notice").text_content() == ""


def numbers(page):
    names, values = (page.locator(f"#numbers {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


@pytest.mark.parametrize("name", ["Walk", "Film"])
def test_rewards_and_named_numbers_take_the_place_of_frames_survived(visit, name):
    with serve(f"{worlds.__file__}:{name}", "--no-compile", "--device", "cpu") as server:
        for size_name, size in (("desktop", DESKTOP), ("phone", PHONE)):
            page = visit(server.url, size, script="")
            in_state(page, "ready")
            page.keyboard.press("Space")
            expect(page.locator("#best-name")).to_have_text("best reward")
            shoot(page, f"{name}-{size_name}-playing")
            page.keyboard.down("ArrowUp")
            in_state(page, "over")
            shoot(page, f"{name}-{size_name}-over")
            shown = numbers(page)
            total = shown["total reward"]
            assert float(shown["<b>half</b>"]) == float(shown["x"]) / 2 > 0
            if name == "Film":  # 12 steps of 3 frames, at -1 each
                assert (total, page.text_content("#best")) == ("-36", "-36")
            assert page.text_content("#survived") == total
            expect(page.locator("#detail")).to_contain_text(f"Total reward {total}.")
            assert page.locator("#keys button").count() == (18 if name == "Walk" else 0)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert page.evaluate("keys.getBoundingClientRect().bottom <= innerHeight")
            page.close()


def test_frames_that_are_drawn_again_or_after_the_end_add_no_reward(visit, server):
    totals = visit(f"{server.url}healthz").evaluate(
        """async () => {
          const { Score } = await import("./score.js");
          const names = ["score", "best", "bestName", "numbers"];
          const score = new Score(Object.fromEntries(names.map((n) => [n, new Image()])));
          const play = (indices, reward, ended) => {
            for (const index of indices) score.add({ index, reward, ended });
            score.show({ index: indices.at(-1), info: {} });
            return score.summary;
          };
          score.newGame({ index: 0 });
          const before = play([1, 2, 3, 4], 1);
          score.resume({ index: 2 });
          return [before, play([3, 4, 5], 10), play([6, 7, 8], 100, true)];
        }"""
    )
    assert totals == ["Total reward 4", "Total reward 32", "Total reward 132"]
