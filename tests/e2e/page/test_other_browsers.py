"""One short game in Firefox and in WebKit."""

import pytest

from tests.e2e.page.chromium import photo, shoot
from tests.e2e.page.drivers import Firefox, WebKit
from tests.processes import wait_until

ESCAPE = "\ue00c"
DROP = """dispatchEvent(Object.assign(new Event("drop"), {dataTransfer: {files: [
  new File([new Uint8Array(%s)], "blue.png", {type: "image/png"})]}}))"""
CENTRE = (
    """document.querySelector("canvas").getContext("2d").getImageData(400, 400, 1, 1).data.join()"""
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Firefox, WebKit])
def test_a_picture_a_prompt_a_pause_and_a_reload(server, tmp_path, kind):
    def until(condition):
        wait_until(lambda: page.evaluate(condition), 60)

    with kind.launch(tmp_path) as page:
        page.goto(f"{server.url}?codec=png")
        until("document.body.dataset.state === 'ready'")
        page.evaluate(DROP % list(photo()))
        until(f"{CENTRE} === '30,60,200,255'")
        page.evaluate("document.getElementById('words').value = 'snow'")
        # A browser that stalls on a busy machine pauses the game, and Space goes on with it.
        has_played = "document.getElementById('survived').textContent > 20"
        wait_until(lambda: page.press(" ") or page.evaluate(has_played), 60)
        page.press(ESCAPE)
        until("document.body.dataset.state === 'paused'")
        page.goto(f"{server.url}healthz")
        page.goto(f"{server.url}?codec=png")
        until("document.body.dataset.state === 'paused'")
        shoot(page, kind.__name__)
        shown = page.evaluate("document.getElementById('in-force').textContent")
        assert shown == "Prompt in force: snow"
