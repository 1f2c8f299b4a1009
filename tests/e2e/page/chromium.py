"""The page in real Chromium, against real servers. Set SCREENSHOTS to a folder to see it."""

import io
import os
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.processes import wait_until
from tests.programs import need

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {
    "viewport": {"width": 390, "height": 720},
    "has_touch": True,
    "is_mobile": True,
    "device_scale_factor": 2,
}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# Keeps what the stand-in wrote into each frame that the page was sent, and notes when the
# recorder has encoded its first frame.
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
const record = MediaRecorder.prototype.start;
MediaRecorder.prototype.start = function () {
  this.onstart = () => (window.isFilming = true);
  record.call(this);
};
"""
PIXELS = """() => { const small = new OffscreenCanvas(128, 128).getContext("2d");
  small.imageSmoothingEnabled = false;
  small.drawImage(document.querySelector("canvas"), 0, 0, 128, 128);
  return [...small.getImageData(0, 0, 128, 128).data]; }"""
expect.set_options(timeout=30_000)


def launch(playwright):
    program = need("chromium", "chromium-browser", "google-chrome")
    can_sandbox = os.geteuid() != 0  # Chromium refuses to as root
    return playwright.chromium.launch(
        executable_path=program, args=OFFLINE, chromium_sandbox=can_sandbox
    )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def visit(browser, server):  # after the server, so that pages close before it counts sessions
    contexts, errors = [], []

    def visit(url, size=DESKTOP, script=LISTEN):
        contexts.append(browser.new_context(**size))
        contexts[-1].on("weberror", lambda event: errors.append(event.error))
        page = contexts[-1].new_page()
        page.on(
            "request",
            lambda sent: (
                sent.url.startswith(("http://127.0.0.1", "blob:")) or errors.append(sent.url)
            ),
        )
        contexts[-1].add_init_script(script)
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not errors


def shoot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def in_state(page, state):
    expect(page.locator("body")).to_have_attribute("data-state", state)


def survived(page):
    """A world with a score of its own has its frames among the numbers."""
    return int(
        page.evaluate(
            """() => ([...document.querySelectorAll("#numbers dt")]
              .find((name) => name.textContent === "frames survived")?.nextSibling
              ?? document.getElementById("survived")).textContent"""
        )
    )


def until_told(page, **fields):
    def found():
        return next(
            (each for each in page.evaluate("told.splice(0)") if fields.items() <= each.items()),
            None,
        )

    return wait_until(found)


def picture(page):
    return np.array(page.evaluate(PIXELS), np.uint8).reshape(128, 128, 4)[..., :3]


def play(page, frames=5):
    """Press Play, and return what the stand-in was told some frames later."""
    page.evaluate("told = []")
    page.click("#pause")
    in_state(page, "playing")
    return until_told(page, index=survived(page) + frames)


def film(page):
    """Record and play, until even a busy machine's encoder has frames and a backup has come."""
    page.click("#record")
    play(page)
    wait_until(lambda: page.evaluate("window.isFilming"))
    return until_told(page, index=page.evaluate("told.at(-1)?.index ?? 5") + 45)


def pause(page):
    page.keyboard.press("Escape")
    in_state(page, "paused")


def send_prompt(page, prompt):
    page.fill("#words", prompt)
    page.keyboard.press("Enter")


def download(page, button="#save"):
    with page.expect_download() as started:
        page.click(button)
    return started.value.path()


def choose(page, name, data, kind=""):
    page.set_input_files("#file", {"name": name, "mimeType": kind, "buffer": data})


def photo(colour=(30, 60, 200), size=(300, 200), kind="PNG"):
    PIL.Image.new("RGB", size, colour).save(file := io.BytesIO(), kind)
    return file.getvalue()


def until_colour(page, colour=(30, 60, 200)):
    wait_until(lambda: np.abs(picture(page)[64, 64] - np.array(colour)).max() < 4)
