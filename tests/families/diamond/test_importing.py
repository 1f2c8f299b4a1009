import json
import sys
from fnmatch import fnmatch

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.families.diamond.goldens import FOLDER
from tests.goldens import golden_marks
from tests.processes import figures
from worldserve import Action, ImportRequest, Runtime, Start, WorldserveError
from worldserve.families.diamond import emulator
from worldserve.families.diamond.checkpoint import STARTS, WEIGHTS, Checkpoint
from worldserve.families.diamond.family import DiamondFamily
from worldserve.families.diamond.games import ACTIONS
from worldserve.families.diamond.policy import Policy
from worldserve.families.diamond.presets import ATARI, PRESETS
from worldserve.model.registry import load_model
from worldserve.model.settings import changed

CPU = Runtime(torch.device("cpu"))
BREAKOUT, CSGO, SPAWN = "atari_100k/models/Breakout.pt", "csgo/model/csgo.pt", "csgo/spawn/1"


def needs_manifests(test):
    for mark in golden_marks(FOLDER):
        test = mark(test)
    return test


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, value) if path.suffix == ".npy" else torch.save(value, path)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """The published repository's layout, with the tiny presets' sizes."""
    monkeypatch.setattr(emulator, "STEPS", 12)
    repo, rng = tmp_path / "repo", np.random.default_rng(0)
    atari, csgo = (Checkpoint.random(PRESETS[f"diamond-{name}-tiny"]) for name in ("atari", "csgo"))
    atari.networks.actor_critic = Policy(16, 16, 4)
    write(repo / BREAKOUT, atari.networks.state_dict())
    write(repo / CSGO, csgo.networks.state_dict())
    for spawn in (repo / "csgo/spawn/0", repo / SPAWN):
        write(spawn / "low_res.npy", rng.integers(0, 256, (4, 3, 7, 10), np.uint8))
        write(spawn / "full_res.npy", rng.integers(0, 256, (4, 3, 14, 20), np.uint8))
        write(spawn / "act.npy", rng.integers(0, 2, (4, 51)).astype(float))
    return repo


def tiny_sizes(kind):
    tiny = PRESETS[f"diamond-{kind}-tiny"].model_dump(exclude={"format_version"})
    return [
        f"{name}={json.dumps(value)}" for name, value in tiny.items() if type(value) in (int, dict)
    ]


def import_tiny(kind, folder, *changes, **flags):
    flags = {name: str(value) for name, value in flags.items()}
    request = ImportRequest(f"diamond-{kind}", folder, (*tiny_sizes(kind), *changes), **flags)
    return DiamondFamily().import_checkpoint(request)


@needs_manifests
@pytest.mark.slow
def test_a_file_like_the_published_breakout_is_imported_and_plays(tmp_path, monkeypatch):
    monkeypatch.setattr(emulator, "STEPS", 140)
    manifest, folder = json.loads((FOLDER / "manifest-atari.json").read_text()), tmp_path / "new"
    weights = {name: 0.02 * torch.randn(shape) for name, shape in manifest["tensors"].items()}
    write(tmp_path / manifest["file"], weights)
    request = ImportRequest("diamond-atari", folder, ("game=Breakout",), repo=str(tmp_path))
    said = DiamondFamily().import_checkpoint(request)
    counts = manifest["num_parameters"]
    assert said["parameters"] == counts["denoiser"] + counts["rew_end_model"]
    assert (said["game"], said["starts"]) == ("Breakout", 64)
    assert "not known to state a licence" in said["licence"]
    assert all(torch.equal(weights[k], v) for k, v in load_file(folder / WEIGHTS).items())
    model = load_model(str(folder), CPU, 1)
    _, first = model.open(0, Start())
    assert (first.image == (200, 72, 72)).all(axis=2).sum() > 20  # the red row of bricks
    assert model.advance([0], [Action()])[0][0].reward in (-1, 0, 1)


@pytest.mark.slow
def test_the_command_imports_csgo_with_its_spawns(repo, tmp_path):
    sizes = [f"--set={change}" for change in tiny_sizes("csgo")]
    assert (
        figures("import", "diamond-csgo", tmp_path / "new", "--repo", repo, *sizes)["starts"] == 2
    )
    model = load_model(str(tmp_path / "new"), CPU, 1)
    _, first = model.open(0, Start(seed=3))
    assert np.array_equal(
        first.image, np.load(repo / SPAWN / "full_res.npy")[-1].transpose(1, 2, 0)
    )
    state = model.runner.pool.get(0)
    assert np.array_equal(state["frames"], np.load(repo / SPAWN / "low_res.npy"))
    assert np.array_equal(state["actions"], np.load(repo / SPAWN / "act.npy")[:3])


@pytest.mark.parametrize(("kind", "changes"), [("atari", ["game=Breakout"]), ("csgo", [])])
def test_only_what_is_needed_is_asked_of_the_hub(kind, changes, repo, tmp_path, monkeypatch):
    files, asked = [str(path.relative_to(repo)) for path in repo.rglob("*.*")], set()

    def download(name, allow_patterns):
        assert name == "eloialonso/diamond"
        asked.update(f for f in files if any(fnmatch(f, glob) for glob in allow_patterns))
        return repo

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    import_tiny(kind, tmp_path / "new", *changes)
    assert asked == {file for file in files if file.startswith(kind)}


def edit(file, change):
    return lambda repo: write(repo / file, change(torch.load(repo / file)))


