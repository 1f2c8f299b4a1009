"""A tiny DreamForge folder with random weights, on a real server. Saves show what it was told."""

import json

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect
from safetensors.numpy import load

from tests.e2e.page.chromium import browser, in_state, picture, shoot, survived, visit  # noqa: F401
from tests.families.wan.worlds import pictures
from tests.processes import figures, serve, wait_until
from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.presets import PRESETS
from worldserve_client import Client, WorldError

pytestmark = pytest.mark.slow

FORWARD, THIRD_PERSON, YAW = 0, 5, 7  # columns of an action row


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dreamforge")
    Checkpoint.random(PRESETS["dreamforge-tiny"]).write(folder)
    with serve(folder, "--no-compile", "--device", "cpu", "--max-sessions", 6) as server:
        yield server
        assert "Traceback" not in server.log


def told(save):
    arrays = load(save)
    return json.loads(arrays["header"].tobytes()), arrays.get("rows")


def test_over_grpc(server):
    with Client(server.address) as client:
        world = client.open(seed=3, codec="png", images=pictures(1), view="third-person")
        assert world.frame.image.shape == (64, 96, 3)
        assert world.step(["forward"], mouse=(50, 0)).index == 12
        twin, later = world.fork(), client.open(restore=world.save(), codec="png")
        same, again, resumed = (each.step(prompt="a desert").image for each in (world, twin, later))
        assert np.array_equal(same, again)
        assert np.abs(same.astype(int) - resumed).mean() < 1  # in bf16, where a CPU has it
        header, rows = told(world.save())
        assert (header["prompt"], header["frames"]) == ("a desert", list(range(7)))
        assert rows[3, -1, [FORWARD, THIRD_PERSON, YAW]] == pytest.approx([1, 1, 0.05])
        assert not np.array_equal(world.step(["left"]).image, twin.step(["right"]).image)


def test_a_refusal_names_its_cause_and_the_session_goes_on(server):
    with Client(server.address) as client:
        world = client.open(seed=3, codec="png")
        twin = world.fork()
        refusals = {
            "too long": lambda: world.step(prompt="a" * 500),
            "unknown key": lambda: world.step(["flap"]),
            "not a JPEG": lambda: world.restart(images=[b"junk"]),
            "unknown view": lambda: world.restart(view="top"),
        }
        for cause, request in refusals.items():
            with pytest.raises(WorldError, match=cause):
                request()
        assert np.array_equal(world.step().image, twin.step().image)


def test_under_load(server, tmp_path):
    flags = ["--sessions", 2, "--seconds", 2, "--min-on-time", 0, "--report", tmp_path]
    frames = server.metric("worldserve_frames_total", mode="realtime")
    assert figures("load", server.url, *flags)["total_fps"] > 0
    assert server.metric("worldserve_frames_total", mode="realtime") >= frames + 2 * 9


def test_in_the_browser(server, visit, tmp_path):  # noqa: F811
    def save():
        with page.expect_download() as download:
            page.click("#save")
        return download.value.path()

    page = visit(f"{server.url}?codec=png", script="")
    in_state(page, "ready")
    page.select_option("#view", "third-person")
    PIL.Image.new("RGB", (300, 200), (200, 30, 30)).save(tmp_path / "red.png")
    page.set_input_files("#file", tmp_path / "red.png")
    wait_until(lambda: picture(page)[64, 64, :3].tolist() == [200, 30, 30])
    page.click("#pause")
    page.fill("#words", "a desert")
    page.keyboard.press("Enter")
    expect(page.locator("#send")).to_have_text("Send")
    page.click("#stage")
    page.keyboard.down("w")
    began, moves = survived(page), iter(range(300, 10_000))
    wait_until(lambda: page.mouse.move(next(moves), 300) or survived(page) > began + 36)
    shoot(page, "dreamforge")
    page.evaluate("document.exitPointerLock()")
    in_state(page, "paused")
    header, rows = told((saved := save()).read_bytes())
    assert (header["prompt"], header["view"]) == ("a desert", "third-person")
    assert rows[..., FORWARD].any() and rows[..., YAW].any()

    with page.expect_popup() as popup:
        page.click("#fork")
    original, page = page, popup.value
    in_state(page, "ready")
    assert "#" not in page.url
    assert save().read_bytes() == saved.read_bytes()
    page = original
    page.click("#restart")
    wait_until(lambda: survived(page) < 12)
    page.set_input_files("#file", saved)
    wait_until(lambda: survived(page) >= header["index"])
    assert told(save().read_bytes())[0]["seed"] == header["seed"]
