"""Saves, pictures and clips."""

import io
import re
from itertools import pairwise

import av
import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import (
    choose,
    download,
    film,
    in_state,
    pause,
    photo,
    picture,
    play,
    shoot,
    survived,
    until_colour,
    until_told,
)
from tests.processes import free_port, wait_until
from tests.service.test_start_images import turned_by_exif
from tests.wire import Cable, port_of
from worldserve.recording.flappy import sight

pytestmark = pytest.mark.slow


def test_save_load_picture_and_clip(visit, server, tmp_path):
    page = visit(f"{server.url}?codec=png")
    seed = film(page)["seed"]
    page.click("#pause")
    assert len(frames_of(download(page, "#record"))) > 3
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


def test_a_photo_in_a_game_is_explained_and_left_behind(visit, mini):
    page = visit(f"{mini.url}?codec=png&seed=1", script="")
    in_state(page, "ready")
    choose(page, "sea.png", photo(), "image/png")
    until_colour(page)
    page.click("#usual")
    wait_until(lambda: sight.bird_row(picture(page)))
    expect(page.locator("#usual")).to_be_hidden()

    choose(page, "sea.png", photo(), "image/png")
    until_colour(page)
    page.click("#pause")
    expect(page.locator("#detail")).to_contain_text("This world knows only its own game")
    shoot(page, "photo")
    wait_until(lambda: page.keyboard.press("Space") or survived(page) > 15)


def test_a_wrong_file_is_named_and_game_over_stays(visit, mini):
    page = visit(mini.url, script="")
    page.click("#pause")
    in_state(page, "over")
    before = page.text_content("#detail")
    for name, data, kind in (
        ("cut.world", download(page).read_bytes()[:5000], ""),
        ("notes.txt", b"some words", "text/plain"),
        ("torn.png", b"junk", "image/png"),
        ("empty.world", b"", ""),
    ):
        choose(page, name, data, kind)
        words = f"“{name}” could not be used: [^:]+ This page takes a .world file from Save"
        expect(page.locator("#notice")).to_have_text(re.compile(words))
        in_state(page, "over")
        assert page.text_content("#detail") == before


def test_any_picture_that_the_browser_decodes_is_a_start(visit, server, tmp_path):
    drawing = b"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9">
        <rect width="9" height="9" fill="#0f0"/></svg>"""
    page = visit(f"{server.url}?codec=png")
    in_state(page, "ready")
    for name, data, kind, colour in (
        ("a.gif", photo((200, 0, 0), kind="GIF"), "image/gif", (200, 0, 0)),
        ("a.bmp", photo((0, 0, 200), kind="BMP"), "image/bmp", (0, 0, 200)),
        ("a.svg", drawing, "image/svg+xml", (0, 255, 0)),
        ("unnamed", photo((9, 9, 9)), "", (9, 9, 9)),
    ):
        choose(page, name, data, kind)
        until_colour(page, colour)
        expect(page.locator("#hint")).to_have_text(f"Begins from “{name}”.")
    (tmp_path / "18 MB.bmp").write_bytes(photo(size=(3000, 2000), kind="BMP"))
    page.set_input_files("#file", tmp_path / "18 MB.bmp")
    until_colour(page)


def frames_of(clip):
    return list(av.open(io.BytesIO(clip.read_bytes())).decode())


def test_a_clip_holds_only_what_was_played(visit, server):
    page = visit(f"{server.url}?codec=png")
    page.click("#record")
    page.click("#record")
    expect(page.locator("#notice")).to_contain_text("nothing was played")
    film(page)
    pause(page)
    page.wait_for_timeout(6000)
    play(page, 45)
    times = [frame.time for frame in frames_of(download(page, "#record"))]
    assert max(after - before for before, after in pairwise(times)) < 6  # the pause is not in it


def test_the_clip_and_the_game_can_be_kept_when_the_server_is_lost(visit, server, client):
    with Cable(port_of(server.url)) as cable:
        page = visit(f"http://{cable.address}/?codec=png")
        seed = film(page)["seed"]
        cable.target = free_port()
        cable.cut()
        in_state(page, "waiting")
        assert frames_of(download(page, "#record"))
        world = client.open(restore=download(page).read_bytes())
        assert world.seed == seed and world.frame.index > 0
