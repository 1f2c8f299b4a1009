"""The Wan family's entry point."""

from pathlib import Path

from worldserve.errors import WorldserveError
from worldserve.extras import needs_extra
from worldserve.families.wan.config import WanConfig
from worldserve.families.wan.presets import PRESETS
from worldserve.families.wan.published import PUBLISHED
from worldserve.model.family import Family, Figures, ImportRequest
from worldserve.model.interface import SlotModel
from worldserve.runtime.device import Runtime


class WanFamily(Family[WanConfig]):
    config_type = WanConfig
    presets = PRESETS
    files = ("tokenizer/*", "start.png")
    import_sources = (*PRESETS, *(published.repo for published in PUBLISHED.values()))
    import_flags = ("file", "repo", "lora", "parts", "tiny_decoder", "start_image")

    def load(
        self, config: WanConfig, folder: Path | None, runtime: Runtime, slots: int | None
    ) -> SlotModel:
        with needs_extra("wan"):
            from worldserve.families.wan.checkpoint import Checkpoint
            from worldserve.families.wan.model import WanModel
        if folder:
            return WanModel(Checkpoint.load(folder, config), runtime, slots)
        return WanModel(Checkpoint.random(config, runtime.device), runtime, slots)

    def largest_batch(self, config: WanConfig, runtime: Runtime) -> int:
        return config.largest_batch(runtime.on_gpu)

    def import_checkpoint(self, request: ImportRequest) -> Figures:
        source = request.source
        if names := [name for name, published in PUBLISHED.items() if published.repo == source]:
            raise WorldserveError(f"import {source} by its preset's name: {', '.join(names)}")
        with needs_extra("wan"):
            from worldserve.families.wan.importer import import_wan
        checkpoint = import_wan(request)
        checkpoint.write(request.folder)
        return {
            "parameters": sum(tensor.numel() for tensor in checkpoint.weights.values()),
            "loras": len(checkpoint.loras),
            "decoder": checkpoint.config.decoder,
            "licence": checkpoint.config.licence or None,
        }
