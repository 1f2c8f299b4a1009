"""From what the operator typed to a model."""

import json
import re
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch

import worldserve
from tests.model.examples import DRIFT
from worldserve import Description, Key, Runtime, Start, WorldserveError
from worldserve.model import registry
from worldserve.model.registry import load_model

CPU = Runtime(torch.device("cpu"))
SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
from pathlib import Path

import beside
from tests.model.examples import Dot

@dataclass
class Net(Dot):
    weights: Path
    depth: int = 2
    sizes: tuple[int, ...] = ()
    label: str = ""

class Loose(Dot):
    def __init__(self, rate=1.0, name="x", flag=False, **more):
        self.given = rate, name, flag, more
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("beside.py").touch()
    Path("my net.py").write_text(SOURCE)
    Path("random.py").write_text(SOURCE)
    Path("net.py").write_text(SOURCE)
    yield tmp_path
    for name in ("beside", "my net", "net"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("where", ["net", "./net.py", "my net.py", "random.py"])
def test_a_file_or_module_is_built_with_typed_arguments(folder, where):
    changes = ["weights=a=b.pt", "depth=7", "sizes=[1, 2]", "label=[7]"]
    model = load_model(f"{where}:Net", CPU, 1, changes).runner.model
    assert vars(model) == {"weights": Path("a=b.pt"), "depth": 7, "sizes": (1, 2), "label": "[7]"}
    assert hasattr(sys.modules["random"], "randint")


def test_arguments_without_types_follow_their_defaults(folder):
    changes = ["rate=0.5", "name=12", "flag=False", "n=3", "text=a b"]
    given = load_model("net.py:Loose", CPU, 1, changes).runner.model.given
    assert given == (0.5, "12", False, {"n": 3, "text": "a b"})


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("nett.py:Net", [], "there is no file nett.py"),
        ("no.such:Net", [], "there is no module no.such"),
        ("net.py", [], "name the class: try .*net.py:Net"),
        ("net.py:Nte", [], "has no Nte: try .*net.py:Net"),
        ("net.py:Path", [], "must be a subclass of worldserve.TensorModel"),
        ("beside.py:Net", [], "defines no subclass"),
        ("net.py:Net", [], "missing a required argument: 'weights'; --set"),
        ("net.py:Net", ["weights=a", "dpeth=1"], "unexpected keyword argument 'dpeth'"),
        ("net.py:Net", ["weights=a", "depth=deep"], "cannot set depth: .*integer"),
        ("net.py:Net", ["weights"], "write NAME=VALUE"),
    ],
)
def test_a_wrong_name_or_argument_is_told_what_to_change(folder, name, changes, cause):
    with pytest.raises(WorldserveError, match=cause):
        load_model(name, CPU, 1, changes)


@pytest.mark.parametrize("family", ["trap.py:Net", "trap:Net", "trap"])
def test_a_config_cannot_run_code(folder, family):
    Path("trap.py").write_text("open('ran', 'w')")
    Path("config.json").write_text(json.dumps({"family": family, "name": "trap"}))
    with pytest.raises(WorldserveError, match="is not installed"):
        load_model(".", CPU, 1)
    assert not Path("ran").exists()


def test_random_weights_are_the_same_on_every_load_so_that_saves_move():
    first, second = (load_model(DRIFT, CPU, 1) for _ in range(2))
    first.open(0, Start(3))
    assert second.open(0, Start(save=first.save(0)))[0] == 3
    with pytest.raises(WorldserveError, match="another model"):
        load_model(DRIFT, CPU, 1, ["hidden=8"]).open(0, Start(save=first.save(0)))


def test_a_broken_family_is_left_out_by_name(monkeypatch, caplog):
    installed = registry.entry_points(group=registry.GROUP)
    broken = EntryPoint("broken", "no_such_package:Family", registry.GROUP)
    monkeypatch.setattr(registry, "entry_points", lambda group: [broken, *installed])
    assert registry.families.__wrapped__().keys() == installed.names
    assert "the family broken" in caplog.text


def test_nothing_outside_a_family_names_it():
    package, names = Path(worldserve.__file__).parent, "|".join(registry.families())
    naming = re.compile(rf"""families\.({names})\b|["']({names})["']|\b(Wan|DIAMOND|Pixel[A-Z])""")
    outside = [path for path in package.rglob("*.py") if package / "families" not in path.parents]
    assert len(outside) > 50
    assert [path.name for path in outside if naming.search(path.read_text())] == []


def test_keys_given_by_name_are_all_on_the_keyboard_and_none_twice():
    keys = ["left", "a", "Jump", "fire", "open door", "1", Key(name="own", bindings=("Digit2",))]
    description = Description(name="keys", width=4, height=2, fps=1, keys=keys)
    assert [" ".join(key.bindings) for key in description.keys] == [
        "ArrowLeft", "KeyA", "Space", "Digit3", "Digit4", "Digit1", "Digit2",
    ]  # fmt: skip
    assert (description.title, description.aspect) == ("keys", 2)
    with pytest.raises(ValueError, match="same name"):
        Description(name="keys", width=4, height=2, fps=1, keys=["a", "a"])