def cut_short(file):
    return lambda repo: (repo / file).write_bytes((repo / file).read_bytes()[:200])


def without(part):
    return edit(BREAKOUT, lambda tensors: {k: v for k, v in tensors.items() if part not in k})


@pytest.mark.parametrize(
    ("changes", "file", "damage", "words"),
    [
        ([], BREAKOUT, None, "choose a game with --set game=NAME: Alien, Amidar"),
        (["game=breakout"], BREAKOUT, None, "one of Alien"),
        (["game=Pong"], BREAKOUT, None, "another game: it has 4 actions, and Pong has 6"),
        (["game=Breakout"], CSGO, None, "another game: it has 51 actions"),
        (["game=Breakout"], "absent.pt", None, "absent.pt is missing"),
        (["game=Breakout", "lstm_dim=8"], BREAKOUT, None, "do not fit"),
        (["game=Breakout"], BREAKOUT, cut_short(BREAKOUT), "cannot read"),
        (["game=Breakout"], BREAKOUT, without("denoiser"), "not a DIAMOND model"),
        (["game=Breakout"], BREAKOUT, without("actor_critic"), "no actor_critic"),
        (["game=Breakout"], BREAKOUT, without("conv_out.bias"), "conv_out.bias: absent"),
        (["game=Breakout"], BREAKOUT, edit(BREAKOUT, lambda w: {k: w[k] / 0 for k in w}), "finite"),
    ],
)
@pytest.mark.slow
def test_a_wrong_atari_import_says_why(changes, file, damage, words, repo, tmp_path):
    if damage:
        damage(repo)
    with pytest.raises(WorldserveError, match=words):
        import_tiny("atari", tmp_path / "new", *changes, file=repo / file)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda repo: (repo / "csgo/spawn").rename(repo / "elsewhere"), "spawn is missing"),
        (lambda repo: (repo / SPAWN / "act.npy").unlink(), "act.npy is missing"),
        (cut_short(f"{SPAWN}/low_res.npy"), "cannot load .*low_res.npy"),
        (lambda repo: write(repo / SPAWN / "act.npy", np.array([{}])), "Object arrays"),
        (lambda repo: write(repo / SPAWN / "act.npy", np.ones((4, 50))), r"needs uint8 \[3, 51\]"),
        (lambda repo: write(repo / SPAWN / "act.npy", np.full((4, 51), 2)), "does not have"),
        (lambda repo: write(repo / SPAWN / "low_res.npy", np.full(9, -0.5)), "from 0 to 255"),
        (cut_short(CSGO), "cannot read"),
    ],
)
@pytest.mark.slow
def test_a_wrong_csgo_import_says_why(damage, words, repo, tmp_path):
    damage(repo)
    with pytest.raises(WorldserveError, match=words):
        import_tiny("csgo", tmp_path / "new", repo=repo)


def test_without_the_emulator_it_names_the_extra(repo, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(sys.modules, emulator.__name__)
    with pytest.raises(WorldserveError, match=r"needs ale_py.*\[atari\]"):
        import_tiny("atari", tmp_path / "new", "game=Breakout", repo=repo)


def test_a_damaged_checkpoint_is_refused(repo, tmp_path):
    import_tiny("atari", folder := tmp_path / "new", "game=Breakout", file=repo / BREAKOUT)
    with pytest.raises(WorldserveError, match="do not fit"):
        load_model(str(folder), CPU, 1, ["game=Pong"])
    starts = {name: value.clone() for name, value in load_file(folder / STARTS).items()}
    for damaged, words in (
        (starts | {"actions": starts["actions"] + 4}, "does not have"),
        (starts | {"actions": starts["actions"][:1]}, "as many"),
        ({"actions": starts["actions"]}, "frames is absent"),
    ):
        save_file(damaged, folder / STARTS)
        with pytest.raises(WorldserveError, match=words):
            load_model(str(folder), CPU, 1)


@pytest.mark.slow
def test_the_emulator_has_every_game_with_these_actions():
    for game, actions in ACTIONS.items():
        console = emulator.Emulator(changed(ATARI, [f"game={game}"]))
        console.reset(30)
        assert console.step(len(actions) - 1).float().std() > 0


def test_starts_pair_each_frame_with_the_action_taken_on_it(monkeypatch):
    class Counter:
        """Each frame shows the action that led to it. A game lasts for 6 steps."""

        def __init__(self, config):
            pass

        def reset(self, noops):
            self.left = 6
            return torch.full((3, 16, 16), 99, dtype=torch.uint8)

        def step(self, action):
            self.left -= 1
            return torch.full((3, 16, 16), action, dtype=torch.uint8) if self.left else None

    monkeypatch.setattr(emulator, "Emulator", Counter)
    monkeypatch.setattr(emulator, "STEPS", 18)
    starts = emulator.record_starts(ATARI, Policy(16, 16, 4).requires_grad_(False))
    assert len(starts["frames"]) == 3 * 3
    assert torch.equal(starts["frames"][:, 1:, 0, 0, 0], starts["actions"])


def test_shrinking_averages_over_areas():
    screen = torch.randint(256, (210, 160, 3), dtype=torch.uint8)
    # Enlarged until each new pixel covers whole old ones.
    fine = screen.movedim(-1, 0).double().repeat_interleave(32, 1).repeat_interleave(2, 2)
    means = fine.view(3, 64, 105, 64, 5).mean(dim=(2, 4))
    assert (emulator.shrink(screen, 64, 64) - means).abs().max() <= 0.5
