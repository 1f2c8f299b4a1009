"""Where a step's time goes, for a lone session and a full batch. Takes a model's name."""

import sys

from torch import profiler

from worldserve.model.registry import load_for_timing
from worldserve.model.timing import open_copies, time_step
from worldserve.runtime.device import Runtime


def main(name, tiny):
    runtime = Runtime.choose(compile=not tiny)
    model = load_for_timing(name, runtime, [])
    model.warm_up()
    open_copies(model)
    for batch in sorted({model.max_batch, 1}, reverse=True):
        time_step(model, batch)
        with profiler.profile() as profile:
            for _ in range(10):
                time_step(model, batch)
        order = "self_device_time_total" if runtime.on_gpu else "self_cpu_time_total"
        print(f"10 steps of {batch} sessions on {runtime}")
        print(profile.key_averages().table(sort_by=order, row_limit=25, max_name_column_width=90))


if __name__ == "__main__":
    main(sys.argv[1], "--tiny" in sys.argv)
