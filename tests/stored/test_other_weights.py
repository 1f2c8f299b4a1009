"""A pixel save continues on every checkpoint of its world, and on no other."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load

from tests.families.pixel.worlds import FLAP, small_checkpoint
from tests.processes import serve
from tests.stored.test_version_1 import CPU, STORED, stored_model
from tests.wire import Cable, port_of
from worldserve.errors import BadInputError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.model import PixelModel
from worldserve.model.description import Key
from worldserve.model.interface import Start
from worldserve.service.compact_saves import unpack
from worldserve_client import Client

OTHER_WORLDS = [
    {"environment": "Pong-v0"},
    {"environment": None, "title": "Pong"},
    {"keys": (Key(name="dive"),)},
]


def retrained(name="retrained", world=None, **sizes):
    checkpoint = small_checkpoint(seed=9, **sizes)
    rules = checkpoint.config.world.model_copy(update=world)
    config = checkpoint.config.model_copy(update={"name": name, "world": rules})
    return replace(checkpoint, config=config)


def save_of(checkpoint):
    model = PixelModel(checkpoint, CPU, 1)
    model.open(0, Start(seed=7))
    for _ in range(5):
        model.advance([0], [FLAP])
    return model.save(0)


def assert_continues(blob, checkpoint, seed=7, index=5):
    model = PixelModel(checkpoint, CPU, 1)
    opened_seed, picture = model.open(0, Start(save=blob))
    assert (opened_seed, picture.index) == (seed, index)
    kept = load(blob)["frames"][-checkpoint.config.network.memory :]
    assert np.array_equal(load(model.save(0))["frames"], kept)
    assert model.advance([0], [FLAP])[0][0].index == index + 1


def assert_refused(blob, checkpoint, cause="another world"):
    with pytest.raises(BadInputError, match=cause):
        PixelModel(checkpoint, CPU, 1).open(0, Start(save=blob))


@pytest.mark.parametrize(
    "changes",
    [
        {"memory": 1},
        {"memory": 6, "patch": 8, "depth": 1},
        {"world": {"title": "Renamed", "fps": 15}},
        {"world": {"environment": None}},
    ],
)
def test_a_save_continues_on_other_weights(changes):
    assert_continues(save_of(small_checkpoint()), retrained(**changes))


@pytest.mark.parametrize("world", OTHER_WORLDS)
def test_another_world_refuses_it_even_under_the_same_name(world):
    assert_refused(save_of(small_checkpoint()), retrained("small", world))


def test_other_frame_sizes_and_other_families_are_refused():
    assert_refused(save_of(small_checkpoint()), retrained(size=32), "16 pixels wide")
    assert_refused((STORED / "wan.world").read_bytes(), retrained(), "another model")


@pytest.mark.parametrize(
    ("file", "seed", "index"), [("flappy-mini.world", 7, 5), ("flappy-mini.backup", 8, 10)]
)
def test_the_bundled_worlds_version_1_saves_are_known_as_flappy_bird(file, seed, index):
    blob = unpack((STORED / file).read_bytes(), stored_model("flappy-mini").description)
    sizes = {"size": 128, "patch": 32, "memory": 2}
    assert_continues(blob, retrained(**sizes), seed, index)
    for world in OTHER_WORLDS:
        assert_refused(blob, retrained(world=world, **sizes))


def test_any_other_version_1_save_is_known_by_its_models_name_or_its_colours():
    assert_continues((STORED / "pixel.world").read_bytes(), retrained("small"))
    flappy = (STORED / "flappy-mini.world").read_bytes().replace(b"flappy-mini", b"my-own-bird")
    assert_continues(
        flappy.replace(stored_model("flappy-mini").fingerprint.encode(), b"0" * 32),
        load_checkpoint("flappy-mini"),
    )
    white = retrained(size=128, patch=32, world={"environment": "CartPole-v1"})
    white.start_frames.fill_(255)
    assert_refused(flappy, white)


@pytest.mark.slow
def test_a_rolling_upgrade_of_the_weights_keeps_its_players(tmp_path):
    for name, checkpoint in (("old", small_checkpoint()), ("new", retrained(memory=2))):
        (tmp_path / name).mkdir()
        checkpoint.write(tmp_path / name)
    flags = "--no-compile", "--device", "cpu", "--max-sessions", 2
    with (
        serve(tmp_path / "old", *flags) as old,
        serve(tmp_path / "new", *flags) as new,
        Cable(port_of(old.address)) as cable,
        Client(cable.address) as client,
    ):
        before = client.describe().fingerprint
        live, stepped = client.open(seed=3, realtime=True), client.open(seed=4)
        indices = [live.receive().index for _ in range(5)]
        stepped.step()
        cable.target = port_of(new.address)
        old.process.terminate()
        old.process.wait(30)
        indices += [live.receive().index for _ in range(25)]
        assert indices == list(range(1, 31))
        assert (stepped.step().index, stepped.seed, new.playing()) == (2, 4, 2)
        assert client.describe().fingerprint != before
