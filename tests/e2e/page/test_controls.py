"""Keys, touch, the mouse and the gamepad."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import (
    DESKTOP,
    PHONE,
    in_state,
    pause,
    picture,
    shoot,
    survived,
    until_told,
)
from tests.processes import wait_until
from worldserve.recording.flappy import sight

pytestmark = pytest.mark.slow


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
          if (document.querySelector("#numbers dd").textContent < 9) return;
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
    expect(page.locator("#detail")).to_contain_text("Score 0.")
    expect(page.locator("#survived")).to_have_text("0")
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


def test_a_world_shows_only_the_controls_that_it_takes(visit, mini):
    page = visit(mini.url, script="")
    in_state(page, "ready")
    shown = [page.is_visible(name) for name in ("#prompt", "#view", "#picture")]
    assert shown == [False, False, True]


def test_space_is_the_games_after_play_was_pressed_with_the_keyboard(visit, server):
    page = visit(f"{server.url}?codec=png")
    in_state(page, "ready")
    while page.evaluate("document.activeElement.id") != "pause":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Space")
    until_told(page, keys=["jump"])
    in_state(page, "playing")


def test_a_click_plays_in_a_browser_with_no_pointer_lock(visit, server):
    script = (
        "delete Element.prototype.requestPointerLock; delete Document.prototype.exitPointerLock"
    )
    page = visit(server.url, script=script)
    in_state(page, "ready")
    page.click("#stage")
    in_state(page, "playing")
    pause(page)


def test_keys_have_readable_labels(visit, server):
    help_ = visit(f"{server.url}healthz").evaluate(
        """async () => (await import("./words.js")).keyboardHelp(
          { axes: [], keys: [{ name: "look_up", bindings: ["ArrowUp", "KeyI", "ShiftLeft"] }] })"""
    )
    assert help_ == ["↑ or I or Shift Left: Look up", "Esc: Pause"]
