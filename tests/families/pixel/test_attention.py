import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from tests.families.pixel.worlds import small_checkpoint
from worldserve.families.pixel import runner, segments
from worldserve.families.pixel.model import PixelModel
from worldserve.families.pixel.network import rope_for
from worldserve.families.pixel.runner import shelf_shape
from worldserve.runtime import attention
from worldserve.runtime.device import Runtime, runs_triton
from worldserve.runtime.pool import ShelfPool

pytestmark = pytest.mark.gpu
# Tokens a frame, head size, and how far scores spread.
SHAPES = [(64, 64, 1.0), (16, 32, 1.0), (9, 12, 1.0), (64, 16, 30.0)]


def case(tokens, size, spread, device, dtype=torch.float32):
    """The arguments of `attend`, with NaN wherever it must not read, and its right answer."""
    torch.manual_seed(tokens)
    slots, lengths = [4, 0, 1, 2], [3 * tokens, 4 * tokens, 4 * tokens, tokens]
    q = (torch.randn(4, 2, tokens, size) * spread / size**0.5).to(dtype)
    keys, values = torch.randn(2, 5, 2, 4 * tokens, size).to(dtype)
    keys[3] = values[3] = torch.nan
    expected = []
    for row, (slot, length) in enumerate(zip(slots, lengths, strict=True)):
        keys[slot, :, length:] = values[slot, :, length:] = torch.nan
        parts = q[row], keys[slot, :, :length], values[slot, :, :length]
        expected.append(
            functional.scaled_dot_product_attention(*(x.double() for x in parts), scale=1)
        )
    pool = (half.unflatten(2, (4, tokens)) for half in (keys, values))
    tensors = [x.to(device) for x in (q, *pool, torch.tensor(slots), torch.tensor(lengths))]
    return (*tensors, 10 * spread), torch.stack(expected).transpose(1, 2)


@pytest.mark.parametrize("shape", SHAPES)
def test_attention_equals_the_reference(shape, device):
    arguments, expected = case(*shape, device)
    torch.testing.assert_close(
        attention.attend(*arguments).cpu().double(), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.01)])
def test_attention_without_triton_equals_the_reference(shape, dtype, tolerance, device):
    (*tensors, _), expected = case(*shape, device, dtype)
    attended = attention.attend_by_mask(*tensors)
    torch.testing.assert_close(attended.cpu().double(), expected, atol=tolerance, rtol=0)
    assert tensors[1][3].isnan().all() and tensors[2][4].isnan().any()  # the pool is untouched
    # A meta tensor has no values, so this reads none on the host, as a CUDA graph requires.
    assert attention.attend_by_mask(*(x.to("meta") for x in tensors)).shape == expected.shape


@pytest.mark.parametrize(("capability", "is_supported"), [((7, 5), False), ((8, 0), True)])
def test_a_gpu_before_ampere_is_given_no_triton(capability, is_supported, monkeypatch, request):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr("worldserve.runtime.device._can_compile", lambda: True)
    runs_triton.cache_clear()
    request.addfinalizer(runs_triton.cache_clear)
    runtime = Runtime.choose()
    assert runtime.compile == runs_triton(runtime.device) == is_supported


def test_a_world_without_triton_passes_its_start_up_check(device, monkeypatch):
    monkeypatch.setattr(runner, "runs_triton", lambda device: False)
    monkeypatch.setattr(runner, "attend", lambda *given: attention.attend_by_mask(*given[:-1]))
    assert PixelModel(small_checkpoint(), Runtime(device), slots=3).warm_up() < 1e-4


def check_attention_kernel(device, dtype, tolerance):
    from worldserve.runtime.attention_kernel import Tiling, attend

    for shape in SHAPES:
        arguments, expected = case(*shape, device, dtype)
        for splits in (1, 4):
            attended = attend(*arguments, Tiling(32, 32, 4, 2, splits))
            torch.testing.assert_close(attended.cpu().double(), expected, atol=tolerance, rtol=0)


def check_shelve_kernel(device):
    from worldserve.families.pixel import shelve_kernel

    for sizes in ({}, {"size": 12, "width": 36, "heads": 3}):
        network = small_checkpoint(**sizes).network.to(device)
        config, block = network.config, network.blocks[0]
        projected = torch.randn(2, config.tokens, 3 * config.width, device=device)
        slots, ages = torch.tensor([[2, 0], [7, 1001]], device=device)
        results = []
        for module in (segments, shelve_kernel):
            pool = ShelfPool(shelf_shape(config), 3, torch.float32, device).blocks[0]
            q = module.shelve_and_ask(
                block, projected, *pool, slots, ages % 4, rope_for(ages, config)
            )
            results.append((q, *pool))
        torch.testing.assert_close(*results)


@pytest.mark.slow
def test_the_triton_kernels(device):
    pytest.importorskip("triton")
    if runs_triton(device):
        check_attention_kernel(device, torch.float16, 0.01)
        check_shelve_kernel(device)
        return
    pytest.importorskip("triton", minversion="3.7")  # earlier interpreters fail with numpy 2.4
    # Triton chooses its interpreter when it is imported, so that takes a process of its own.
    code = (
        f"import torch, {__name__} as test; test.check_shelve_kernel('cpu'); "
        "test.check_attention_kernel('cpu', torch.float32, 1e-4)"
    )
    env = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
