from dataclasses import replace

import typer

from worldserve.cli import options


def check(
    model: options.Model = options.DEFAULT_MODEL,
    set_: options.Set = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = True,
    threads: options.ServingThreads = None,
    json: options.Json = False,
) -> None:
    """Test a model before it is served. Each failure says what to change."""
    from worldserve.model.check import check_model
    from worldserve.model.interface import SlotModel
    from worldserve.model.registry import load_for_timing
    from worldserve.runtime.device import Runtime, leave_cores_free

    leave_cores_free(threads)
    runtime = Runtime.choose(device, precision, compile=compile)

    def load(as_served: bool) -> SlotModel:
        chosen = runtime if as_served else replace(runtime, compile=False)
        return load_for_timing(model, chosen, set_ or (), at_least=2)

    findings = []
    for finding in check_model(load):
        findings.append(finding)
        if not json:
            print(f"{finding.result:8}{finding.check}: {finding.detail}", flush=True)
    passed = all(finding.result != "failed" for finding in findings)
    if json:
        checks = [finding._asdict() for finding in findings]
        options.print_figures({"model": model, "passed": passed, "checks": checks}, json)
    raise typer.Exit(0 if passed else 1)
