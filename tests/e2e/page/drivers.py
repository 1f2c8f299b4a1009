"""Just enough of WebDriver BiDi for Firefox, and of classic WebDriver for WebKit."""

import base64
import json
import os
import signal
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

from websockets.sync.client import connect

from tests.processes import free_port, is_listening, wait_until
from tests.programs import need

FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
}


@contextmanager
def _running(command, home, env=None, **options):
    """In a group of its own, so that the browser's children end with it."""
    env = os.environ | {"HOME": str(home)} | (env or {})
    with subprocess.Popen(command, env=env, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def _key_press(key):
    strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
    return [{"type": "key", "id": "keyboard", "actions": strokes}]


class Firefox:
    @classmethod
    @contextmanager
    def launch(cls, home):
        prefs = (
            f'user_pref("{name}", {json.dumps(to)});\n' for name, to in FIREFOX_OFFLINE.items()
        )
        (home / "user.js").write_text("".join(prefs))
        flags = "--headless", "--no-remote", "--profile", home, "--remote-debugging-port", "0"
        with _running([need("firefox-esr", "firefox"), *flags], home):
            told = home / "WebDriverBiDiServer.json"
            address = json.loads(wait_until(lambda: told.exists() and told.read_text(), 120))
            url = f"ws://127.0.0.1:{address['ws_port']}/session"
            with connect(url, proxy=None, max_size=None, open_timeout=60) as socket:
                yield cls(socket)

    def __init__(self, socket):
        self._socket = socket
        self._call("session.new", capabilities={})
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(120))
        assert reply["type"] == "success", reply
        return reply["result"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression):
        target = {"context": self._tab}
        reply = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"].get("value")

    def press(self, key):
        self._call("input.performActions", context=self._tab, actions=_key_press(key))

    def screenshot(self, path):
        shot = self._call("browsingContext.captureScreenshot", context=self._tab)
        path.write_bytes(base64.b64decode(shot["data"]))


class WebKit:
    @classmethod
    @contextmanager
    def launch(cls, home):
        """WebKitGTK has no headless mode, so it gets an X server."""
        driver, port = need("WebKitWebDriver"), free_port()
        x_server = [need("Xvfb"), "-displayfd", "1", "-nolisten", "tcp"]
        with _running(x_server, home, stdout=subprocess.PIPE, text=True) as screen:
            env = {"DISPLAY": f":{screen.stdout.readline().strip()}", "NO_AT_BRIDGE": "1"}
            with _running([driver, f"--port={port}"], home, env):
                wait_until(lambda: is_listening(port))
                yield cls(f"http://127.0.0.1:{port}/session")

    def __init__(self, url):
        self._url = url
        self._url += "/" + self._call("", {"capabilities": {}})["sessionId"]

    def _call(self, path, body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self._url + path, body and json.dumps(body).encode(), 120) as reply:
            return json.load(reply)["value"]

    def goto(self, url):
        self._call("/url", {"url": url})

    def evaluate(self, expression):
        return self._call("/execute/sync", {"script": f"return {expression}", "args": []})

    def press(self, key):
        self._call("/actions", {"actions": _key_press(key)})

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._call("/screenshot")))
