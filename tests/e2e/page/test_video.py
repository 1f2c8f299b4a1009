"""Video in the page, what it falls back to, and what the player is told of a slow network."""

import math
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import PIXELS, in_state, pause, picture, shoot, survived
from tests.e2e.page.drivers import Firefox, WebKit
from tests.footage import psnr, scrolling
from tests.network import Relay
from tests.processes import serve_stand_in, wait_until
from tests.stand_in import frame_at
from tests.wire import port_of

pytestmark = pytest.mark.slow
FILM = scrolling()
# Counts the pictures that the page has made, by their source, and keeps its decoders.
COUNT = """
window.made = {Blob: 0, VideoFrame: 0};
window.decoders = [];
const make = createImageBitmap;
window.createImageBitmap = (source) => (made[source.constructor.name]++, make(source));
if (window.VideoDecoder) window.VideoDecoder = class extends VideoDecoder {
  constructor(callbacks) { super(callbacks); decoders.push({decoder: this, ...callbacks}); }
};
"""
DAMAGE = """decoders.at(-1).decoder.decode(
  new EncodedVideoChunk({type: "delta", timestamp: 0, data: new Uint8Array(40).fill(255)}))"""
RECLAIM = """{ const {decoder, error} = decoders.at(-1);
  decoder.close(); error(new DOMException("reclaimed", "QuotaExceededError")); }"""
SHOWN = f"[document.getElementById('survived').textContent, ({PIXELS})()].join()"


def serve_film(folder, film, **settings):
    np.save(folder / "film.npy", film)
    return serve_stand_in("--max-sessions", 4, film=str(folder / "film.npy"), **settings)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_film(tmp_path_factory.mktemp("film"), FILM) as server:
        yield server
        assert "Traceback" not in server.log


def play_on(page, frames=20):
    """A page that stalls on a busy machine pauses, and Space goes on."""
    goal = survived(page) + frames
    wait_until(lambda: page.keyboard.press("Space") or survived(page) >= goal, 60)


def is_frame(shown, index, film=FILM):
    """And not one of its neighbours. A busy machine may have lowered its quality."""
    likeness = [psnr(shown, frame_at(film, index + offset)) for offset in (0, -2, -1, 1, 2)]
    return likeness[0] == max(likeness) > 18


def shows_its_frame(page, film=FILM):
    """The one whose number it shows, once nothing moves."""
    pause(page)

    def still():
        index, shown = survived(page), picture(page)
        return index == survived(page) and (shown, index)

    return is_frame(*wait_until(still), film)


def test_video_is_the_default_and_goes_on_through_a_restart_a_cut_and_a_reload(server, visit):
    with Relay(port_of(server.url)) as relay:
        page = visit(relay.url, script=COUNT)
        for event in (lambda: None, lambda: page.click("#restart"), relay.cut, page.reload):
            event()
            expect(page.locator("#restart")).to_be_enabled()
            wait_until(lambda: page.evaluate("decoders.length"))
            play_on(page)
            assert shows_its_frame(page) and page.evaluate("made.VideoFrame && !made.Blob")


def test_large_frames_come_as_video_with_less_colour(visit, tmp_path):
    film = scrolling(frames=30).repeat(3, 1).repeat(3, 2)
    with serve_film(tmp_path, film, frames_per_step=4) as server:
        page = visit(server.url, script=COUNT)
        in_state(page, "ready")
        play_on(page)
        assert shows_its_frame(page, film[:, ::3, ::3]) and not page.evaluate("made.Blob")
        page.close()


@pytest.mark.parametrize(
    ("query", "script"), [("?codec=jpeg", COUNT), ("", "delete window.VideoDecoder;" + COUNT)],
    ids=["asked for", "no decoder"],
)  # fmt: skip
def test_jpeg_elsewhere(server, visit, query, script):
    page = visit(server.url + query, script=script)
    in_state(page, "ready")
    play_on(page)
    assert shows_its_frame(page) and not page.evaluate("made.VideoFrame")
    expect(page.locator("[data-figure=codec]")).to_have_text("frames as JPEG")


def test_a_decoder_that_is_taken_back_is_replaced_and_one_that_fails_gives_way_to_jpeg(
    server, visit
):
    page = visit(server.url, script=COUNT)
    in_state(page, "ready")
    wait_until(lambda: page.evaluate("made.VideoFrame"))
    page.evaluate(RECLAIM)
    play_on(page)
    assert page.evaluate("decoders.length > 1 && !made.Blob")
    page.evaluate(DAMAGE)
    wait_until(lambda: page.evaluate("made.Blob"))
    play_on(page)
    assert shows_its_frame(page)


def test_the_player_is_told_while_the_network_is_the_limit(server, visit):
    with Relay(port_of(server.url), round_trip=0.04, jitter=0.01) as relay:
        page = visit(relay.url, script=COUNT)
        in_state(page, "ready")
        play_on(page)
        relay.conditions.kilobits = 30
        expect(page.locator("#network")).to_contain_text("Your connection is")
        expect(page.locator("#panel")).to_contain_text(re.compile(r"frames as video\d+ kbit/s"))
        shoot(page, "thin")
        relay.stall(1)
        play_on(page, 30)
        relay.conditions.kilobits = math.inf
        expect(page.locator("#network")).to_be_hidden()
        play_on(page)
        assert shows_its_frame(page) and not page.evaluate("made.Blob")


def test_a_save_that_takes_long_to_come_is_not_taken_for_a_dead_connection(server, visit):
    with Relay(port_of(server.url)) as relay:
        page = visit(relay.url, script=COUNT)
        in_state(page, "ready")
        play_on(page)
        decoders = page.evaluate("decoders.length")
        with page.expect_download():
            relay.stall(8)
            page.evaluate("document.getElementById('save').click()")
            expect(page.locator("#notice")).to_have_text("Saving…")
        assert page.evaluate("decoders.length") == decoders  # a new stream would have its own


@pytest.mark.parametrize("kind", [Firefox, WebKit])
def test_other_browsers_show_the_right_picture_in_whichever_codec(server, tmp_path, kind):
    with kind.launch(tmp_path) as page:
        page.goto(server.url)
        has_played = "document.getElementById('survived').textContent > 20"
        wait_until(lambda: page.press(" ") or page.evaluate(has_played), 60)
        index, *pixels = map(int, page.evaluate(SHOWN).split(","))
        codec = page.evaluate("document.querySelector('[data-figure=codec]').textContent")
    assert codec == "frames as video" or kind is WebKit  # which depends on GStreamer's plug-ins
    assert is_frame(np.reshape(pixels, (128, 128, 4))[..., :3], index)
