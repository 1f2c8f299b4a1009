"""What is particular to ONNX Runtime. `test_model.py` holds it to all that a runner must do."""

import os
import subprocess
import sys

import pytest
import torch

from tests.families.pixel.worlds import FLAP, GLIDE, play, script, small_checkpoint, step
from worldserve.errors import WorldserveError
from worldserve.families.pixel import onnx_graphs, runners, segments
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.pixel.model import PixelModel
from worldserve.model.interface import Start
from worldserve.runtime.device import Runtime
from worldserve.runtime.onnx import precision
from worldserve.runtime.onnx.graph import Graph
from worldserve.runtime.onnx.tracing import Tracer

CPU = torch.device("cpu")
INT8 = Runtime(CPU, onnx=True, int8=True)


@pytest.fixture(autouse=True)
def a_cpu_that_gains_from_int8(monkeypatch):
    monkeypatch.setattr(precision, "int8_is_faster", lambda: True)


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("flags", "onnx", "int8"),
    [
        ({}, True, True),
        ({"precision": "fp32"}, True, False),
        ({"precision": "bf16"}, False, False),
        ({"fp8_shelf": True}, False, False),
        ({"compile": False}, False, False),
    ],
)
def test_flags_choose_the_path_without_a_compiler(flags, onnx, int8, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    runtime = Runtime.choose("cpu", **flags)
    assert (runtime.onnx, runtime.int8) == (onnx, int8)


def test_the_bundled_world_runs_in_8_bits():
    model = PixelModel(load_checkpoint("flappy-mini"), INT8, slots=3)
    assert 1e-4 < model.warm_up() < 0.005
    assert model.runs_on == "CPU, int8, ONNX Runtime"


@pytest.mark.parametrize(
    ("dtype", "is_large", "runs_on"),
    [
        (torch.float32, True, "CPU, fp32, ONNX Runtime"),
        (torch.bfloat16, False, "CPU, fp32, ONNX Runtime"),
        (torch.bfloat16, True, "CPU, bf16"),
    ],
)
def test_a_network_that_8_bits_would_change_gets_more(dtype, is_large, runs_on, monkeypatch):
    if is_large:
        monkeypatch.setattr(runners, "LEAST_BF16_FLOPS", 0)
    checkpoint = small_checkpoint(size=32, width=64, depth=2)
    checkpoint.network.embed.bias[0] = 30  # one loud channel leaves few levels for the others
    for block in checkpoint.network.blocks:
        block.mlp[2].weight *= 30
    checkpoint.network.out.weight *= 2
    model = PixelModel(checkpoint, Runtime(CPU, dtype, onnx=True, int8=True), slots=2)
    assert "int8" in model.runs_on
    model.warm_up()
    assert model.runs_on == runs_on
    assert model.slots * model.session_bytes == model.runner.pool.bytes


def test_a_cpu_that_is_slow_at_8_bits_is_not_given_them(monkeypatch):
    assert min(precision.product_seconds(int8, size=64) for int8 in (True, False)) > 0
    monkeypatch.setattr(precision, "int8_is_faster", lambda: False)
    assert "fp32" in PixelModel(small_checkpoint(), INT8, slots=1).runs_on


@pytest.mark.parametrize("threads", [1, 3], indirect=True)
def test_in_8_bits_a_world_is_the_same_whoever_shares_its_batch(threads):
    model = PixelModel(small_checkpoint(), INT8, slots=5)
    model.open(0, Start(1))
    alone = play(model, 0, script(1, 8))
    for slot in range(5):
        model.open(slot, Start(slot))
    shared = [
        step(model, {0: FLAP, 1: action, 2: GLIDE, 3: FLAP, 4: GLIDE})[1] for action in script(1, 8)
    ]
    assert torch.equal(torch.stack(shared), alone)


def test_the_bytes_and_verdicts_are_torchs():
    checkpoint = load_checkpoint("flappy-mini")
    model = PixelModel(checkpoint, INT8, slots=1)
    model.open(0, Start(0))
    verdicts = set()
    for _ in range(45):  # long enough for the bird to fall, and vanish
        model._set_rows([(0, 1)], [model._move(GLIDE)])
        drawn = model.runner.draw()
        assert torch.equal(drawn, segments.to_bytes(model.runner.frames, checkpoint.config))
        verdicts.add(drawn[0, -1].item())
        model.runner.push()
    assert verdicts == {0, segments.PLAYER_MISSING}


def test_warm_up_refuses_a_wrong_graph(monkeypatch):
    right = onnx_graphs.shelve_and_attend
    monkeypatch.setattr(
        onnx_graphs,
        "shelve_and_attend",
        lambda graph, heads, rotation, *rest: right(graph, heads, rotation[::-1], *rest),
    )
    with pytest.raises(WorldserveError, match="off the reference"):
        PixelModel(small_checkpoint(), INT8, slots=3).warm_up()


def test_a_call_with_no_translation_is_named_and_never_frozen_into_a_constant():
    graph = Graph(int8=False)
    x = graph.input("x", torch.ones(3))
    for call, name in (
        (x.cumsum, "cumsum"),
        (lambda dim: torch.cumprod(input=x, dim=dim), "cumprod"),
    ):
        with Tracer(graph), pytest.raises(NotImplementedError, match=name):
            call(0)


@pytest.mark.slow
def test_onnx_runtime_keeps_no_record_of_its_use(tmp_path):
    """Its telemetry begins by storing an identifier under the home folder."""
    environment = {n: v for n, v in os.environ.items() if not n.startswith(("ORT_", "XDG_"))}
    code = (
        "import os; from worldserve.runtime.onnx.precision import int8_is_faster; "
        "int8_is_faster(); print(os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=environment | {"HOME": str(tmp_path)}
    )
    assert (printed.strip(), list(tmp_path.iterdir())) == (b"1", [])
