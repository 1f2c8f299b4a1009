import json
import math
import subprocess

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.families.pixel.worlds import script, small_checkpoint
from tests.processes import TORCHRUN, WORLDSERVE, figures, run, wait_until
from tests.recording import pachinko
from tests.stored.test_version_1 import STORED
from worldserve.cli.options import progress
from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import Checkpoint, load_checkpoint
from worldserve.families.pixel.config import NetworkConfig, PixelConfig
from worldserve.families.pixel.controls import control_sizes
from worldserve.families.pixel.frames import mix
from worldserve.families.pixel.plain import PlainStreamer
from worldserve.families.pixel.serving import model_for
from worldserve.families.pixel.training.compress import blocks_to_keep, compress
from worldserve.families.pixel.training.recipes import RECIPES
from worldserve.families.pixel.training.run import STATE_FILE, Run
from worldserve.families.pixel.training.streams import Moves, Streams
from worldserve.model.family import CompressRequest
from worldserve.model.interface import Start
from worldserve.recording.episodes import Recording
from worldserve.recording.recorder import record
from worldserve.runtime.device import Runtime

CPU = Runtime(torch.device("cpu"))
BRIEF = ["--games", 2, "--frames", 20, "--decisions", 0, "--no-compile", "--device", "cpu"]


def compressed(
    teacher, recording, folder, passes=None, blocks=None, steps=2, device="cpu", minutes=None
):
    request = CompressRequest(
        *(recording, folder, steps, 4, minutes, 1e9, device, False, 0),
        progress=lambda quiet: progress("", quiet=True),
        teacher=str(teacher),
        passes=passes,
        blocks=blocks,
        show=(shown := {}).update,
    )
    return compress(request) | shown


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    folder = tmp_path_factory.mktemp("games")
    list(record(folder, pachinko.ID, size=pachinko.SIZE, frames=1600, seed=0, workers=1))
    return folder


def train_teacher(games, folder, preset, passes, **sizes):
    recipe = RECIPES[preset]
    sizes = {"patch": 8, "width": 32, "depth": 4, "heads": 1, "memory": 2} | sizes
    changes = {"network": recipe.network.model_copy(update=sizes), "passes": passes, "steps": 20}
    list(Run(games, folder, recipe.model_copy(update=changes), CPU, 0).train(None, 1e9))
    return folder


@pytest.fixture(scope="module")
def teacher(games, tmp_path_factory):
    return train_teacher(games, tmp_path_factory.mktemp("teacher"), "tiny", 4)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [{}, {"predicts": "frame", "centred": True, "die_faces": 3}])
def test_a_batch_of_streams_draws_what_the_reference_does(device, sizes):
    checkpoint = small_checkpoint(**sizes)
    config, network = checkpoint.config, checkpoint.network.to(device)
    streams = Streams(network, config.network, device)
    plain = [PlainStreamer(network, config) for _ in range(2)]
    torch.manual_seed(0)
    for _ in range(7):  # longer than the memory
        noise, more = torch.randn(
            2, 2, config.network.tokens, config.network.patch_values, device=device
        )
        actions = torch.randint(2, (2,), device=device)
        faces = torch.randint(config.network.die_faces + 1, (2,), device=device)
        moves = Moves(actions, faces, torch.zeros(2, 0, device=device))
        frames = streams.draw(noise, config.passes, moves)[0].clamp(-1, 1)
        levels = torch.full((2,), config.context_noise, device=device)
        streams.push(mix(frames, more, config.context_noise), levels, moves)
        for row, streamer in enumerate(plain):
            wanted = streamer.draw(actions[row], faces[row], noise[row])
            torch.testing.assert_close(frames[row], wanted, atol=2e-4, rtol=0)
            streamer.push(frames[row], actions[row], more[row])


@given(st.lists(st.floats(0, 1), min_size=4, max_size=20), st.integers(1, 20), st.booleans())
def test_the_ends_are_kept_and_no_long_run_is_dropped(shares, count, has_history):
    first, depth = 1 + has_history, len(shares)
    count = min(max(count, first + 1), depth)
    sizes = NetworkConfig(depth=depth, stacked=has_history, history=16 * has_history)
    kept = blocks_to_keep(shares, count, PixelConfig.model_construct(network=sizes))
    assert len(set(kept)) == count and {*range(first), depth - 1} <= set(kept)
    if runs := count - first - 1:
        assert max(shares[n] for n in kept[first:-1]) == max(shares[first:-1])
        assert max(np.diff(kept)) <= 2 * math.ceil((depth - first - 1) / runs)
    if not has_history:
        assert blocks_to_keep(shares, 1, PixelConfig.model_construct(network=sizes)) == (depth - 1,)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [{}, {"stacked": True, "history": 6, "querying_blocks": 1}])
