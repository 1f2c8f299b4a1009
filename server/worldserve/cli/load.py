import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from worldserve.addresses import split_token
from worldserve.cli import options
from worldserve.errors import WorldserveError


def load(
    address: options.Address = "localhost:50051",
    sessions: Annotated[int, typer.Option(min=1, max=5_000, help="Real-time players.")] = 4,
    seconds: Annotated[float, typer.Option(min=0.5, max=86_400, help="Measured, a trial.")] = 10,
    ramp: Annotated[float, typer.Option(min=0, help="Seconds over which players join.")] = 1,
    churn: Annotated[
        float | None, typer.Option(min=0.1, help="Replace players after this long, on average.")
    ] = None,
    find_capacity: Annotated[
        bool, typer.Option("--find-capacity", help="Search from --sessions for the most that pass.")
    ] = False,
    max_sessions: Annotated[int, typer.Option(min=1, max=5_000, help="Ends the search.")] = 512,
    min_on_time: Annotated[float, typer.Option(min=0, max=1, help="The target.")] = 0.99,
    codec: Annotated[
        Literal["jpeg", "png", "webp", "raw", "video"],
        typer.Option(help="The page uses video where it can."),
    ] = "jpeg",
    backups: Annotated[bool, typer.Option(help="Players ask for them, as the page does.")] = True,
    tls: options.Tls = False,
    tls_ca: options.TlsCa = None,
    report: Annotated[Path, typer.Option(help="For load.json and load.png.")] = Path("reports"),
    json: options.Json = False,
) -> None:
    """Load-test a deployment, with the link's token or WORLDSERVE_TOKEN. Exits with 1 on a miss."""
    import uvloop

    from worldserve.measure import load as tester
    from worldserve.measure.players import Target

    given = Target(*split_token(address), tls, tls_ca, codec, backups)
    plan = tester.Plan(seconds, ramp, churn, min_on_time)
    report.mkdir(parents=True, exist_ok=True)

    async def run() -> tuple[float, list[tester.Figures]]:
        target = await given.located()
        rhythm = await tester.find_rhythm(target)

        async def trial(count: int) -> tester.Figures:
            with options.progress(f"{count} player{'s' * (count != 1)}") as show:
                return await tester.run_trial(target, count, rhythm, plan, show)

        if find_capacity:
            return rhythm.period, await tester.find_capacity(trial, sessions, max_sessions)
        return rhythm.period, [await trial(sessions)]

    period, trials = uvloop.run(run())
    from worldserve.measure.report import write_report

    summary = max(trials, key=lambda trial: trial["sessions"] * (1 if trial["passed"] else -1))
    if find_capacity:
        summary = summary | {"capacity": summary["sessions"] * summary["passed"], "trials": trials}
    write_report(report, summary, trials, period)
    brief = ("sessions", "on_time", "key_to_frame_p99_ms", "tick_to_frame_p99_ms", "passed")
    shown = {"trials": [{name: trial[name] for name in brief} for trial in trials]}
    options.print_figures(summary | shown if find_capacity and not json else summary, json)
    if doubtful := [t["sessions"] for t in trials if t["tester_was_bottleneck"]]:
        print(
            "The tester paused or filled its core in the trials of size "
            f"{', '.join(map(str, doubtful))}, "
            "so some late frames may be its own.",
            file=sys.stderr,
        )
    if not summary["passed"]:
        raise WorldserveError(
            f"{summary['on_time']:.2%} were on time, and the target is {min_on_time:.2%}"
        )
