"""Small screens and fingers."""

import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import (
    PHONE,
    in_state,
    shoot,
    survived,
)
from tests.processes import wait_until

pytestmark = pytest.mark.slow


SIZES = [(390, 720), (844, 340), (320, 568)]


def phone(width, height):
    return PHONE | {"viewport": {"width": width, "height": height}}


def in_view(page, *names):
    for name in names:
        expect(page.locator(name)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(("width", "height"), SIZES)
@pytest.mark.parametrize("world", ["mini", "server"])
def test_the_picture_pause_and_notices_are_in_view(visit, request, world, width, height):
    page = visit(request.getfixturevalue(world).url, phone(width, height), script="")
    in_state(page, "ready")
    in_view(page, "#stage", "#overlay", *(["#keys", "#prompt"] if world == "server" else []))
    hint = {"mini": "Tap the picture to flap.", "server": "Drag over the picture to look around."}
    expect(page.locator("#hint")).to_have_text(hint[world])
    shoot(page, f"{world}-{width}-ready")
    page.tap("#record")
    page.tap("#record")
    in_view(page, "#notice")
    shoot(page, f"{world}-{width}-notice")
    if world == "server":  # whose game lasts
        page.tap("#pause")
        in_state(page, "playing")
        in_view(page, "#stage", "#pause")
        shoot(page, f"{world}-{width}-playing")
        page.tap("#pause")
        in_state(page, "paused")
        shoot(page, f"{world}-{width}-paused")
        stage, score, box = (
            page.locator(name).bounding_box() for name in ("#stage", "#survived", "#overlay")
        )
        assert score["y"] + score["height"] <= box["y"]
        assert box["y"] + box["height"] <= stage["y"] + stage["height"]


@pytest.mark.parametrize("world", ["mini", "server"])
def test_a_swipe_scrolls_and_only_a_tap_starts_the_game(visit, request, world):
    page = visit(request.getfixturevalue(world).url, PHONE, script="")
    in_state(page, "ready")
    touch = page.context.new_cdp_session(page)
    for kind, y in [("Start", 230), *(("Move", y) for y in range(210, 30, -20)), ("End", None)]:
        points = [{"x": 190, "y": y}] if y else []
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    wait_until(lambda: page.evaluate("scrollY") > 0)
    assert page.get_attribute("body", "data-state") == "ready"
    page.tap("#stage")
    wait_until(lambda: survived(page) > 0)
