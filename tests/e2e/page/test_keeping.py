"""A game outlives a reload, and a copy outlives its slot."""

import json

import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import (
    download,
    film,
    in_state,
    pause,
    play,
    send_prompt,
    survived,
    until_told,
)
from tests.processes import free_port, serve_stand_in, wait_until
from tests.wire import Cable, port_of
from worldserve_client import Client

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def forgetful():
    """Ends an idle session after 2 s, and drops a parked world after 1 s."""
    with serve_stand_in("--idle-seconds", 2, impatient=True) as server:
        yield server


def fork(page):
    with page.expect_popup() as popup:
        page.click("#fork")
    return popup.value


def goes_on(page, seed, index, notices=("",)):
    """Space may first have to wake the session."""
    wait_until(lambda: page.keyboard.press("Space") or survived(page) > index)
    assert {each["seed"] for each in page.evaluate("told")} == {seed}
    assert min(each["index"] for each in page.evaluate("told")) >= index
    assert page.text_content("#notice") in notices


def test_reload_and_back_keep_the_paused_game_and_the_best_run(visit, server):
    page = visit(f"{server.url}?codec=png")
    play(page, 40)
    send_prompt(page, "end")
    in_state(page, "over")
    best = page.text_content("#best")
    send_prompt(page, "snow")
    in_state(page, "ready")
    seed = play(page)["seed"]
    pause(page)
    index = json.loads(download(page).read_bytes())["index"]
    for leave in (page.reload, lambda: page.goto(f"{server.url}healthz") and page.go_back()):
        leave()
        in_state(page, "paused")
        until_told(page, seed=seed, index=index, prompt="snow")
        expect(page.locator("#hint")).to_have_text("Your game was kept.")
        expect(page.locator("#best")).to_be_visible()
        expect(page.locator("#best")).to_have_text(str(max(int(best), index)))


def test_a_game_too_large_for_the_tab_waits_on_the_server_for_a_reload(visit):
    with serve_stand_in("--backup-mbps", 0, save_bytes=6_000_000) as server:
        page = visit(f"{server.url}?codec=png")
        seed = play(page)["seed"]
        pause(page)
        assert download(page).stat().st_size > 6_000_000
        page.reload()
        in_state(page, "paused")
        goes_on(page, seed, 5)


def test_a_page_that_lost_the_only_seat_still_saves_and_gets_its_game_back(visit):
    with (
        serve_stand_in("--max-sessions", 1) as server,
        Cable(port_of(server.url)) as cable,
        Client(server.address) as client,
    ):
        page = visit(f"http://{cable.address}/?codec=png")
        seed = film(page)["seed"]
        cable.target = free_port()
        cable.cut()
        wait_until(lambda: server.playing() == 0)
        with client.open(realtime=True):
            cable.target = port_of(server.url)
            expect(page.locator("#headline")).to_have_text("The server is full")
            assert download(page, "#record").stat().st_size > 1000
            assert download(page).stat().st_size > 0
            page.reload()
            expect(page.locator("#headline")).to_have_text("The server is full")
        in_state(page, "paused")
        goes_on(page, seed, 1, ("", "It is your turn. Your seat is kept for 10 seconds."))


def test_a_copy_that_idles_out_is_still_the_copy(visit, forgetful):
    page = visit(f"{forgetful.url}?codec=png")
    seed = play(page)["seed"]
    copy = fork(page)
    expect(copy.locator("#headline")).to_have_text("Still there?")
    wait_until(lambda: forgetful.metric("worldserve_sessions") == 0)
    goes_on(copy, seed, 5)


def test_a_copy_that_expires_before_its_tab_connects_is_still_the_copy(visit, forgetful):
    page = visit(f"{forgetful.url}?codec=png")
    seed = play(page)["seed"]
    page.context.route("**/schema.json", lambda route: route.abort())
    copy = fork(page)
    wait_until(lambda: copy.title() and forgetful.metric("worldserve_sessions") == 0)
    page.context.unroute("**/schema.json")
    expect(copy.locator("#hint")).to_contain_text("This is a copy")
    goes_on(copy, seed, 5)


def test_a_copy_whose_replica_dies_is_still_the_copy(visit, server, forgetful):
    with Cable(port_of(server.url)) as cable:
        page = visit(f"http://{cable.address}/?codec=png")
        seed = play(page)["seed"]
        copy = fork(page)
        in_state(copy, "ready")
        cable.target = port_of(forgetful.url)
        cable.cut()
        goes_on(copy, seed, 5)


def test_a_link_to_a_copy_that_is_gone_says_so(visit, server):
    page = visit(f"{server.url}#world=gone")
    expect(page.locator("#notice")).to_contain_text("That copy could not be resumed")
    in_state(page, "ready")
