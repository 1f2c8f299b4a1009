"""Plays a world's costliest moves in every slot, with all but 24 GB of the GPU taken away."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from worldserve.model.interface import Action, Start
from worldserve.model.registry import load_model
from worldserve.runtime.device import Runtime

CARD_BYTES = 23e9  # what a 24 GB card has left beside CUDA's own context


def main(name, tiny):
    runtime = Runtime.choose(compile=not tiny)
    spare = max(0, int(torch.cuda.mem_get_info()[0] - CARD_BYTES)) if runtime.on_gpu else 0
    ballast = torch.empty(spare, dtype=torch.uint8, device=runtime.device)
    model = load_model(name, runtime, 2 if tiny else None)
    model.warm_up()
    world = model.description
    video = Start(images=(np.zeros((world.height, world.width, 3), np.uint8),) * world.start_images)
    with ThreadPoolExecutor(1) as encoder:
        start = encoder.submit(model.prepare, video)
        for slot in range(model.slots):
            model.open(slot, start.result())
            start = encoder.submit(model.prepare, video)  # beside the steps, as in a server
            for action in (Action(), Action(), Action(prompt="at night")):
                assert model.advance([slot], [model.prepare(action)])[0]
        start.result()
    peak = torch.cuda.max_memory_reserved() - ballast.nbytes if runtime.on_gpu else 0
    print(json.dumps({"slots": model.slots, "peak_reserved_gb": peak / 1e9}))


if __name__ == "__main__":
    main(sys.argv[1], "--tiny" in sys.argv)
