import json
import os
import queue
import threading
from functools import partial
from itertools import count

import pytest
import torch

from tests.families.diamond.goldens import FOLDER, Golden, settings, to_bytes
from tests.goldens import golden_marks
from worldserve import Runtime, Start
from worldserve.engine.engine import Engine
from worldserve.engine.events import Drawn
from worldserve.engine.slots import Quotas
from worldserve.errors import NotServingError
from worldserve.families.diamond import config as configs
from worldserve.families.diamond import fusing, winograd
from worldserve.families.diamond.checkpoint import empty_networks, fill
from worldserve.families.diamond.csgo_controls import KEYS, CsgoControls
from worldserve.families.diamond.pixels import truncate_to_bytes
from worldserve.families.diamond.policy import Policy
from worldserve.families.diamond.presets import PRESETS
from worldserve.model import tensor_compiling, tensor_slots
from worldserve.model.tensor_slots import TensorSlots

pytestmark = golden_marks(FOLDER)

TOLERANCE = 1e-4
FORCED = {"largest": 3, "mean": 0.1, "logits largest": TOLERANCE}
FREE = {"largest": 8, "mean": 0.7, "logits largest": 0.1}
CASES = ["atari", "fast", "higher_quality", "loud"]


@pytest.fixture(autouse=True)
def _exact_products(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.no_grad():
        yield


@pytest.fixture(autouse=True)
def _winograd_at_any_size(monkeypatch):
    monkeypatch.setattr(fusing, "FEWEST_WINOGRAD_CHANNELS", 1)
    monkeypatch.setattr(winograd, "FEWEST_PIXELS", 1)


def prepare(case, path, device):
    """A CPU serves on the path "winograd", and a GPU on "compiled"."""
    if path == "winograd":
        device = torch.device("cpu")
    golden = Golden(case, device, compile_on_cpu=path == "compiled")
    return golden, Runtime(device, compile=path != "eager")


def play(engine_model, actions, joins_at):
    """Each seed's pictures, and the batch sizes. Seed n + 1 joins at frame `joins_at[n]` of n."""
    drawn, sizes, sessions = queue.SimpleQueue(), [], {}
    seeds = range(len(joins_at) + 1)

    def join():
        seed = len(sessions)
        sessions[seed] = engine.open(print, realtime=False, start=Start(seed=seed))
        for number, action in enumerate(actions):
            engine.input(sessions[seed], action, number)

    def deliver(outputs):
        for session, event in outputs:
            if isinstance(event, Drawn):
                seed = next(seed for seed, each in sessions.items() if each is session)
                drawn.put((seed, event.picture))
                if [event.picture.index] == joins_at[seed : seed + 1]:
                    join()

    engine = Engine(engine_model, deliver, Quotas(), sizes.append)
    join()
    thread = threading.Thread(target=engine.run)
    thread.start()
    try:
        pictures = [drawn.get(timeout=60) for _ in range(len(seeds) * len(actions))]
    finally:
        engine.stop(NotServingError("done"))
        thread.join()
    return {seed: [picture for s, picture in pictures if s == seed] for seed in seeds}, set(sizes)


def check_rollout(golden, pictures, forced):
    limits = FORCED if forced else FREE
    for name in pictures[0].info:
        errors, kind = torch.tensor([picture.info[name] for picture in pictures]), name.split()[1]
        error = errors.mean() if kind == "mean" else errors.max()
        print(f"{golden.case}, {'forced' if forced else 'free'}: {name} {error:.2g}")
        assert error <= limits.get(name, limits[kind]), name
    shown = torch.stack([torch.tensor(picture.image).movedim(-1, 0) for picture in pictures])
    expected = to_bytes(golden["output.frames" if golden.is_atari else "output.full_frames"])
    assert (shown - expected.cpu()).abs().max() <= (0 if forced else FREE["largest"])
    if golden.is_atari:
        assert [picture.reward for picture in pictures] == golden["output.reward"].tolist()
        assert [picture.ended for picture in pictures] == golden["output.end"].tolist()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "path"),
    [
        *((case, "eager") for case in CASES),
        *(pytest.param(case, "compiled", marks=pytest.mark.slow) for case in CASES[:2]),
        *(pytest.param(case, "winograd", marks=pytest.mark.slow) for case in CASES),
    ],
)
@pytest.mark.slow
def test_rollouts_through_the_engine_alone_and_batched(case, path, device, monkeypatch):
    if path == "compiled":
        torch.compiler.reset()
    golden, runtime = prepare(case, path, device)
    monkeypatch.setattr(tensor_slots, "LONGEST_BATCH_SECONDS", 60)
    turns = count()  # the compiled step, which is timed first, is wanted even if it is no faster
    monkeypatch.setattr(tensor_compiling, "_seconds", lambda *_: next(turns))
    if (
        path == "compiled"
        and device.type == "cpu"
        and not os.environ.get("WORLDSERVE_TEST_INDUCTOR")
    ):
        # The whole step is still traced, but no C++ is built from it, which takes minutes.
        trace = partial(torch.compile, backend="eager")
        monkeypatch.setattr(torch, "compile", lambda *step, options, **how: trace(*step, **how))
    model, actions = TensorSlots(golden.replaying_model(), runtime, 6), list(golden.actions())
    # 0 and 1 play alone, as the next one joins at their last frame; the rest overlap.
    played, sizes = play(model, actions, joins_at=[len(actions), len(actions), 2, 1, 3])
    assert sizes == {1, 2, 3, 4}
    assert ("compiled" in model.runs_on) == (path == "compiled")
    assert ("WinogradConv" in repr(model.runner.model.networks)) == (path == "winograd")
    for seed, pictures in played.items():
        check_rollout(golden, pictures, forced=seed % 2)


