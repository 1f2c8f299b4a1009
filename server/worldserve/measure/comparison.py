"""The report of `compress`: a teacher and its student, side by side."""

import logging
from functools import partial
from pathlib import Path

import numpy as np

from worldserve.errors import WorldserveError
from worldserve.measure.bench import speeds_in_turns
from worldserve.model.family import Figures, Progress
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import Image, SlotModel
from worldserve.model.registry import find, load_for_timing
from worldserve.recording.checks.evaluation import Check, Effort, game_check, recording_check
from worldserve.recording.checks.findings import Findings
from worldserve.recording.dreams import Dreamer
from worldserve.recording.episodes import Recording
from worldserve.runtime.device import Runtime
from worldserve.video import VideoFile, captioned

FILM, TIMED_SECONDS = "comparison.gif", 1
ROLES = "teacher", "student"

log = logging.getLogger(__name__)


def _check_for(teacher: str, recording: Path, effort: Effort) -> tuple[str, Check]:
    found, stored = find(teacher), Recording(recording, cache_bytes=0)
    own = found.family.game(found.config)
    if own.environment:
        try:
            return own.environment, game_check(own.environment, {}, stored.header.size, own, effort)
        except WorldserveError as error:  # a machine that trains need not have the game
            log.warning("comparing on the recording's held-out games: %s", error)
    return f"the held-out games of {recording}", recording_check(stored, effort)


def _costs(models: list[SlotModel], runtime: Runtime) -> list[Figures]:
    speeds = speeds_in_turns(models, runtime, TIMED_SECONDS)
    costs = {f"frames/s in all, at batch {batch}": pair for batch, pair in speeds.items()}
    costs["memory a session, MB"] = [model.session_bytes / 1e6 for model in models]
    return [
        {"cost": name, "teacher": theirs, "student": ours, "ratio": ours / theirs}
        for name, (theirs, ours) in costs.items()
    ]


def _scores(findings: list[Findings]) -> list[Figures]:
    """A check may give a row for only one of the two."""
    scores: dict[str, Figures] = {}
    for role, found in zip(ROLES, findings, strict=True):
        for row in found.rows:
            blank = {"check": row.check, **dict.fromkeys(ROLES), "real_game": row.real_game}
            scores.setdefault(row.check, blank)[role] = row.model
    return list(scores.values())


def _write_film(films: list[Image], rules: GameRules, path: Path) -> None:
    """Each of the films has the same real game on its left."""
    length = min(map(len, films))
    (real, teacher), (_, student) = (np.split(film[:length], 2, axis=2) for film in films)
    panels = [
        captioned(*panel)
        for panel in zip((real, teacher, student), ("real game", *ROLES), strict=True)
    ]
    for panel in panels[1:]:
        panel[:, :, 0] = 255  # a line between them
    _, height, width, _ = panels[0].shape
    aspect = 3 * rules.aspect * width / height
    VideoFile(path).write(np.concatenate(panels, axis=2), rules.fps, aspect)


def compare(
    teacher: str, student: Path, recording: Path, runtime: Runtime, effort: Effort, show: Progress
) -> Figures:
    def report(number: int, done: float, doing: str) -> None:
        show((number + done) / 2, f"{ROLES[number]}, {doing}")

    source, check = _check_for(teacher, recording, effort)
    models = [load_for_timing(name, runtime) for name in (teacher, str(student.resolve()))]
    figures: Figures = {"checked_against": source}
    findings = []
    for number, model in enumerate(models):
        model.warm_up()
        figures[f"{ROLES[number]}_runs_on"] = model.runs_on or str(runtime)
        findings.append(check.run(Dreamer(model, check.rules, partial(report, number))))
    films = [found.video for found in findings if found.video is not None]
    if len(films) == len(ROLES):
        _write_film(films, check.rules, student / FILM)
        figures["film"] = str(student / FILM)
    return figures | {"costs": _costs(models, runtime), "checks": _scores(findings)}
