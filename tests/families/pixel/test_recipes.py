"""Choosing and changing recipes, and passing a large recording through a small pool."""

import json
import tracemalloc

import numpy as np
import pytest
import torch

from tests.families.pixel import corridor
from tests.processes import run
from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.training import data
from worldserve.families.pixel.training.choice import choose_recipe, find_recipe, preset_text
from worldserve.families.pixel.training.fitting import fit_config
from worldserve.families.pixel.training.muon import WideMuon
from worldserve.families.pixel.training.recipes import RECIPES
from worldserve.families.pixel.training.run import Run, begun_run
from worldserve.model.game_rules import GameRules
from worldserve.recording.episodes import Episode, Header, Recording, write_episode, write_header
from worldserve.recording.games import game_for
from worldserve.runtime.device import Runtime

CPU = Runtime(torch.device("cpu"))


def from_file(folder, size=128, **fields):
    (folder / "recipe.json").write_text(json.dumps(fields))
    return find_recipe(str(folder / "recipe.json"), size)


def numbered_recording(folder, lengths, size=16):
    """A frame's first pixel holds its game's number, and its own in two bytes."""
    write_header(folder, Header(size=size, world=GameRules(title="Numbered", keys=())))
    for number, length in enumerate(lengths):
        frames = np.zeros((length, size, size, 3), np.uint8)
        frames[:, 0, 0] = [(number, *divmod(at, 256)) for at in range(length)]
        write_episode(folder, number, Episode(frames, np.zeros(length)))
    return Recording(folder, cache_bytes=0)


def sampler(recording, preset, window, most_bytes):
    game = game_for("", size := recording.header.size)
    config = fit_config("new", find_recipe(preset, size), recording, game, None)
    return data.WindowSampler(recording.games, game, config, window, CPU.device, most_bytes)


def places(windows):
    game, high, low = windows.frames[:, :, 0, 0].long().unbind(-1)
    return game, 256 * high + low


def test_a_file_changes_a_few_fields_of_a_preset(tmp_path):
    recipe = from_file(tmp_path, preset="small", batch=5, network={"depth": 3})
    small = RECIPES["small"]
    assert (recipe.batch, recipe.network.depth) == (5, 3)
    assert (recipe.stages, recipe.network.width) == (small.stages, small.network.width)


@pytest.mark.parametrize("name", RECIPES)
def test_a_printed_preset_is_a_file_that_gives_it_back(tmp_path, name):
    assert (
        from_file(tmp_path, **json.loads(preset_text(name))).model_dump()
        == RECIPES[name].model_dump()
    )


@pytest.mark.slow
def test_printing_a_preset_needs_no_folders():
    assert run("train", "--print-recipe", "small").stdout == preset_text("small") + "\n"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"preset": "tiny", "window": 3, "ungraded_frames": 3}, "leaves no frame of the window"),
        ({"preset": "tiny", "network": {"patch": 12}}, r"size \(128\) must be a multiple of patch"),
        ({"preset": "smal"}, "no preset 'smal'"),
        ({"preset": "small", "passes": 2}, "stacked network takes one pass"),
        ({"preset": "small", "bach": 2}, "bach"),
        ({"network": 3}, "JSON objects"),
    ],
)
def test_a_recipe_that_cannot_work_says_why(tmp_path, fields, cause):
    with pytest.raises(WorldserveError, match=cause):
        from_file(tmp_path, **fields)


def test_a_size_that_is_not_the_recordings_is_pointed_out(tmp_path, caplog):
    assert from_file(tmp_path, 64, preset="tiny").network.size == 64
    assert not caplog.text
    assert from_file(tmp_path, 64, preset="tiny", network={"size": 32}).network.size == 64
    assert "network.size of 32" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "size"), [("small", 84), ("tiny", 84), ("small", 37)])
def test_frames_of_any_size_train(tmp_path, preset, size):
    recipe = find_recipe(preset, size).model_copy(update={"steps": 2, "batch": 2})
    list(
        Run(corridor.record(tmp_path / "games", 4, size), tmp_path / "w", recipe, CPU, 0).train(
            None, 1e9
        )
    )
    assert load_checkpoint(str(tmp_path / "w")).start_frames.shape[2:] == (size, size, 3)


