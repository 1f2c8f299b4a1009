"""What `compress` does to small teachers: `python -m tests.benchmarks.compression PROOF FOLDER`.

`passes` counts the variety and the blends in a game of chance, and `blocks` tries the probe's
choice of blocks against others. A step that is done is not repeated.
"""

import argparse
import json
import random
from collections import Counter
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np

from tests.benchmarks.own_games import worldserve
from tests.processes import figures
from tests.recording import pachinko
from worldserve.cli.options import print_figures
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.training.compress import student_recipe
from worldserve.families.pixel.training.recipes import Teacher
from worldserve.families.pixel.training.run import Run
from worldserve.measure.bench import speeds_in_turns
from worldserve.model.registry import load_for_timing
from worldserve.recording.checks.replays import errors_ahead
from worldserve.recording.dreams import CHECK_SEED, Dreamer, Plan
from worldserve.recording.episodes import Recording
from worldserve.recording.games import game_for
from worldserve.recording.players import script_player
from worldserve.runtime.device import Runtime

TEACHER = {
    "preset": "flappy-mini",
    "passes": 8,
    "steps": 4000,
    "batch": 16,
    "window": 4,
    "ungraded_frames": 1,
    "pure_noise_share": 0.1,
    "outputs": [],
    "average_decay": 0.99,
    "network": {"patch": 4, "width": 64, "depth": 3, "heads": 2, "memory": 2, "die_faces": 0},
    "stages": [{"share": 1, "rate": 0.004, "warm_up": 50}],
}
DEEP = TEACHER | {"passes": 1, "pure_noise_share": 1, "steps": 1200}
DEEP["network"] = TEACHER["network"] | {"depth": 10}
KEPT, RECOVERY_STEPS, RANDOM_CHOICES = 4, 100, 4
PLACES, SEEDS = 8, 512


def trained(folder, name, recipe, chance, seed):
    games, world = folder / f"{name}-games", folder / name
    if not games.exists():
        flags = f"--env-arg chance={chance} --size {pachinko.SIZE} --frames 40000 --game-frames 100"
        worldserve("record", games, "--env", pachinko.ID, *flags.split(), "--workers", 1)
    if not world.exists():
        (file := folder / f"{name}.json").write_text(json.dumps(recipe))
        worldserve("train", games, world, "--recipe", file, "--seed", seed)
    return games, world


def real_games(count, chance):
    game = game_for(pachinko.ID, pachinko.SIZE, {"chance": chance})
    env = game.make_env()
    rngs = (np.random.default_rng([CHECK_SEED, number]) for number in range(count))
    return game.rules, [game.play(env, rng, 101) for rng in rngs]


def outcomes(dreamer, game, at):
    """The effective number, exp(entropy), of the possible next frames that many seeds draw."""
    past = game[at - dreamer.context : at]
    plans = (Plan(past, script_player(game[at : at + 1]), 1) for _ in range(SEEDS))
    balls = (pachinko.read(drawn.frames[0]) for drawn in dreamer.dream(plans))
    before = pachinko.read(past.frames[-1])
    counts = Counter(ball for ball in balls if ball and pachinko.may_follow(ball, before))
    shares = np.array(list(counts.values())) / max(1, counts.total())
    return np.exp(-(shares * np.log(shares)).sum()) if counts else 0


def fewer_passes(options):
    folder, minutes = options.folder, options.minutes
    games, teacher = trained(folder, "teacher", TEACHER, "true", options.seed)
    worlds = {"teacher": (teacher, [])}
    for passes in (1, 2):
        student = folder / f"student-{passes}"
        flags = "--passes", passes, "--minutes", minutes / passes, "--games", 8
        worldserve("compress", teacher, games, student, *flags)
        worlds[f"student, passes={passes}"] = student, []
        worlds[f"teacher, passes={passes}"] = teacher, [f"passes={passes}"]
    runtime, (rules, real) = Runtime.choose("cpu"), real_games(64, True)
    models = [load_for_timing(str(path), runtime, changes) for path, changes in worlds.values()]
    for model in models:
        model.warm_up()
    speeds, rows = speeds_in_turns(models, runtime, 1), []
    for number, (name, model) in enumerate(zip(worlds, models, strict=True)):
        dreamer, row = Dreamer(model, rules), {"world": name, "runs_on": model.runs_on}
        for event, at in (("bounces_of_2", 3), ("new_balls_of_16", pachinko.CELLS - 1)):
            row[event] = float(np.mean([outcomes(dreamer, game, at) for game in real[:PLACES]]))
        played = [list(map(pachinko.read, drawn.frames)) for drawn in dreamer.replay(real)]
        row["blended"] = float(np.mean([ball is None for balls in played for ball in balls]))
        moves = [(b, a) for balls in played for a, b in pairwise(balls) if a and b]
        row["illegal"] = float(np.mean([not pachinko.may_follow(*m) for m in moves] or np.nan))
        rows.append(row | {f"fps_{batch}": each[number] for batch, each in speeds.items()})
    return rows


def fewer_blocks(options):
    folder = options.folder
    games, teacher = trained(folder, "deep", DEEP, "false", options.seed)
    flags = "--blocks", KEPT, "--steps", RECOVERY_STEPS, "--games", 2, "--decisions", 0
    ranking = figures("compress", teacher, games, folder / "probed", *flags)["ranking"]
    order = [row["block"] for row in ranking]
    ends = 0, len(order) - 1
    inner, spare = [block for block in order if block not in ends], KEPT - len(ends)
    choices = [
        ("compress", [row["block"] for row in ranking if row["kept"]]),
        ("the ends and the bottom", [*ends, *inner[-spare:]]),
        ("the bottom", order[-KEPT:]),
    ]
    rng = random.Random(0)
    for pick in rng.sample(list(combinations(sorted(inner), spare)), RANDOM_CHOICES):
        choices.append(("the ends and any", [*ends, *pick]))
    choices += [("any", rng.sample(sorted(order), KEPT)) for _ in range(RANDOM_CHOICES)]
    source, runtime, rows = load_checkpoint(str(teacher)), Runtime.choose("cpu"), []
    recording, (rules, real) = Recording(games, 1 << 25), real_games(64, False)
    for name, blocks in choices:
        kept = tuple(sorted(blocks))
        recipe = student_recipe(
            source.config, 1, Teacher(kept_blocks=kept), recording, on_gpu=False
        )
        recipe = recipe.model_copy(update={"steps": RECOVERY_STEPS})
        student = folder / "-".join(map(str, ["kept", *kept]))
        list(Run(recording, student, recipe, runtime, 0, source).train(None, np.inf))
        dreamer = Dreamer(load_for_timing(str(student), Runtime(runtime.device)), rules)
        errors = {f"error_{n}_ahead": errors_ahead(dreamer, real, n)[0].model for n in (1, 10)}
        rows.append({"choice": name, "kept": kept} | errors)
    print_figures({"ranking": ranking}, as_json=False)
    return rows


def main():
    proofs = {"passes": fewer_passes, "blocks": fewer_blocks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("proof", choices=proofs)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=10, help="for the student of one pass")
    parser.add_argument("--seed", type=int, default=0, help="of the teacher")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print_figures({"rows": proofs[options.proof](options)}, as_json=False)


if __name__ == "__main__":
    main()
