"""The page shows, and keeps, the prompt and view that the world really has."""

import json

import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import (
    PHONE,
    choose,
    download,
    in_state,
    pause,
    photo,
    picture,
    play,
    send_prompt,
    shoot,
    until_colour,
    until_told,
)
from tests.processes import free_port, serve_stand_in, wait_until
from tests.service.test_video_worlds import write_clip
from tests.wire import Cable, port_of

pytestmark = pytest.mark.slow


def test_a_video_world_with_its_prompts_views_clips_and_paced_steps(visit, tmp_path):
    settings = {"frames_per_step": 12, "fps": 16, "size": (384, 256), "start_images": 9}
    with serve_stand_in(**settings, decode_seconds=0.05, photo_like=True) as server:
        page = visit(f"{server.url}?codec=png")
        page.fill("#words", "a desert")
        page.keyboard.press("Enter")
        until_told(page, index=0, prompt="a desert")
        page.select_option("#view", "far")
        until_told(page, index=0, prompt="a desert", view="far")
        page.evaluate(
            """() => { window.shares = [];
            new MutationObserver(() => shares.push(progress.checkVisibility() && progress.value))
              .observe(progress, { attributes: true }) }"""
        )
        page.set_input_files("#file", write_clip(tmp_path / "clip.webm", 60, 32, codec="vp9"))
        wait_until(lambda: abs(picture(page).mean() - 118) < 4)  # its last frame
        assert max(page.evaluate("shares")) == pytest.approx(8 / 9)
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
        page.tap("#stage")
        in_state(page, "playing")
        touch = page.context.new_cdp_session(page)
        for kind, x in (("touchStart", 100), ("touchMove", 160)):
            touch.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": 80}]}
            )
        until_told(page, mouse=[60, 0])
        shoot(page, "video-phone")


def in_force(page, prompt):
    expect(page.locator("#in-force")).to_contain_text(f"Prompt in force: {prompt}")


@pytest.mark.parametrize("how", ["load", "fork"])
def test_a_loaded_or_forked_world_has_its_view_and_prompt_and_restart_keeps_them(
    visit, server, how
):
    page = visit(f"{server.url}?codec=png")
    page.select_option("#view", "far")
    play(page)
    send_prompt(page, "<i>snow</i>")
    in_force(page, "<i>snow</i>")
    pause(page)
    if how == "load":
        saved = download(page).read_bytes()
        page = visit(f"{server.url}?codec=png")
        send_prompt(page, "stale")
        in_force(page, "stale")
        choose(page, "<b>.world", saved)
    else:
        with page.expect_popup() as popup:
            page.click("#fork")
        page = popup.value
    says = {"load": "Loaded from “<b>.world”", "fork": "This is a copy"}
    expect(page.locator("#hint")).to_contain_text(says[how])
    in_force(page, "<i>snow</i>")
    assert (page.input_value("#view"), page.input_value("#words")) == ("far", "<i>snow</i>")
    shoot(page, how)
    page.click("#restart")
    until_told(page, index=0, view="far", prompt="<i>snow</i>")


def test_a_prompt_sent_while_paused_goes_into_the_next_world(visit, server):
    page = visit(f"{server.url}?codec=png")
    for prompt, begin in {
        "rain": lambda: page.select_option("#view", "far"),
        "snow": lambda: page.click("#restart"),
    }.items():
        play(page)
        pause(page)
        send_prompt(page, prompt)
        expect(page.locator("#in-force")).to_contain_text("applies when you play")
        begin()
        until_told(page, index=0, view="far", prompt=prompt)
        in_force(page, prompt)


def test_a_waiting_prompt_outlives_a_refused_file_and_a_refused_one_is_not_in_force(visit, server):
    page = visit(f"{server.url}?codec=png")
    play(page)
    pause(page)
    send_prompt(page, "rain")
    choose(page, "junk.world", b"junk")
    expect(page.locator("#notice")).to_contain_text("junk.world")
    page.click("#pause")
    in_force(page, "rain")
    send_prompt(page, "forbidden")
    expect(page.locator("#notice")).to_contain_text("refuses that prompt")
    in_force(page, "rain")
    page.click("#restart")
    until_told(page, index=0, prompt="rain")


def test_play_sends_a_prompt_that_was_only_typed(visit, server):
    page = visit(f"{server.url}?codec=png")
    page.fill("#words", "rain")
    page.click("#pause")
    until_told(page, index=1, prompt="rain")
    pause(page)
    page.fill("#words", "snow")
    page.click("#pause")
    assert until_told(page, prompt="snow")["index"] > 1
    in_force(page, "snow")


def test_a_prompt_sent_while_reconnecting_applies(visit, server):
    with Cable(port_of(server.url)) as cable:
        page = visit(f"http://{cable.address}/?codec=png")
        seed = play(page)["seed"]
        pause(page)
        cable.target = free_port()
        cable.cut()
        in_state(page, "waiting")
        send_prompt(page, "snow")
        expect(page.locator("#in-force")).to_contain_text("applies when you play")
        cable.target = port_of(server.url)
        in_state(page, "paused")
        page.click("#pause")
        until_told(page, seed=seed, prompt="snow")
        in_force(page, "snow")


def test_a_save_of_a_picture_keeps_it_through_a_prompt_and_a_restart(visit, server):
    page = visit(f"{server.url}?codec=png")
    in_state(page, "ready")
    choose(page, "blue.png", photo(), "image/png")
    until_colour(page)
    saved = download(page).read_bytes()
    page = visit(f"{server.url}?codec=png")
    in_state(page, "ready")
    choose(page, "blue.world", saved)
    expect(page.locator("#hint")).to_contain_text("blue.world")
    send_prompt(page, "snow")
    page.click("#pause")
    until_told(page, prompt="snow", images=1, seed=json.loads(saved)["seed"])
    page.click("#restart")
    in_state(page, "ready")
    page.evaluate("told = []")
    page.click("#pause")
    until_told(page, index=1, prompt="snow", images=1)