def test_a_block_that_does_nothing_is_dropped_at_no_loss(device, sizes, tmp_path):
    recording = STORED / "recording"
    header = Recording(recording, 0).header
    config = small_checkpoint(passes=1).config.model_dump() | {"world": header.world}
    config["network"] |= {"size": header.size, "patch": header.size // 4, "depth": 4} | sizes
    config["network"] |= control_sizes(header.world, "stacked" in sizes)
    source = Checkpoint.random(PixelConfig.model_validate(config))
    for weights in source.network.blocks[1].ada.parameters():
        weights.zero_()
    source.write(tmp_path / "teacher")
    found = compressed(tmp_path / "teacher", recording, tmp_path / "new", None, 3, 1, str(device))
    assert found["ranking"][-1] == {"block": 1, "share_of_sensitivity": 0, "kept": False}
    assert sum(row["share_of_sensitivity"] for row in found["ranking"]) == pytest.approx(1)
    ((_, first_loss, _),) = torch.load(tmp_path / "new" / STATE_FILE)["history"]
    assert first_loss < (0.1 if sizes else 1e-4)  # a stacked network's has a term for its gates
    student = load_checkpoint(str(tmp_path / "new")).network
    for ours, theirs in zip(student.blocks, (0, 2, 3), strict=True):
        wanted = source.network.blocks[theirs].qkv.weight
        torch.testing.assert_close(ours.qkv.weight, wanted, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_a_killed_run_resumes_exactly_and_reports_both_worlds(games, teacher, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    before = {path: path.read_bytes() for path in teacher.iterdir()}
    flags = ["--passes", 1, "--blocks", 3, "--steps", 60, "--batch", 4, *BRIEF]
    report = figures("compress", teacher, games, whole, *flags)
    command = [*WORLDSERVE, "compress", teacher, games, killed, *flags, "--save-seconds", 0]
    with subprocess.Popen(list(map(str, command))) as process:
        wait_until((killed / STATE_FILE).exists, 120)
        process.kill()
    assert figures("compress", teacher, games, killed, *flags)["checks"] == report["checks"]
    weights = [(each / "weights.safetensors").read_bytes() for each in (whole, killed)]
    assert weights[0] == weights[1]
    assert before == {path: path.read_bytes() for path in teacher.iterdir()}
    held_out = [loss for _, _, loss in torch.load(killed / STATE_FILE)["history"] if loss]
    assert held_out[-1] < held_out[0]

    costs = {row["cost"]: row["ratio"] for row in report["costs"]}
    assert costs["memory a session, MB"] == pytest.approx(3 / 4) and len(costs) == 3
    checks = {row["check"]: row for row in report["checks"]}
    variety = checks["variety: pixel difference of two seeds, 10 ahead"]
    assert variety["teacher"] > 0 and variety["student"] > 0
    with PIL.Image.open(report["film"]) as film:
        assert 2.5 < film.width / film.height < 3  # three panels under their captions

    assert "only `worldserve compress`" in run("train", games, whole).stderr
    with pytest.raises(WorldserveError, match="begun with --passes 1 --blocks 3"):
        compressed(teacher, games, whole, passes=1, blocks=2)


@pytest.mark.slow
def test_a_finished_run_trains_on_only_if_it_is_given_more(games, teacher, tmp_path):
    def steps(**budget):
        return compressed(teacher, games, tmp_path, passes=1, **{"steps": None} | budget)["steps"]

    done = steps(minutes=0.001)
    assert steps() == done
    assert steps(steps=done + 3) == steps() == done + 3


@pytest.mark.slow
def test_one_pass_of_a_centred_student_depends_on_the_noise(games, teacher, tmp_path):
    compressed(teacher, games, tmp_path, passes=1)

    def depends(checkpoint):
        one_pass = checkpoint.config.model_copy(update={"passes": 1})
        streamer, zero = PlainStreamer(checkpoint.network, one_pass), torch.tensor(0)
        one, other = (streamer.draw(zero, zero, noise) for noise in torch.randn(2, 4, 192))
        return (one - other).abs().max() > 1e-3

    assert depends(load_checkpoint(str(tmp_path))) and not depends(load_checkpoint(str(teacher)))


@pytest.mark.slow
def test_a_save_and_its_score_continue_on_the_student_of_the_bundled_world(recording, tmp_path):
    compressed("flappy-mini", recording, tmp_path, blocks=3, steps=1)
    teacher, student = (
        model_for(load_checkpoint(name), CPU, 1) for name in ("flappy-mini", str(tmp_path))
    )
    assert student.description.info == teacher.description.info
    teacher.open(0, Start(3))
    for action in script(0, 5):
        ((last,),) = teacher.advance([0], [action])
    first = student.open(0, Start(save=teacher.save(0)))[1]
    assert (first.image == last.image).all() and (first.index, first.info) == (5, last.info)
    ((following,),) = student.advance([0], [action])
    assert following.index == 6


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "passes"), [("tiny", 2), ("small", 1)])
def test_two_ranks_train_one_student(games, tmp_path, preset, passes):
    teacher = train_teacher(games, tmp_path / "teacher", preset, passes)
    flags = ["--passes", 1, "--blocks", 3, "--steps", 10, "--batch", 4, *BRIEF, "--json"]
    command = [*TORCHRUN, "compress", teacher, games, tmp_path / "two", *flags]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout[result.stdout.index("{") :])["steps"] == 10  # printed once
    compressed(teacher, games, tmp_path / "one", 1, 3, 10)
    one, two = (load_checkpoint(str(tmp_path / name)).network.out.weight for name in ("one", "two"))
    assert (one - two).norm() > 0.01 * one.norm()  # the second rank's windows counted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "asked", "error"),
    [
        (None, {}, "ask for fewer"),
        (None, {"passes": 4, "blocks": 4}, "ask for fewer"),
        (None, {"passes": 5, "blocks": 2}, "no more of either"),
        (None, {"blocks": 5}, "no more of either"),
        ("flappy-mini", {"blocks": 2}, "shows 'FlappyBird-v0'"),
        ("random:diamond-atari-tiny", {"blocks": 1}, "not a pixel world"),
    ],
)
def test_what_cannot_be_done_is_refused(games, teacher, tmp_path, name, asked, error):
    with pytest.raises(WorldserveError, match=error):
        compressed(name or teacher, games, tmp_path / "new", **asked)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_a_teacher_is_never_written_over(games, teacher):
    with pytest.raises(WorldserveError, match="new folder"):
        compressed(teacher, games, teacher, passes=1)
