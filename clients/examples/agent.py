"""An agent that taps whenever the bird is low. Usage: agent.py [HOST:PORT]"""

import sys

from worldserve_client import Client

with Client(*sys.argv[1:]) as client, client.open(seed=7, codec="raw") as world:
    while not world.frame.ended and world.frame.index < 300:
        image = world.frame.image
        orange_rows, _ = (
            (image[..., 0] > 170) & (image[..., 1] < 190) & (image[..., 2] < 100)
        ).nonzero()
        world.step(["flap"] if orange_rows.size and orange_rows.mean() > 56 else [])
    print(f"survived {world.frame.index} frames")
