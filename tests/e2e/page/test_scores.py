"""Scores, rewards and named numbers."""

import pytest
from playwright.sync_api import expect

from tests.client import worlds
from tests.e2e.page.chromium import (
    DESKTOP,
    PHONE,
    choose,
    download,
    in_state,
    play,
    send_prompt,
    shoot,
)
from tests.processes import serve

pytestmark = pytest.mark.slow


def numbers(page):
    names, values = (page.locator(f"#numbers {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


@pytest.mark.parametrize("name", ["Walk", "Film"])
def test_rewards_and_named_numbers_take_the_place_of_frames_survived(visit, name):
    with serve(f"{worlds.__file__}:{name}", "--no-compile", "--device", "cpu") as server:
        for size_name, size in (("desktop", DESKTOP), ("phone", PHONE)):
            page = visit(server.url, size, script="")
            in_state(page, "ready")
            page.keyboard.press("Space")
            expect(page.locator("#best-name")).to_have_text("best reward")
            shoot(page, f"{name}-{size_name}-playing")
            page.keyboard.down("ArrowUp")
            in_state(page, "over")
            shoot(page, f"{name}-{size_name}-over")
            shown = numbers(page)
            total = shown["total reward"]
            assert float(shown["<b>half</b>"]) == float(shown["x"]) / 2 > 0
            if name == "Film":  # 12 steps of 3 frames, at -1 each
                assert (total, page.text_content("#best")) == ("-36", "-36")
            assert page.text_content("#survived") == total
            expect(page.locator("#detail")).to_contain_text(f"Total reward {total}.")
            assert page.locator("#keys button").count() == (18 if name == "Walk" else 0)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert page.evaluate("keys.getBoundingClientRect().bottom <= innerHeight")
            choose(page, "game.world", download(page).read_bytes())
            expect(page.locator("#numbers dd").first).to_have_text("0")  # the reward
            assert float(numbers(page)["x"]) >= float(shown["x"])
            page.click("#restart")
            expect(page.locator("#numbers dd").last).to_have_text("\N{EN DASH}")
            page.close()


def test_frames_that_are_drawn_again_or_after_the_end_add_no_reward(visit, server):
    totals = visit(f"{server.url}healthz").evaluate(
        """async () => {
          const { Score } = await import("./score.js");
          const names = ["score", "best", "bestName", "numbers"];
          const score = new Score(Object.fromEntries(names.map((n) => [n, new Image()])));
          const play = (indices, reward, ended) => {
            for (const index of indices) score.add({ index, reward, ended });
            score.show({ index: indices.at(-1), info: {} });
            return score.summary;
          };
          score.newGame({ index: 0 });
          const before = play([1, 2, 3, 4], 1);
          score.resume({ index: 2 });
          return [before, play([3, 4, 5], 10), play([6, 7, 8], 100, true)];
        }"""
    )
    assert totals == ["Total reward 4", "Total reward 32", "Total reward 132"]


def test_a_world_that_never_ends_has_no_best_run(visit, server):
    page = visit(f"{server.url}?codec=png")
    play(page)
    expect(page.locator("#best")).to_be_hidden()
    send_prompt(page, "end")
    expect(page.locator("#best")).to_be_visible()
