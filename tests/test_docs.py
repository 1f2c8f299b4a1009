"""The manual's links lead somewhere, and the modules and variables that it names exist."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest
import typer.main

from worldserve.cli import app

ROOT = Path(__file__).parents[1]
FOLDERS = ("clients", "deploy", "docs", "protos", "server", "tests")
PAGES = sorted(
    page.relative_to(ROOT).as_posix()
    for page in (*ROOT.glob("*.md"), *(p for name in FOLDERS for p in (ROOT / name).rglob("*.md")))
    if not any(part == "node_modules" or part[0] == "." for part in page.relative_to(ROOT).parts)
)
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'\]\(([^)\s]+)[^)]*\)|(?:src|href)="([^"]+)"|^\[[^]]+\]: +(\S+)', re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub names headings: a repeated one gets -1, -2 and so on."""
    found = set()
    for heading in re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        name = first = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        repeats = 0
        while name in found:
            name = f"{first}-{(repeats := repeats + 1)}"
        found.add(name)
    return found


def broken_links(page):
    broken = []
    for link in map("".join, LINK.findall(re.sub(r"`[^`]*`", "", prose(page)))):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            broken.append(link)
    return broken


def missing_modules(page):
    names = re.findall(r"\s-m\s+(tests(?:\.\w+)+)", page.read_text("utf-8"))
    return [name for name in names if not (ROOT / f"{name.replace('.', '/')}.py").is_file()]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_names_only_what_exists(page):
    assert broken_links(ROOT / page) + missing_modules(ROOT / page) == []


def test_each_kind_of_mistake_is_found(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# The `bench` command\n"
        "[a](#the-bench-command) [b](page.md#comment) [c](gone.md) [d](https://example.com)\n"
        '<img src="gone.gif"> `x[0](y)` `python -m tests.test_docs` `python -m\ntests.gone`\n'
        "```sh\n# comment\n```\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md", "gone.gif"]
    assert missing_modules(page) == ["tests.gone"]
    assert {"README.md", "docs/serving.md"} <= set(PAGES)


def test_set_is_also_a_variable_named_after_its_flag(monkeypatch):
    monkeypatch.setenv("WORLDSERVE_SET", "passes=1 decoder=vae")
    serve = typer.main.get_command(app).commands["serve"]
    assert list(serve.make_context("serve", []).params["set"]) == ["passes=1", "decoder=vae"]