def set_up(case, device, path="eager"):
    golden, runtime = prepare(case, path, device)
    (model := golden.replaying_model()).setup(runtime)
    return golden, model


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "name"), [("atari", "pass"), ("fast", "pass"), ("fast", "up_pass")]
)
@pytest.mark.parametrize("path", ["eager", pytest.param("winograd", marks=pytest.mark.slow)])
def test_single_passes(case, name, path, device):
    golden, model = set_up(case, device, path)
    denoiser = model.networks.denoiser if name == "pass" else model.networks.upsampler
    given, expected, outputs = golden.under(f"input.{name}."), golden.under(f"output.{name}."), []
    denoiser.inner_model.register_forward_hook(lambda *call: outputs.append(call[-1]))
    if (actions := given.get("actions")) is not None and not golden.is_atari:
        actions = actions.bool()
    guesses = []
    for row, sigma in enumerate(given["sigma"].tolist()):
        noise = denoiser.noise_features(
            sigma, 0 if golden.is_atari else given["s_cond"][row].item()
        )
        own = None if actions is None else actions[row, None]
        (cond,) = denoiser.inner_model.condition(noise[None], own)
        guesses.append(denoiser(given["x"][row, None], sigma, given["context"][row, None], cond))
    print(f"{case} {name}: net {(error := (torch.cat(outputs) - expected['net']).abs().max()):.2g}")
    assert error <= TOLERANCE
    assert (torch.cat(guesses) - expected["unquantised"]).abs().max() <= TOLERANCE
    errors = (truncate_to_bytes(torch.cat(guesses)) - to_bytes(expected["quantised"])).abs()
    assert errors.max() <= FORCED["largest"]
    assert errors.mean() <= FORCED["mean"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_the_first_pass_of_each_forced_frame(case):
    golden, runtime = prepare(case, "eager", torch.device("cpu"))
    slots = TensorSlots(model := golden.replaying_model(), runtime, 1)
    networks = {"first_net": model.networks.denoiser}
    networks |= {"up_first_net": model.networks.upsampler} if case == "fast" else {}
    outputs = {name: [] for name in networks}
    for name, network in networks.items():
        keep = outputs[name].append
        network.inner_model.register_forward_hook(lambda *call, keep=keep: keep(call[-1]))
    actions = list(golden.actions())
    slots.open(0, Start(seed=1))
    for action in actions:
        slots.advance([0], [action])
    for name, passes in outputs.items():
        firsts = torch.cat(passes[:: len(passes) // len(actions)])
        assert (firsts - golden[f"output.{name}"]).abs().max() <= TOLERANCE


def test_the_burn_in():
    golden, model = set_up("atari", torch.device("cpu"))
    expected = torch.stack([golden["output.burn_in_h"], golden["output.burn_in_c"]])
    assert (model.reset(0)[0]["memory"] - expected).abs().max() <= TOLERANCE


def test_the_policy():
    golden, memory = Golden("atari"), None
    stated = golden.stated["actor_critic"]
    policy = Policy(
        *golden.stated["size"], *map(stated.get, ("num_actions", "channels", "lstm_dim"))
    )
    fill(policy, golden.under("weights.actor_critic."))
    for frame, expected in zip(
        golden["input.start_frames"], golden["output.policy_logits"], strict=True
    ):
        logits, memory = policy(frame, memory)
        assert (logits - expected).abs().max() <= TOLERANCE


def test_keys_and_mouse_are_encoded_exactly():
    golden, controls = Golden("fast"), CsgoControls(mouse_scale=1)
    theirs = ["w", "a", "s", "d", "space", "left ctrl", "left shift", "1", "2", "3", "r"]
    theirs += ["left_click", "right_click", "left", "up", "right", "down"]
    for case, expected in zip(golden.stated["controls"], golden["output.encoded"], strict=True):
        keys = torch.tensor([[bool(case.get(name)) for name in theirs]])
        mouse, held_for = torch.tensor([[case["dx"], case["dy"]]]), torch.zeros(1, len(KEYS)).int()
        bits, held_for = controls(keys, mouse, held_for)
        for name in case["keys"]:  # one more goes down at each step
            keys[0, theirs.index(name)] = True
            bits, held_for = controls(keys, mouse, held_for)
        assert bits[0].tolist() == expected.bool().tolist(), case


@pytest.mark.parametrize("name", ["atari", "csgo"])
def test_the_presets_have_the_published_tensors(name):
    manifest, config = (
        json.loads((FOLDER / f"manifest-{name}.json").read_text()),
        PRESETS[f"diamond-{name}"],
    )
    networks = empty_networks(config)
    if name == "atari":
        networks.actor_critic = Policy(config.height, config.width, config.num_actions)
    assert {k: list(v.shape) for k, v in networks.state_dict().items()} == manifest["tensors"]
    assert config.denoiser == settings(configs.DenoiserConfig, manifest["config"]["denoiser"])


@pytest.mark.parametrize("case", CASES[:3])
def test_the_presets_have_the_published_samplers(case):
    stated, preset = (
        Golden(case).config,
        PRESETS[f"diamond-{'atari' if case == 'atari' else 'csgo'}"],
    )
    names = ["sampler"] if case == "atari" else ["sampler", "upsampler_sampler"]
    for name, steps in zip(names, configs.QUALITY_STEPS.get(case, [3]), strict=True):
        own = getattr(preset, name).model_copy(update={"num_steps_denoising": steps})
        assert own == getattr(stated, name)