def test_the_choice_grows_with_the_time_and_the_recording(tmp_path):
    recording = Recording(corridor.record(tmp_path, 4, 64))

    def chosen(minutes):
        return choose_recipe(recording, CPU, minutes / torch.get_num_threads(), None)

    assert chosen(1).batch < chosen(600).batch
    assert chosen(1e5).network.width == RECIPES["small"].network.width
    recording.games *= 5_000
    assert [chosen(minutes).network.width for minutes in (120, 600, 1e5)] == [64, 128, 256]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["auto", "flappy-mini"])
def test_training_goes_on_from_flappy_mini(recording, tmp_path, preset):
    source = load_checkpoint("flappy-mini")
    recipe = find_recipe(preset, 128, lambda: choose_recipe(Recording(recording), CPU, 1, source))
    recipe = recipe.model_copy(update={"steps": 1, "batch": 1, "window": 3})
    training = Run(recording, tmp_path, recipe, CPU, 0, source)
    assert training._trainer.network.gate.weight.equal(source.network.gate.weight)
    assert training._trainer.step(0) < 0.05


@pytest.mark.slow
def test_a_recording_larger_than_the_pool_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "CPU_POOL_BYTES", 100 * 3 * corridor.SIZE**2)
    games = corridor.record(tmp_path / "games", 60)
    recipe = find_recipe("small", corridor.SIZE).model_copy(update={"steps": 20, "batch": 16})
    list(Run(games, tmp_path / "whole", recipe, CPU, 0).train(None, 1e9))
    next(Run(games, tmp_path / "cut", recipe, CPU, 0).train(None, 0))
    list(Run(games, tmp_path / "cut", begun_run(tmp_path / "cut").recipe, CPU, 0).train(None, 1e9))
    whole, cut = (load_checkpoint(str(tmp_path / name)) for name in ("whole", "cut"))
    assert whole.fingerprint == cut.fingerprint


@pytest.mark.parametrize("most_bytes", [150 * 768, 1 << 30])
def test_the_turns_of_a_pool_offer_every_window_once(tmp_path, most_bytes):
    lengths, window = (3, 5, 700, 90), 5
    pool, seen = sampler(numbered_recording(tmp_path, lengths), "tiny", window, most_bytes), []
    for turn in range(pool.turns):
        pool.hold(turn)
        game, at = places(pool.sample(20_000 // pool.turns, 0, torch.Generator()))
        assert (at.diff() == 1).all()
        assert not game.diff().any()
        seen += set(zip(game[:, -1].tolist(), at[:, -1].tolist(), strict=True))
    ends = [(n, at) for n, length in enumerate(lengths) for at in range(window - 1, length)]
    assert sorted(seen) == ends


def test_a_window_past_its_games_ends_repeats_them(tmp_path):
    pool = sampler(numbered_recording(tmp_path, (2, 2)), "small", 2, 1 << 30)
    windows = pool.sample(9, 0, torch.Generator(), range(-3, 2))
    assert places(windows)[1].tolist() == [[0, 0, 0, 1, 1]] * 9
    assert windows.is_real.tolist() == [[False, False, True, True, False]] * 9


def test_a_long_game_is_never_read_whole(tmp_path):
    recording, room = numbered_recording(tmp_path, (2_000,), size=64), 200 * 3 * 64**2
    tracemalloc.start()
    pool = sampler(recording, "tiny", 5, room)
    for turn in range(pool.turns):
        pool.hold(turn)
        assert pool._columns["frames"].nbytes < 1.2 * room
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * room  # the recording has ten times the room


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_in_fp32_moves_as_torchs_does(shape):
    moved = []
    for kind in (torch.optim.Muon, WideMuon):
        weight, rng = torch.ones(shape, requires_grad=True), torch.Generator().manual_seed(0)
        optimizer = kind([weight], lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
        for _ in range(3):
            weight.grad = torch.randn(shape, generator=rng)
            optimizer.step()
        moved.append(weight.detach() - 1)
    assert (moved[0] - moved[1]).norm() < 0.05 * moved[0].norm()
