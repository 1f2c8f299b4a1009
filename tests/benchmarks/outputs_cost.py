"""What flappy-mini's named numbers cost a step: `python -m tests.benchmarks.outputs_cost`.

Steps with and without the readout take turns, so that both meet the same load on the machine.
"""

import statistics
import sys

from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.model import PixelModel
from worldserve.model.timing import open_copies, time_step
from worldserve.runtime.device import Runtime, leave_cores_free

FRAMES = 1200


def main(name="flappy-mini"):
    leave_cores_free(None)
    checkpoint = load_checkpoint(name)
    runtime = Runtime.choose("cpu")
    models = [PixelModel(each, runtime, 12) for each in (checkpoint.without_outputs(), checkpoint)]
    for model in models:
        model.warm_up()
        open_copies(model)
    for batch in (1, models[0].max_batch):
        pairs = [[time_step(each, batch)[1] for each in models] for _ in range(FRAMES // batch)]
        without = statistics.median(plain for plain, _ in pairs)
        added = statistics.median(read / plain - 1 for plain, read in pairs)
        print(f"{models[1].runs_on}, batch {batch}: {without * 1e3:.2f} ms without, {added:+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
