import json

import pytest
import torch

from tests.families.wan.goldens import FOLDER, Case, network_config, read, under
from tests.goldens import golden_marks
from worldserve.engine.engine import Engine
from worldserve.engine.events import Drawn
from worldserve.engine.slots import Quotas
from worldserve.errors import NotServingError
from worldserve.families.wan import checkpoint, lora
from worldserve.families.wan.controls import Controls
from worldserve.families.wan.presets import PRESETS
from worldserve.families.wan.session import WanSession
from worldserve.families.wan.tiny_decoder import TinyDecoder
from worldserve.model.interface import Action
from worldserve.model.settings import changed
from worldserve.runtime.compiling import compiled
from worldserve.runtime.device import Runtime
from worldserve.runtime.weights import require_fit

pytestmark = [
    *golden_marks(FOLDER),
    pytest.mark.gpu,
]

MODES = ("universal", "gta_drive", "templerun")
LONGLIVE = list(read("longlive")[1]["cases"]) if FOLDER.is_dir() else []
CASES = [*(f"longlive/{name}" for name in LONGLIVE), *(f"matrix_game_{mode}" for mode in MODES)]


@pytest.fixture
def drawn(monkeypatch):
    """Each seed's chunks of latents, as they are drawn."""
    chunks, record = {}, WanSession.record

    def keep(world, order, latents):
        chunks.setdefault(world.state.seed, []).append(latents)
        record(world, order, latents)

    monkeypatch.setattr(WanSession, "record", keep)
    return chunks


def play_in_the_engine(case, model, seeds, drawn):
    """Each session joins when the one before it is a chunk old. Returns the batch sizes."""
    sizes, waiting, finished = [], list(seeds), []

    def join():
        seed = waiting.pop(0)
        session = engine.open(print, realtime=False, start=case.start(seed))
        for chunk in range(case.chunks):
            engine.input(session, case.action(seed, chunk), chunk)

    def deliver(outputs):
        for index in (event.picture.index for _, event in outputs if isinstance(event, Drawn)):
            if index == 1 and waiting:
                join()
            if index == 4 * len(case.expected) - 3:
                finished.append(index)
                if len(finished) == len(seeds):
                    engine.stop(NotServingError("done"))

    engine = Engine(model, deliver, Quotas(), sizes.append)
    drawn.clear()
    join()
    engine.run()
    return sizes


def error_of(case, drawn):
    return (torch.cat(drawn[0]) - case.expected).abs().max()


@pytest.mark.parametrize("seeds", [[0], [1, 0, 2]], ids=["alone", "batched"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_each_case_through_the_engine(name, seeds, device, drawn):
    case = Case(*name.split("/"))
    sizes = play_in_the_engine(case, case.model(Runtime(device), len(seeds)), seeds, drawn)
    assert error_of(case, drawn) <= case.tolerance
    assert max(sizes) == len(seeds)
    for other in set(seeds) - {0}:
        assert (torch.cat(drawn[other]) - case.expected).abs().max() > 1


@pytest.mark.slow
def test_one_action_a_frame_reproduces_rows_that_vary(device, drawn):
    case = Case("matrix_game_universal")
    model, game = case.model(Runtime(device), 1), PRESETS["matrix-game-universal"]
    model.controls = Controls(changed(game, ["mouse_limit=100"]))
    frames = [Action()] * 3  # which the first step, of 9 frames, leaves out
    for *keys, pitch, yaw in case.given_rows.tolist():
        down = frozenset(key.name for key, held in zip(game.world.keys, keys, strict=False) if held)
        frames.append(Action(down, (yaw / 0.012, -pitch / 0.012)))
    drawn.clear()
    model.open(0, case.start(0))
    for chunk in range(case.chunks):
        model.advance([0], [Action(frames=tuple(frames[12 * chunk :][:12]))])
    assert error_of(case, drawn) <= case.tolerance


@pytest.mark.parametrize("name", ["longlive/slot_rope", "matrix_game_universal"])
@pytest.mark.slow
def test_compiled_and_batched_with_nothing_compiled_after_warm_up(name, device, drawn):
    torch.compiler.reset()
    case, stats = Case(*name.split("/")), torch._dynamo.utils.counters["stats"]
    model = case.model(Runtime(device, compile=True), 3)
    programs = stats["unique_graphs"]
    play_in_the_engine(case, model, [1, 0, 2], drawn)
    assert error_of(case, drawn) <= case.tolerance
    assert programs == stats["unique_graphs"] > 0


@pytest.mark.parametrize("name", ["longlive/slot_rope", "matrix_game_universal"])
@pytest.mark.parametrize(
    ("options", "least", "most"),
    [({"dtype": torch.bfloat16}, 1e-3, 0.03), ({"fp8_shelf": True}, 1e-3, 0.03)],
    ids=["bf16", "fp8 shelf"],
)
@pytest.mark.slow
def test_narrow_numbers_cost_a_little(name, options, least, most, device, drawn):
    case = Case(*name.split("/"))
    play_in_the_engine(case, case.model(Runtime(device, **options), 1), [0], drawn)
    assert least < (torch.cat(drawn[0]) - case.expected).norm() / case.expected.norm() < most


@pytest.mark.parametrize(("together", "fast"), [(1, False), (3, False), (9, False), (3, True)])
@pytest.mark.slow
def test_the_tiny_decoder_streams(together, fast, device):
    tensors, stated = read("taehv")
    decoder = TinyDecoder(stated["widths"]).to(device)
    decoder.load_state_dict(under(tensors, "weights."))
    steady, state, frames = compiled(decoder, Runtime(device, compile=fast)), (), []
    with torch.no_grad():
        for latents in tensors["input.latents"].to(device).split(together):
            pixels, state = (steady if state else decoder)(latents, state)
            frames.append(pixels.cpu())
    assert (torch.cat(frames) - tensors["output.frames"]).abs().max() <= stated["atol"]


def manifest(name, prefix):
    stated = json.loads((FOLDER / f"manifest_{name}.json").read_text())
    tensors = {key: torch.empty(shape, device="meta") for key, shape in stated["tensors"].items()}
    assert prefix == "decoder." or all(key.startswith(prefix) for key in tensors)
    return under(tensors, prefix), stated["config"]


@pytest.mark.parametrize(
    ("preset", "name"),
    [("longlive", "longlive_generator"), ("self-forcing", "longlive_generator")]
    + [(f"matrix-game-{mode.replace('_', '-')}", f"matrix_game_{mode}") for mode in MODES],
)
def test_a_preset_takes_every_tensor_of_its_manifest(preset, name):
    config, (weights, stated) = PRESETS[preset], manifest(name, "model.")
    assert config.network == network_config(stated)
    assert config.window == stated.get("local_attn_size", config.window)
    checkpoint.empty_network(config).load_state_dict(weights, strict=True, assign=True)


def test_the_lora_and_the_tiny_decoder_take_every_tensor_of_their_manifests():
    config, (update, stated) = PRESETS["longlive"], manifest("longlive_lora", "base_model.model.")
    pairs = lora.pair_up(update, checkpoint.empty_network(config).state_dict())
    assert (2 * len(pairs), config.loras[0].alpha) == (len(update), stated["alpha"])
    weights = {f"decoder.{k}": v for k, v in manifest("taew2_1", "decoder.")[0].items()}
    require_fit(weights, checkpoint.empty_tiny_decoder(config))
