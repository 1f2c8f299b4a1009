import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.families.pixel.worlds import small_checkpoint
from worldserve.errors import CheckpointError, WorldserveError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.model.registry import BUNDLED, load_model
from worldserve.runtime.device import Runtime


@pytest.fixture
def folder(tmp_path):
    small_checkpoint().write(tmp_path)
    return tmp_path


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))


def spoil(path, name, value):
    tensors = load_file(path)
    tensors[name] = torch.full_like(tensors[name], value)
    save_file(tensors, path)


def test_a_checkpoint_comes_back_whole_even_from_a_windows_editor(folder):
    config = folder / "config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    loaded, original = load_checkpoint(str(folder)), small_checkpoint()
    assert (loaded.config, loaded.fingerprint) == (original.config, original.fingerprint)
    assert torch.equal(loaded.start_frames, original.start_frames)


DAMAGE = {
    r"weights\.safetensors is missing": lambda at: (at / "weights.safetensors").unlink(),
    r"config\.json is missing": lambda at: (at / "config.json").unlink(),
    r"cannot load .*weights": lambda at: (at / "weights.safetensors").write_bytes(
        b"version https://git-lfs"
    ),
    "Invalid JSON": lambda at: edit(at / "config.json", b"}", b""),
    "format_version": lambda at: edit(
        at / "config.json", b'"format_version": 2', b'"format_version": 9'
    ),
    r"network\.hedas": lambda at: edit(at / "config.json", b'"heads"', b'"hedas"'),
    "do not fit config": lambda at: edit(at / "config.json", b'"width": 32', b'"width": 32000000'),
    "multiple of patch": lambda at: edit(at / "config.json", b'"patch": 4', b'"patch": 5'),
    "pos_s holds values that are not finite": lambda at: spoil(
        at / "weights.safetensors", "pos_s", torch.inf
    ),
    "number below 2": lambda at: spoil(at / "starts.safetensors", "actions", 2),
    "there is no folder": shutil.rmtree,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_gets_one_line_that_names_it(folder, cause):
    DAMAGE[cause](folder)
    with pytest.raises(CheckpointError, match=cause) as refusal:
        load_checkpoint(str(folder))
    assert "\n" not in str(refusal.value)


def test_a_hub_id_is_downloaded_but_a_misspelt_path_is_not(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or folder
    )
    monkeypatch.chdir(folder.parent)
    assert load_checkpoint("someone/world").config.name == "small"
    with pytest.raises(CheckpointError, match="no folder"):
        load_checkpoint(f"{folder.name}/world")
    assert asked == ["someone/world"]


def test_more_sessions_than_memory_holds(folder):
    with pytest.raises(WorldserveError, match="has room for"):
        load_model(str(folder), Runtime(torch.device("cpu")), 10**9)


def test_the_bundled_world_is_small_and_has_its_card():
    files = list((BUNDLED / "flappy-mini").iterdir())
    assert sum(file.stat().st_size for file in files) <= 16e6
    assert "README.md" in [file.name for file in files]
