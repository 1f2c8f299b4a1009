"""Look-alikes of other projects' files: the published ones have not been tried."""

import argparse
import re

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tensordict import TensorDict

from tests.families.pixel.worlds import small_checkpoint
from tests.processes import figures
from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.foreign_weights import choose_copy, infer_sizes, match_weights
from worldserve.families.pixel.importer import find_weights
from worldserve.recording.dreamer4 import Dreamer4Task
from worldserve.recording.episodes import read_recording
from worldserve.runtime.torch_files import read_tensors

pytestmark = pytest.mark.slow

SOURCE = small_checkpoint(size=128, patch=8, depth=2)
OURS = SOURCE.network.state_dict()
RENAMES = {
    r"^blocks": "layers",
    r"^embed": "patch_in.proj",
    r"^time\.0": "t_mlp.fc1",
    r"^time\.2": "t_mlp.fc2",
    r"mlp\.0": "ff.up",
    r"mlp\.2": "ff.down",
    r"\.ada\.": ".ada.1.",
    r"(qn|kn)\.weight": r"attn.\1.g",
}


def look_alike():
    tensors = {}
    for name, tensor in OURS.items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[f"_orig_mod.{name}"] = tensor.clone()
    tensors["_orig_mod.pos_s"] = OURS["pos_s"][None, None].clone()
    tensors["_orig_mod.patch_in.proj.weight"] = OURS["embed.weight"].view(-1, 3, 8, 8).clone()
    return tensors


def matched(path, ignored=()):
    _, tensors = choose_copy(read_tensors(path))
    return match_weights(tensors, SOURCE.config.network, ignored)


def test_a_torch_file_with_raw_and_averaged_weights(tmp_path):
    raw = {name: tensor + 1 for name, tensor in look_alike().items()}
    torch.save(
        {"model": raw, "ema": look_alike(), "args": argparse.Namespace(lr=1), "step": 9},
        tmp_path / "a.pt",
    )
    result = figures(
        "import", tmp_path / "a.pt", tmp_path / "world", "--set", "gelu=tanh", "--set", "memory=4"
    )
    imported = load_checkpoint(str(tmp_path / "world"))
    torch.testing.assert_close(imported.network.state_dict(), OURS, atol=0, rtol=0)
    assert (result["weights"], imported.config.network.gelu, imported.start_frames.shape[1]) == (
        "ema",
        "tanh",
        4,
    )
    assert result["one_step_error"] > result["frozen_frame_error"] > 0  # as random weights must


@pytest.mark.parametrize("prefix", ["", "module.", "ema_model."])
def test_a_flat_safetensors_file(tmp_path, prefix):
    save_file(
        {prefix + name: tensor for name, tensor in look_alike().items()}, tmp_path / "a.safetensors"
    )
    torch.testing.assert_close(matched(tmp_path / "a.safetensors"), OURS)
    sizes = infer_sizes(choose_copy(read_tensors(tmp_path / "a.safetensors"))[1])
    assert sizes.items() <= SOURCE.config.network.model_dump().items()


def test_whatever_does_not_fit_is_listed(tmp_path):
    tensors = look_alike() | {"rope.speeds": torch.ones(8)}
    torch.save(tensors, tmp_path / "extra.pt")
    del tensors["_orig_mod.layers.1.ff.up.weight"]
    torch.save(tensors, tmp_path / "short.pt")
    with pytest.raises(WorldserveError) as refusal:
        matched(tmp_path / "short.pt")
    assert "blocks.1.mlp.0 [128, 32] is matched by nothing" in str(refusal.value)
    assert "rope.speeds [8] fits nothing" in str(refusal.value)
    torch.testing.assert_close(matched(tmp_path / "extra.pt", ["rope.*"]), OURS)


def test_two_layers_of_one_shape_are_not_guessed_between():
    network = small_checkpoint(width=48).network  # as wide as its patches are
    tensors = {
        name.replace("embed", "a").replace("time", "b"): t
        for name, t in network.state_dict().items()
    }
    with pytest.raises(WorldserveError, match=r"embed .* is matched by \['a', 'b.2'\]"):
        match_weights(tensors, network.config, [])


def test_code_in_a_pickle_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"trap": Trap(), "x": torch.ones(1)}, tmp_path / "a.pt")
    assert list(read_tensors(tmp_path / "a.pt")) == ["x"]
    assert not (tmp_path / "sprung").exists()


def test_the_hubs_latest_stage_is_taken(monkeypatch):
    monkeypatch.setattr(
        huggingface_hub, "list_repo_files", lambda _: ["step9.pt", "step10.pt", "z.md"]
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: name)
    assert find_weights("owner/model", None).name == "step10.pt"
    assert find_weights("owner/model", "step9.pt").name == "step9.pt"


def dreamer4(folder, actions, size=8, container=dict):
    """Two games of 3 frames, in shards of 4. Frame i has the value i."""
    table = {
        "episode": torch.tensor([7, 7, 7, 2, 2, 2]),
        "action": torch.tensor(actions).float(),
        "reward": torch.zeros(6),
    }
    torch.save(container(table), folder / "task.pt")
    (folder / "task").mkdir()
    frames = torch.arange(6, dtype=torch.uint8).view(6, 1, 1, 1).expand(6, 3, size, size)
    for number, shard in enumerate(frames.split(4)):
        torch.save({"frames": shard.clone()}, folder / "task" / f"task_shard{number:04}.pt")
    return folder / "task.pt"


NAN = torch.nan


@pytest.mark.parametrize(
    ("actions", "stated"),
    [
        ([[NAN], [1], [0], [NAN], [0], [1]], None),
        ([[1], [-1], [NAN], [-1], [1], [NAN]], None),
        ([[1], [0], [0], [0], [1], [1]], "next"),
        ([[1, 0], [0, 1], [1, 0], [0, 1], [1, 0], [0, 1]], "same"),
    ],
)
def test_dreamer4_actions_are_aligned_by_proof_or_by_word(tmp_path, actions, stated):
    games = list(Dreamer4Task(dreamer4(tmp_path, actions), 2, 8, stated).episodes())
    assert [game.actions.tolist() for game in games] == [[0, 1, 0], [0, 0, 1]]
    assert [game.frames[:, 0, 0, 0].tolist() for game in games] == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("actions", "stated", "cause"),
    [
        ([0, 1, 0, 0, 1, 0], None, "give --action-makes"),
        ([NAN, 1, 0, NAN, 0, 1], "next", "prove --action-makes same"),
        ([0, NAN, 0, 1, 0, 1], "same", "middle of a game"),
        ([0.1, 0.2, 0.3, 0, 1, 0], "same", "5 different actions"),
    ],
)
def test_dreamer4_is_never_guessed_at(tmp_path, actions, stated, cause):
    with pytest.raises(WorldserveError, match=cause):
        Dreamer4Task(dreamer4(tmp_path, actions), 2, 8, stated)


def test_dreamer4_as_a_real_tensordict(tmp_path):
    path = dreamer4(tmp_path, [NAN, 1, 0, NAN, 0, 1], 128, lambda table: TensorDict(table, [6]))
    assert figures("record", tmp_path / "games", "--from-dreamer4", path)["action_makes"] == "same"
    assert np.array_equal(read_recording(tmp_path / "games")[1][1].actions, [0, 0, 1])
