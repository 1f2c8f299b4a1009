"""The report of `compress`: a teacher and its student, side by side."""

import logging
from pathlib import Path

import numpy as np

from worldserve.errors import WorldserveError
from worldserve.measure.bench import speeds_in_turns
from worldserve.model.family import Figures, Progress
from worldserve.model.registry import find, load_for_timing
from worldserve.recording.checks.evaluation import Check, Effort, game_check, recording_check
from worldserve.recording.dreams import Dreamer
from worldserve.recording.episodes import Recording
from worldserve.runtime.device import Runtime
from worldserve.video import VideoFile

FILM, TIMED_SECONDS = "comparison.gif", 1

log = logging.getLogger(__name__)


def _check_for(teacher: str, recording: Path, effort: Effort) -> Check:
    found, stored = find(teacher), Recording(recording, cache_bytes=0)
    own = found.family.game(found.config)
    if own.environment:
        try:
            return game_check(own.environment, {}, stored.header.size, own, effort)
        except WorldserveError as error:  # a machine that trains need not have the game
            log.warning("comparing on the recording's held-out games, as we %s", error)
    return recording_check(stored, effort)


def compare(
    teacher: str, student: Path, recording: Path, runtime: Runtime, effort: Effort, show: Progress
) -> Figures:
    check = _check_for(teacher, recording, effort)
    models = [load_for_timing(name, runtime) for name in (teacher, str(student.resolve()))]
    findings = []
    for number, (name, model) in enumerate(zip(("teacher", "student"), models, strict=True)):

        def report(done: float, doing: str, number: int = number, name: str = name) -> None:
            show((number + done) / 2, f"{name}, {doing}")

        model.warm_up()
        findings.append(check.run(Dreamer(model, check.rules, report)))
    costs = {
        f"frames/s at batch {batch}": speeds
        for batch, speeds in speeds_in_turns(models, runtime, TIMED_SECONDS).items()
    }
    costs["memory a session, MB"] = [model.session_bytes / 1e6 for model in models]
    scores: dict[str, Figures] = {}
    for name, found in zip(("teacher", "student"), findings, strict=True):
        for row in found.rows:
            blank = {
                "check": row.check,
                "teacher": None,
                "student": None,
                "real_game": row.real_game,
            }
            scores.setdefault(row.check, blank)[name] = row.model
    figures: Figures = {
        "teacher_runs_on": models[0].runs_on or str(runtime),
        "student_runs_on": models[1].runs_on or str(runtime),
        "costs": [
            {"cost": name, "teacher": theirs, "student": ours, "ratio": ours / theirs}
            for name, (theirs, ours) in costs.items()
        ],
        "checks": list(scores.values()),
    }
    films = [found.video for found in findings if found.video is not None]
    if len(films) == 2:  # each has the same real game on its left
        length = min(map(len, films))
        parts = films[0][:length], np.split(films[1][:length], 2, axis=2)[1]
        film = VideoFile(student / FILM)
        film.write(np.concatenate(parts, axis=2), check.rules.fps, 3 * check.rules.aspect)
        figures["film"] = str(student / FILM)
    return figures
