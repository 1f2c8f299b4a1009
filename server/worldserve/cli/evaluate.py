from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from worldserve.cli import options
from worldserve.cli.record import EnvArguments, read_env_arguments
from worldserve.errors import CheckpointError, WorldserveError
from worldserve.extras import needs_extra


def evaluate(
    model: options.Model = options.DEFAULT_MODEL,
    recording: Annotated[
        Path | None, typer.Option(help="Check against its held-out games, in place of a real game.")
    ] = None,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="The world was trained on none of the recording.")
    ] = False,
    env: Annotated[
        str | None, typer.Option(help="A Gymnasium id, if the world names none.")
    ] = None,
    env_arg: EnvArguments = None,
    policy: Annotated[
        str | None, typer.Option(help="FILE.py:NAME, the reference policy for ranking actions.")
    ] = None,
    games: options.Games = options.DEFAULT_GAMES,
    frames: options.GameFrames = options.DEFAULT_GAME_FRAMES,
    decisions: options.Decisions = options.DEFAULT_DECISIONS,
    horizon: Annotated[
        int, typer.Option(min=1, max=1_000, help="Frames played on from each of them.")
    ] = 30,
    video: Annotated[Path, typer.Option(help="The real game beside the model.")] = Path(
        "reports/eval.gif"
    ),
    passes: Annotated[int | None, typer.Option(min=1, help="In place of the checkpoint's.")] = None,
    changes: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = True,
    fp8_linears: options.Fp8Linears = False,
    fp8_shelf: options.Fp8Shelf = False,
    json: options.Json = False,
) -> None:
    """Check how a world plays, on the serving path, against games that it has never seen."""
    with needs_extra("train"):
        from worldserve.model.registry import find, load_for_timing
        from worldserve.recording.checks import evaluation
        from worldserve.recording.dreams import Dreamer
        from worldserve.recording.episodes import Recording
        from worldserve.runtime.device import Runtime
        from worldserve.video import VideoFile
    video_file = VideoFile(video)
    if recording and (env or env_arg or policy):
        raise WorldserveError(
            "--env, --env-arg and --policy need a real game: leave out --recording"
        )
    stored = Recording(recording, cache_bytes=0) if recording else None

    runtime = Runtime.choose(
        device, precision, compile=compile, fp8_linears=fp8_linears, fp8_shelf=fp8_shelf
    )
    changes = [*(changes or ()), *([f"passes={passes}"] if passes else ())]
    served, own = load_for_timing(model, runtime, changes), None
    with suppress(CheckpointError):  # it is code, or of a family that is not trained on games
        found = find(model)
        own = found.family.game(found.config)
    if not (stored or env or (own and own.environment)):
        raise WorldserveError(
            f"{model} names no game to be checked against: give --recording or --env"
        )
    effort = evaluation.Effort(games, frames, decisions, horizon)
    if stored:
        check = evaluation.recording_check(stored, effort, unseen)
    else:
        environment, size = env or (own and own.environment) or "", served.description.width
        arguments = read_env_arguments(env_arg)
        check = evaluation.game_check(environment, arguments, size, own, effort, policy)
    rules = check.rules
    dreamer = Dreamer(served, rules)  # which refuses another game before the slow warm-up
    name, error = served.description.name, served.warm_up()  # which may rule out 8 bits
    figures = {"model": name, "runtime": served.runs_on or str(runtime), "reference_error": error}
    with options.progress(name) as dreamer.report:
        findings = check.run(dreamer)
    if findings.video is not None:
        video_file.write(findings.video, rules.fps, 2 * rules.aspect)
        figures["video"] = str(video)
    options.print_figures(figures | {"checks": [row._asdict() for row in findings.rows]}, json)
