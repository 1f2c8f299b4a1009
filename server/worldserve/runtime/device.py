"""Where and how a model runs, chosen from what the hardware is fast at."""

import logging
import os
import platform
import shutil
import sysconfig
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, Self, TypeAlias

import torch

from worldserve.errors import WorldserveError

Precision: TypeAlias = Literal["auto", "fp32", "bf16", "fp16"]
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MOST_CPU_SLOTS, _MOST_GPU_SLOTS = 64, 128
_CPU_POOL_BYTES = 2 << 30
_GPU_POOL_SHARE = 0.8  # of free memory; the rest is for activations and the reference check

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32
    compile: bool = False
    fp8_linears: bool = False
    fp8_shelf: bool = False
    # What a family that can run on ONNX Runtime may do in place of the above.
    onnx: bool = False
    int8: bool = False

    @classmethod
    def choose(
        cls,
        device: str = "auto",
        precision: Precision = "auto",
        *,
        compile: bool = True,
        fp8_linears: bool = False,
        fp8_shelf: bool = False,
    ) -> Self:
        place = _find_device(device)
        on_gpu = place.type == "cuda"
        capability = torch.cuda.get_device_capability(place) if on_gpu else (0, 0)
        if on_gpu and (fp8_linears or fp8_shelf) and capability < (8, 9):
            raise WorldserveError(
                f"FP8 needs compute capability 8.9, and this GPU has {capability}"
            )
        if on_gpu:
            torch.cuda.set_device(place)
        else:
            # Freeing one large block makes glibc keep smaller ones, in place of handing each
            # activation back to the kernel and faulting it in again.
            torch.empty(30 << 20, dtype=torch.uint8)
        wants_torch = on_gpu or fp8_linears or fp8_shelf or precision in ("bf16", "fp16")
        onnx = compile and not wants_torch
        int8 = onnx and precision == "auto"
        if precision == "auto":
            fast_bf16 = capability >= (8, 0) if on_gpu else torch.cpu._is_avx512_bf16_supported()
            precision = "bf16" if fast_bf16 else "fp16" if on_gpu else "fp32"
        if compile and on_gpu and not runs_triton(place):
            log.warning("torch.compile needs compute capability 8.0 on a GPU: running uncompiled")
            compile = False
        if compile and not _can_compile():
            log.warning("no C++ compiler with Python's headers was found: torch runs uncompiled")
            compile = False
        _require_compile_cache(will_write=compile)
        return cls(place, _DTYPES[precision], compile, fp8_linears, fp8_shelf, onnx, int8)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def shelf_dtype(self) -> torch.dtype:
        return torch.float8_e4m3fn if self.fp8_shelf else self.dtype

    def fit_slots(self, slot_bytes: int, asked: int | None, most: int | None = None) -> int:
        """How many sessions to set memory aside for: those asked for, or a safe number."""
        if self.on_gpu:
            room = usual = int(torch.cuda.mem_get_info(self.device)[0] * _GPU_POOL_SHARE)
        else:
            room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            usual = min(room // 4, _CPU_POOL_BYTES)
        most = most or (_MOST_GPU_SLOTS if self.on_gpu else _MOST_CPU_SLOTS)
        slots = asked or max(1, min(usual // slot_bytes, most))
        if slots * slot_bytes > room:
            raise WorldserveError(
                f"{slots} sessions need {slots * slot_bytes / 1e9:.1f} GB, and {self.device} "
                f"has room for {room // slot_bytes}"
            )
        return slots

    def held_bytes(self, for_slots: int) -> int:
        """All that is held on a GPU; on a CPU, just what is set aside for slots."""
        return torch.cuda.memory_reserved(self.device) if self.on_gpu else for_slots

    def require_close(self, error: float, allowed: float) -> None:
        if not error <= allowed:  # NaN fails too
            raise WorldserveError(
                f"the fast path ({self}) is off the reference by {error:.3g}, where "
                f"{allowed} is allowed: try --precision fp32 or --no-compile"
            )

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.on_gpu else "CPU"
        precision = next(name for name, dtype in _DTYPES.items() if dtype == self.dtype)
        options = {
            "compiled": self.compile,
            "FP8 linears": self.fp8_linears,
            "FP8 shelf": self.fp8_shelf,
        }
        return ", ".join([name, precision, *(label for label, on in options.items() if on)])


@cache
def runs_triton(device: torch.device) -> bool:
    """Triton, which our kernels and torch.compile's are written in, supports Ampere and later."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def leave_cores_free(threads: int | None) -> None:
    """Torch's threads wait for their slowest, so none may have to share a core with the service."""
    torch.set_num_threads(threads or max(1, min(torch.get_num_threads() // 2, 8)))


def _find_device(name: str) -> torch.device:
    count = torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    gpus = {"auto": 0, "cuda": 0} | {f"cuda:{index}": index for index in range(count)}
    if not name.startswith("cuda") and name != "auto":
        raise WorldserveError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if not count or name not in gpus:
        raise WorldserveError(
            f"{name} was asked for, but torch {torch.__version__} sees {count} GPUs"
        )
    return torch.device("cuda", gpus[name])


def unusable_cache(error: OSError) -> WorldserveError:
    return WorldserveError(
        f"cannot use torch's compile cache: {error}. "
        "Set TORCHINDUCTOR_CACHE_DIR to a folder that you can write to"
    )


def _require_compile_cache(will_write: bool) -> None:
    """Torch makes the folder even if nothing is compiled, inside whatever call first needs it."""
    if not (folder := os.environ.get("TORCHINDUCTOR_CACHE_DIR")):
        return
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        if will_write:
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unusable_cache(error) from None


def _can_compile() -> bool:
    """Whether torch.compile and Triton will find what they build with."""
    compiler = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
    return bool(shutil.which(compiler)) and Path(sysconfig.get_path("include"), "Python.h").exists()
