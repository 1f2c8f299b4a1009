import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families.wan.worlds import LOOK, WALK, begin, pictures, play, small_checkpoint
from tests.service.test_compact_saves import CPU, Player, size
from worldserve.errors import BadInputError
from worldserve.families.wan import quantising
from worldserve.families.wan.model import WanModel
from worldserve.model import saves


@settings(max_examples=30, deadline=None)
@given(
    st.tuples(st.just(16), st.integers(8, 30), st.integers(8, 30)),
    st.sampled_from([(3, 0.2), (6, 0.03)]),
    st.sampled_from([1, 300]),
    st.sampled_from([0, 2]),
)
def test_a_latent_frame_keeps_to_its_bits_and_its_error(shape, promise, scale, offset):
    (bits, error), rng = promise, np.random.default_rng(0)
    latent = scale * (rng.standard_normal(shape, np.float32) + offset)
    coded = quantising.encode(latent, bits)
    assert len(coded) <= bits * latent.size / 8 + 64
    assert (quantising.decode(coded, shape) - latent).std() < 1.1 * error * scale


def test_a_flat_latent_frame_takes_next_to_nothing():
    flat = np.full((16, 60, 104), 3, np.float32)
    assert len(coded := quantising.encode(flat, 3)) < 1000
    assert np.allclose(quantising.decode(coded, flat.shape), flat, atol=0.01)


@pytest.fixture(scope="module")
def model():
    return WanModel(small_checkpoint(), CPU, slots=2)


@pytest.mark.slow
def test_a_backup_sends_each_latent_frame_once_and_its_world_goes_on_closely(model):
    player = Player(model)
    for _ in range(6):
        player.play([WALK])
        pieces = player.back_up()
    kept = [stretch for piece in pieces for stretch in piece.kept]
    assert len(kept) == 1 + 9  # the format's name, the sink, and two of the window's chunks
    assert size(pieces) < len(model.save(0)) / 5
    assert begin(model, 1, save=player.save).index == model.worlds[0].state.index
    went, goes = (play(model, slot, [LOOK] * 2)[0] for slot in range(2))
    assert 0 < (went - goes).norm() / went.norm() < 0.02


@pytest.mark.slow
def test_a_lockstep_backup_is_the_exact_save_and_a_snapshot_is_of_its_own_moment(model):
    player = Player(model, lockstep=True)
    player.play([WALK] * 2)
    player.back_up()
    snapshot = model.snapshot(0)
    player.play([LOOK])
    assert player.save == snapshot.exact() != model.save(0)


@pytest.mark.slow
@pytest.mark.parametrize("own", [0, 1])
def test_a_backup_brings_the_start_picture_only_if_it_is_the_players_own(own):
    model = WanModel(small_checkpoint("matrix-game-universal"), CPU, slots=2)
    player = Player(model, images=pictures(own))
    player.play([WALK])
    player.back_up()
    assert len(model.snapshot(0).compact().parts) == 3 + own
    begin(model, 1, save=player.save)
    assert model.scene(1).from_images == own
    first, second = (torch.tensor(model.worlds[slot].state.image).float() for slot in range(2))
    assert (first - second).abs().mean() <= 2 * own


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda arrays: {"parts": arrays["parts"][:-50]},
        lambda arrays: {"parts": arrays["parts"][::-1].copy()},
        lambda arrays: {"parts": np.r_[np.uint8([255] * 4), arrays["parts"][4:]]},
        lambda arrays: {"part_bytes": arrays["part_bytes"][1:]},
        lambda arrays: {"part_bytes": -arrays["part_bytes"]},
        lambda arrays: {"part_bytes": np.r_[arrays["part_bytes"], 5]},
    ],
)
def test_a_damaged_backup_is_refused(model, damage):
    player = Player(model)
    player.play([WALK])
    player.back_up()
    with pytest.raises(BadInputError):
        begin(model, 1, save=saves.add_arrays(player.save, damage(saves.load(player.save))))
