"""A server with room for a single player."""

import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import PHONE, in_state, pause, play, shoot, survived, until_told
from tests.processes import serve_stand_in, wait_until
from worldserve_client import Client

pytestmark = pytest.mark.slow


def one_seat(slots, *flags, **options):
    """With several slots, the device is too slow for a second player."""
    if slots == 1:
        return serve_stand_in("--max-sessions", 1, *flags, **options)
    return serve_stand_in(*flags, each=0.02, max_batch=1, **options)


def says(page, text):
    expect(page.locator("#detail")).to_have_text(text)


def come_back(page, seed, index):
    """A world that was slow to come back takes another press to play."""
    page.evaluate("told = []")

    def is_playing():
        if page.locator("body").get_attribute("data-state") in ("paused", "ready"):
            page.keyboard.press("Space")
        return page.locator("body").get_attribute("data-state") == "playing"

    wait_until(is_playing)
    until_told(page, seed=seed, index=index + 3)


@pytest.mark.parametrize("slots", [1, 64])
def test_visitors_wait_in_order_and_who_comes_back_is_first(visit, slots):
    with one_seat(slots) as server:
        player = visit(f"{server.url}?codec=png")
        seed = play(player)["seed"]
        first = visit(server.url)
        says(first, "You are next in line.")
        leaving = visit(server.url)
        says(leaving, "You are number 2 in line.")
        last = visit(server.url, PHONE)
        says(last, "You are number 3 in line.")
        shoot(last, "line")
        leaving.close()
        says(last, "You are number 2 in line.")

        pause(player)
        in_state(first, "ready")
        expect(first.locator("#notice")).to_contain_text("It is your turn")
        shoot(first, "your-turn")
        first.click("#pause")
        wait_until(lambda: survived(first) > 3)
        says(last, "You are next in line.")
        index = survived(player)
        player.keyboard.press("Space")
        says(player, "You are next in line.")
        says(last, "You are number 2 in line.")
        shoot(player, "back-in-line")
        pause(first)
        in_state(player, "paused")  # it does not start while the player looks away
        assert index <= survived(player) <= index + 8
        come_back(player, seed, survived(player))


@pytest.mark.parametrize("slots", [1, 64])
def test_fork(visit, slots):
    with one_seat(slots) as server:
        page = visit(f"{server.url}?codec=png")
        seed = play(page)["seed"]
        with page.context.expect_page() as opening:
            page.click("#fork")
        copy = opening.value
        in_state(copy, "ready")
        expect(copy.locator("#hint")).to_contain_text("This is a copy")
        index = until_told(copy, seed=seed)["index"]
        assert index >= 5
        shoot(copy, "copy")
        come_back(copy, seed, index)
        pause(copy)
        come_back(page, seed, index)


@pytest.mark.parametrize(
    ("slots", "flags", "env", "words", "state"),
    [
        (1, ["--turn-seconds", 1], {}, "Your turn is over", "waiting"),
        (64, [], {"UNPRESSED": "1"}, "You pressed nothing", "paused"),
    ],
)
def test_a_player_gives_way_and_keeps_the_game(visit, slots, flags, env, words, state):
    with one_seat(slots, *flags, env=env) as server, Client(server.address) as client:
        page = visit(f"{server.url}?codec=png")
        seed = play(page)["seed"]
        with client.open(realtime=True, wait_seconds=60) as other:
            other.send(keys=["left"])
            expect(page.locator("#notice")).to_contain_text(words)
            in_state(page, state)
            shoot(page, f"gave-way-{state}")
        come_back(page, seed, survived(page))


@pytest.mark.parametrize("button", ["pause", "restart", "fork"])
def test_the_buttons_bring_back_a_world_that_was_set_aside(visit, button):
    with one_seat(1) as server, Client(server.address) as client:
        page = visit(f"{server.url}?codec=png")
        seed = play(page)["seed"]
        pause(page)
        with client.open(realtime=True, wait_seconds=30) as other:
            other.receive()
        wait_until(lambda: server.metric("worldserve_sessions") == 0)
        if button == "fork":
            with page.context.expect_page() as opening:
                page.click("#fork")
            assert until_told(opening.value, seed=seed)["index"] >= 5
            return
        page.evaluate("told = []")
        page.click(f"#{button}")
        until_told(page, **({"index": 0} if button == "restart" else {"seed": seed}))


def test_the_press_that_brings_back_a_world_also_plays_it(visit):
    with one_seat(1) as server, Client(server.address) as client:
        page = visit(f"{server.url}?codec=png")
        seed = play(page)["seed"]
        pause(page)
        with client.open(realtime=True, wait_seconds=30) as other:
            other.receive()
        wait_until(lambda: server.metric("worldserve_sessions") == 0)
        # However slow this machine is, the world is back at once.
        page.evaluate("told = []; const now = performance.now(); performance.now = () => now; 0")
        page.keyboard.press("Space")
        in_state(page, "playing")
        until_told(page, seed=seed, keys=["jump"])
