"""A player behind a relay, in Python or in Chromium. It taps a key about twice a second."""

import asyncio
import random
import time
from collections import deque
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

from playwright.sync_api import sync_playwright

from tests.e2e.page.chromium import DESKTOP, in_state, launch
from worldserve_client import AsyncClient

PAGE_QUALITY = 95
# The page's own panel is told of each key and each paint.
WATCH = """async () => {
  const panel = (await import("./panel.js")).Panel.prototype, {sent, painted} = panel;
  window.seen = {taps: [], frames: []};
  panel.sent = function (id, isPress) {
    if (isPress) seen.taps.push([id, performance.now() / 1000]);
    sent.call(this, id, isPress);
  };
  panel.painted = function (frame, arrived) {
    const times = [arrived / 1000, performance.now() / 1000];
    seen.frames.push([frame.index, frame.input_id, frame.throttled, ...times]);
    painted.call(this, frame, arrived);
  };
}"""


class Seen(NamedTuple):
    index: int
    input_id: int
    throttled: object
    arrived: float
    shown: float


class Spell(NamedTuple):
    began: float
    seconds: float
    kilobits: float  # a second
    frames: list
    lags: list  # of each tap, beyond the round trip: until its frame arrived, and was shown

    @property
    def throttled_until(self):
        return max((each.shown - self.began for each in self.frames if each.throttled), default=0)

    def __str__(self):
        first, last = self.frames[0], self.frames[-1]
        arrived, shown = ([lag * 1e3 for lag in lags] for lags in zip(*self.lags, strict=True))
        told = sum(bool(each.throttled) for each in self.frames) / len(self.frames)
        text = (
            f"{(last.index - first.index) / (last.arrived - first.arrived):.1f} frames/s, "
            f"{self.kilobits:.0f} kbit/s, lag {median(arrived):.0f} ms "
            f"(at most {max(arrived):.0f}), {told:.0%} throttled"
        )
        if shown != arrived:
            text += f"; painted {len(self.frames) / self.seconds:.1f}/s, lag {median(shown):.0f} ms"
        return text


class Player:
    def __init__(self, relay):
        self.relay, self._taps, self._rng = relay, deque(), random.Random(0)

    def play(self, seconds):
        relay, lags = self.relay, []
        began, bytes_before = self._now(), relay.bytes_down
        frames = self._watch(seconds)
        seconds = self._now() - began
        for frame in frames:
            while self._taps and self._taps[0][0] <= frame.input_id:
                due = self._taps.popleft()[1] + relay.conditions.round_trip
                lags.append((frame.arrived - due, frame.shown - due))
        kilobits = (relay.bytes_down - bytes_before) / 125 / seconds
        return Spell(began, seconds, kilobits, frames, lags)

    def _rest(self):
        return self._rng.uniform(0.3, 0.7)


class PythonPlayer(Player):
    _now = staticmethod(time.monotonic)

    @classmethod
    @contextmanager
    def behind(cls, relay, codec):
        async def begin():
            player._client = AsyncClient(relay.address)
            options = {"codec": codec, "quality": PAGE_QUALITY}
            player._world = await player._client.open(realtime=True, seed=1, **options)
            player._hand = asyncio.create_task(player._tap())

        player = cls(relay)
        with asyncio.Runner() as player._runner:
            player._runner.run(begin())
            yield player
            player._runner.run(player._client.close())

    @staticmethod
    def address(server):
        return server.address

    async def _tap(self):
        key = self._world.description.keys[0].name
        while True:
            await asyncio.sleep(self._rest())
            self._taps.append((self._world.tap(key) - 1, self._now()))

    def _watch(self, seconds):
        async def watch():
            frames, end = [], self._now() + seconds
            while self._now() < end:
                frame, now = await self._world.receive(), self._now()
                assert not frame.ended, "the game is over, and its picture may stand still"
                frames.append(Seen(frame.index, frame.input_id, frame.throttled, now, now))
            return frames

        return self._runner.run(watch())


class PagePlayer(Player):
    @classmethod
    @contextmanager
    def behind(cls, relay, codec):
        player = cls(relay)
        with sync_playwright() as playwright, launch(playwright) as browser:
            player.page = browser.new_page(**DESKTOP)
            player.page.goto(f"{relay.url}?seed=1&codec={codec}")
            in_state(player.page, "ready")
            player.page.evaluate(WATCH)
            yield player
            player.page.goto("about:blank")  # which frees its slot

    @staticmethod
    def address(server):
        return server.url

    def _now(self):
        return self.page.evaluate("performance.now() / 1000")

    def _watch(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.page.keyboard.press("Space")
            self.page.wait_for_timeout(min(left, self._rest()) * 1e3)
        taps, frames = self.page.evaluate("[seen.taps.splice(0), seen.frames.splice(0)]")
        self._taps += taps
        return [Seen(*frame) for frame in frames]
