"""A Wan checkpoint: the transformer, its LoRAs and decoder, and the libraries' models."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from worldserve.families.wan import lora
from worldserve.families.wan.config import WanConfig
from worldserve.families.wan.network import Network
from worldserve.families.wan.parts import Parts
from worldserve.families.wan.tiny_decoder import TinyDecoder
from worldserve.model.interface import Image
from worldserve.runtime.device import Runtime
from worldserve.runtime.weights import reading, require_finite, require_fit

WEIGHTS, TINY_DECODER, START_IMAGE = "weights.safetensors", "tiny_decoder.safetensors", "start.png"
FINGERPRINT_VALUES = 1024  # of each tensor; any further training changes them all


@dataclass
class Checkpoint:
    config: WanConfig
    weights: dict[str, Tensor]  # as stored, with no LoRA in them
    loras: list[dict[str, Tensor]]
    tiny_decoder_weights: dict[str, Tensor]  # empty when the VAE decodes
    parts: Parts
    start_image: Image | None  # for a start without one, if the network needs one

    @classmethod
    def load(cls, folder: Path, config: WanConfig) -> Self:
        with reading(folder / WEIGHTS) as path:
            require_fit(weights := load_file(path), empty_network(config))
        loras, tiny, image = [], {}, None
        for entry in config.loras:
            with reading(folder / entry.file) as path:
                loras.append(load_file(path))
                lora.pair_up(loras[-1], weights)
        if config.decoder == "tiny":
            with reading(folder / TINY_DECODER) as path:
                require_fit(tiny := load_file(path), empty_tiny_decoder(config))
        if config.network.context == "image":
            with reading(folder / START_IMAGE) as path:
                image = read_start_image(path, config)
        with reading(folder):
            return cls(config, weights, loras, tiny, Parts.load(folder, config.network), image)

    @classmethod
    def random(cls, config: WanConfig, device: torch.device | None = None, seed: int = 0) -> Self:
        """Weights that are nowhere zero, for tests and timing. A GPU makes them much sooner."""
        rng = torch.Generator(device or "cpu").manual_seed(seed)

        def normal(shape: tuple[int, ...], std: float) -> Tensor:
            return torch.randn(shape, generator=rng, device=rng.device, dtype=torch.bfloat16) * std

        def filled(module: nn.Module) -> dict[str, Tensor]:
            return {
                name: normal(empty.shape, empty[0].numel() ** -0.5)
                if empty.ndim > 1
                else normal(empty.shape, 0.1) + name.endswith("weight")
                for name, empty in module.state_dict().items()
            }

        weights, loras = filled(empty_network(config)), []
        for entry in config.loras:
            rank, update = round(entry.alpha or 4), {}
            for name, weight in weights.items():
                if weight.ndim == 2 and name.startswith("blocks.") and "action" not in name:
                    layer, (outputs, inputs) = name.removesuffix(".weight"), weight.shape
                    update[f"{layer}.lora_A.weight"] = normal((rank, inputs), inputs**-0.5)
                    update[f"{layer}.lora_B.weight"] = normal((outputs, rank), 0.2 * rank**-0.5)
            loras.append(update)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            parts = Parts.random(config.network, vae_width=max(2, config.network.width // 16))
        image = None
        if config.network.context == "image":
            image = np.full((config.world.height, config.world.width, 3), 90, np.uint8)
        tiny = filled(empty_tiny_decoder(config))
        tiny["decoder.22.weight"] -= tiny["decoder.22.weight"].mean(dim=(2, 3), keepdim=True)
        tiny["decoder.22.bias"].fill_(0.5)  # so that frames vary about grey, and are not clipped
        return cls(config, weights, loras, tiny, parts, image)

    def write(self, folder: Path) -> None:
        """`config.json` comes last, so that a folder with one is whole."""
        files = {WEIGHTS: self.weights, TINY_DECODER: self.tiny_decoder_weights}
        files |= zip((entry.file for entry in self.config.loras), self.loras, strict=True)
        folder.mkdir(parents=True, exist_ok=True)
        for name, tensors in files.items():
            if tensors:
                save_file(
                    {key: value.contiguous() for key, value in tensors.items()}, folder / name
                )
        if self.start_image is not None:
            PIL.Image.fromarray(self.start_image).save(folder / START_IMAGE)
        self.parts.write(folder)
        self.config.write(folder)

    def network(self, device: torch.device) -> Network:
        """In fp32, with the LoRAs fused."""
        weights = {
            name: tensor.to(device, torch.float32, copy=True)
            for name, tensor in self.weights.items()
        }
        for entry, update in zip(self.config.loras, self.loras, strict=True):
            lora.fuse(weights, update, entry.alpha)
        with reading(Path(WEIGHTS)):
            require_finite(weights)
        network = empty_network(self.config)
        network.load_state_dict(weights, assign=True)
        return network.requires_grad_(False)

    def tiny_decoder(self, runtime: Runtime) -> TinyDecoder:
        decoder = empty_tiny_decoder(self.config)
        decoder.load_state_dict(self.tiny_decoder_weights, assign=True)
        dtype = torch.float16 if runtime.on_gpu and runtime.dtype.itemsize == 2 else runtime.dtype
        # fp16 is what it was made for, and unlike bf16 has a value for each level of a byte.
        return decoder.to(runtime.device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]

    @cached_property
    def fingerprint(self) -> str:
        """Names these weights in a save. Hashing all of them would take seconds."""
        digest = hashlib.sha256(repr([entry.alpha for entry in self.config.loras]).encode())
        for tensors in (self.weights, *self.loras):
            for name in sorted(tensors):
                sample = tensors[name].flatten()[:FINGERPRINT_VALUES].float().cpu().numpy()
                digest.update(name.encode() + sample.astype("<f4").tobytes())
        return digest.hexdigest()[:32]


def empty_network(config: WanConfig) -> Network:
    with torch.device("meta"):
        return Network(config.network)


def empty_tiny_decoder(config: WanConfig) -> TinyDecoder:
    with torch.device("meta"):
        return TinyDecoder(config.tiny_decoder_widths)


def read_start_image(path: Path, config: WanConfig) -> Image:
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB")
    size = config.world.width, config.world.height
    return np.asarray(PIL.ImageOps.fit(upright, size, PIL.Image.Resampling.BILINEAR))
