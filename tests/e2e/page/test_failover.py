"""The real bundled world moves by a backup that the page completes with its own frames."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.e2e.page.chromium import download, in_state, shoot, survived
from tests.processes import free_port, serve, wait_until
from tests.wire import Cable, port_of
from worldserve_client import Client

pytestmark = pytest.mark.slow
# Notes the frames and backups that come, and ends the stream two frames after the first backup.
CUT = """
window.heard = { opened: [] };
const { set } = Object.getOwnPropertyDescriptor(WebSocket.prototype, "onmessage");
Promise.all([import("/wire.js"), fetch("/schema.json").then((reply) => reply.json())]).then(
  ([{ decode }, schema]) => (window.read = (bytes) => decode(schema, "PlayResponse", bytes)));
Object.defineProperty(WebSocket.prototype, "onmessage", { set(listener) {
  set.call(this, listener && ((event) => {
    const { opened, frame, backup } = window.read?.(new Uint8Array(event.data)) ?? {};
    if (heard.deaf === this) return;
    if (opened) heard.opened.push(opened.frame.index);
    if (frame) (heard.index = frame.index), (heard.isFile = frame.data[0] === 0xff);
    if (backup) heard.backup ??= [heard.index, backup.frames, backup.piece.length];
    listener(event);
    if (frame && heard.backup?.[0] + 2 === frame.index) heard.deaf ??= this;
  }));
} });
"""


@pytest.fixture(scope="module")
def successor():
    with serve("--no-compile", "--device", "cpu", "--threads", 1) as server:
        yield server


@pytest.mark.parametrize("codec", ["video", "jpeg"])
def test_a_pixel_world_moves_by_the_frames_that_the_page_holds(visit, mini, successor, codec):
    with Cable(port_of(mini.url)) as cable, Client(successor.address) as client:
        page = visit(f"http://{cable.address}/?seed=1&codec={codec}", script=CUT)
        in_state(page, "ready")
        wait_until(lambda: page.evaluate("Boolean(window.read)"))
        cable.target = free_port()
        page.click("#pause")
        wait_until(lambda: page.evaluate("Boolean(heard.deaf)"))
        index, frames, size = page.evaluate("heard.backup")
        assert (frames, page.evaluate("heard.isFile")) == (3, codec == "jpeg")
        assert size < 600
        wait_until(lambda: survived(page) == index + 2)
        cable.cut()
        in_state(page, "waiting")

        with (
            client.open(restore=download(page).read_bytes(), codec="raw") as restored,
            client.open(seed=1, codec="raw") as original,
        ):
            for _ in range(index):
                original.step()
            assert restored.frame.index == index
            assert np.abs(restored.frame.image.astype(int) - original.frame.image).mean() < 5
            assert np.abs(restored.step().image.astype(int) - original.step().image).mean() < 1

        cable.target = port_of(successor.url)
        wait_until(lambda: page.evaluate("heard.opened.at(-1)") == index)
        if (
            page.wait_for_selector("body:not([data-state=waiting])").get_attribute("data-state")
            == "paused"
        ):
            page.click("#pause")
        wait_until(lambda: survived(page) > index + 2)
        shoot(page, f"moved-{codec}")
        expect(page.locator("#notice")).to_be_empty()
