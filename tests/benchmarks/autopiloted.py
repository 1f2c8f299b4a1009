"""The `worldserve` command, with the autopilot inside flappy-mini's step.

A player's keys still pass through the server, but only the autopilot steers. So the bird flies
among pipes for any client and at any lag, and the frames are those of a real game.
"""

import sys

PROGRAM = [sys.executable, "-m", "tests.benchmarks.autopiloted"]

if __name__ == "__main__":
    from worldserve import cli
    from worldserve.families.pixel.model import PixelModel
    from worldserve.model.interface import Action
    from worldserve.recording.flappy.autopilot import Autopilot

    step = PixelModel.step

    def choose(world):
        if not hasattr(world, "pilot"):
            world.pilot = Autopilot(tuple(action for _, action in world.recent))
        return Action(frozenset(["flap"] * world.pilot(world.recent[-1][0])))

    def steered(model, slots, _):
        return step(model, slots, [choose(model._worlds[slot]) for slot in slots])

    PixelModel.step = steered
    cli.main()
