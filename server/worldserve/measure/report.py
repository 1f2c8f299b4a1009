"""A load test's report: its figures, and latency against players."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from worldserve.measure.load import Figures


def write_report(folder: Path, summary: Figures, trials: list[Figures], period: float) -> None:
    (folder / "load.json").write_text(json.dumps(summary, indent=2))
    trials = sorted(trials, key=lambda trial: trial["sessions"])
    players = [trial["sessions"] for trial in trials]
    figure = Figure(figsize=(7, 6), layout="constrained")
    latency, share = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    for name, colour in (("key_to_frame", "C0"), ("tick_to_frame", "C1")):
        for rank, style in (("p50", "o-"), ("p99", "^--")):
            values = [trial[f"{name}_{rank}_ms"] for trial in trials]
            latency.plot(
                players, values, style, color=colour, label=f"{name.replace('_', ' ')}, {rank}"
            )
    latency.axhline(period * 1e3, color="grey", linewidth=1, label="one period")
    latency.set(ylabel="ms", ylim=(0, None))
    latency.legend()
    share.plot(players, [100 * trial["on_time"] for trial in trials], "o-", color="C2")
    share.set(xlabel="players", ylabel="on time, %")
    share.xaxis.get_major_locator().set_params(integer=True)
    figure.savefig(folder / "load.png")
