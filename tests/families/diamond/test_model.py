import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from tests.processes import serve
from worldserve import Action, BadInputError, Runtime, Start, WorldserveError
from worldserve.families.diamond.csgo_controls import IDLE_BITS, KEYS, CsgoControls
from worldserve.families.diamond.games import ACTIONS, action_for, action_table, keys_of
from worldserve.families.diamond.presets import PRESETS
from worldserve.model.registry import load_model
from worldserve.model.settings import changed
from worldserve_client import Client

CPU = Runtime(torch.device("cpu"))
TINY = ["diamond-atari-tiny", "diamond-csgo-tiny"]


def opened(preset, runtime=CPU, changes=(), **start):
    model = load_model(f"random:{preset}", runtime, 2, changes)
    model.open(0, Start(**start))
    return model


def next_image(model, action=None, slot=0):
    return model.advance([slot], [action or Action()])[0][0].image.astype(int)


@pytest.mark.parametrize(
    ("game", "held", "number"),
    [
        ("Boxing", "", 0),
        ("Boxing", "down left fire", 17),
        ("Boxing", "up down", 2),  # a tie goes to the lower number
        ("Boxing", "up down left right", 6),
        ("Breakout", "left fire", 1),
        ("Breakout", "up left", 4),
        ("Pong", "right fire", 11),
        ("KungFuMaster", "fire", 0),
        ("KungFuMaster", "up right fire", 14),
    ],
)
def test_held_keys_choose_an_atari_action(game, held, number):
    assert ACTIONS[game][action_for(game, set(held.split()))] == number


def test_every_action_of_the_26_games_can_be_played():
    assert len(ACTIONS) == 26
    for game, actions in ACTIONS.items():
        assert set(action_table(game)) == set(range(len(actions)))
    assert keys_of("Freeway") == ["up", "down"]


def test_a_rival_key_counts_once_the_first_is_let_go():
    controls, held_for, seen = CsgoControls(1), torch.zeros(1, len(KEYS), dtype=torch.int32), []
    for held in ("back", "back forward", "forward", "back forward", "", "back forward"):
        keys = torch.tensor([[key.name in held.split() for key in KEYS]])
        bits, held_for = controls(keys, torch.zeros(1, 2), held_for)
        seen.append([bit for bit in bits[0].nonzero()[:, 0].tolist() if bit not in IDLE_BITS])
    assert seen == [[2], [2], [0], [0], [], [0]]


def test_the_mouse_is_scaled():
    keys = torch.zeros(1, len(KEYS), dtype=torch.bool)
    bits, _ = CsgoControls(10)(keys, torch.tensor([[6.0, -1e30]]), keys.int())
    assert bits[0].nonzero()[:, 0].tolist() == [24 + 6, 36]


@pytest.mark.parametrize(
    ("preset", "change", "words"),
    [
        ("diamond-atari", "game=Tetris", "one of Alien"),
        ("diamond-atari", "game=csgo", "needs upsampler"),
        ("diamond-csgo", "game=Pong", "needs rew_end_model"),
        ("diamond-atari", "quality=higher_quality", "quality is for csgo"),
        ("diamond-atari", "height=60", "multiples of 8"),
        ("diamond-atari", "denoiser.depths=[1]", "same length"),
        ("diamond-atari", "denoiser.channels=[4,8,8,8]", "multiples of 8"),
        ("diamond-atari", "num_steps_conditioning=3", "divide cond_channels"),
        ("diamond-atari", "format_version=2", "format_version"),
    ],
)
def test_a_config_that_cannot_work_is_refused(preset, change, words):
    with pytest.raises(WorldserveError, match=words):
        changed(PRESETS[preset], [change])


def test_quality_chooses_the_steps_and_keeps_saves_valid():
    fast = opened("diamond-csgo-tiny")
    better = opened("diamond-csgo-tiny", changes=["quality=higher_quality"], save=fast.save(0))
    for slots, steps in ((fast, (1, 1)), (better, (3, 10))):
        model = slots.runner.model
        assert (len(model.sampler.sigmas), len(model.upsampler.sigmas)) == steps


@pytest.mark.parametrize("preset", TINY)
def test_missing_start_images_are_copies_of_the_oldest(preset):
    size = PRESETS[preset].frame_size
    a, b = np.random.default_rng(0).integers(0, 256, (2, *size, 3), np.uint8)
    short, whole, other = (
        next_image(opened(preset, images=images)) for images in ((a, b), (a, a, a, b), (b, b))
    )
    assert np.array_equal(short, whole)
    assert not np.array_equal(short, other)


def with_state_bytes(blob, byte):
    arrays = load(blob)
    return save(arrays | {"state": np.full_like(arrays["state"], byte)})


@pytest.mark.parametrize("byte", [1, 0x7F, 0x80, 0xFF])
@pytest.mark.slow
def test_an_edited_save_is_refused_or_plays_on(byte):
    atari, csgo = map(opened, TINY)
    with pytest.raises(BadInputError, match="an action that Breakout does not have"):
        atari.open(1, Start(save=with_state_bytes(atari.save(0), byte)))
    csgo.open(1, Start(save=with_state_bytes(csgo.save(0), byte)))
    assert next_image(csgo, Action(frozenset({"forward", "back"})), slot=1).std() > 0


@pytest.mark.gpu
@pytest.mark.parametrize("preset", TINY)
def test_bf16_stays_near_fp32(preset, device):
    exact, rough = (opened(preset, Runtime(device, t)) for t in (torch.float32, torch.bfloat16))
    assert "bf16" in rough.runs_on
    assert 0 < np.abs(next_image(exact) - next_image(rough)).mean() < 1


@pytest.mark.parametrize("preset", TINY)
def test_the_baseline_is_the_same_work_unfused(preset):
    model = opened(preset, Runtime(torch.device("cpu"), compile=True))
    plain = model.baselines()["plain"]
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        assert plain().shape == (1, *PRESETS[preset].frame_size, 3)
    assert model.step_flops == pytest.approx(counter.get_total_flops(), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "controls"),
    [("diamond-atari", {"keys": ["left"]}), ("diamond-csgo-tiny", {"mouse": (100, -20)})],
)
def test_a_client_steps_forks_saves_and_starts_from_an_image(preset, controls):
    flags = ["--device", "cpu", "--precision", "fp32", "--max-sessions", 4]
    picture = np.random.default_rng(0).integers(0, 256, (*PRESETS[preset].frame_size, 3), np.uint8)
    with serve(f"random:{preset}", *flags) as server, Client(server.address) as client:
        world = client.open(seed=3, codec="raw", images=[picture])
        assert np.array_equal(world.frame.image, picture)
        world.step()
        twin, idle = world.fork(), world.fork()
        restored = client.open(restore=world.save(), codec="raw")
        frame = world.step(**controls)
        for same in (twin, restored):
            assert np.array_equal(same.step(**controls).image, frame.image)
        assert not np.array_equal(idle.step().image, frame.image)
        assert frame.reward in ((-1, 0, 1) if "atari" in preset else (None,))
        for each in (world, twin, idle, restored):
            each.close()
        assert "Traceback" not in server.log


def test_a_random_atari_world_lasts_long_enough_to_try():
    model = opened("diamond-atari-tiny")
    assert not [model.advance([0], [Action()])[0][0] for _ in range(30)][-1].ended
