"""The pixel family's entry point."""

from pathlib import Path

from worldserve.extras import needs_extra
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import PRESETS, PixelConfig
from worldserve.model.family import CompressRequest, Family, Figures, ImportRequest, TrainRequest
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import SlotModel
from worldserve.runtime.device import Runtime


class PixelFamily(Family[PixelConfig]):
    config_type = PixelConfig
    presets = PRESETS
    import_flags = ("file", "ignore")
    takes_files = True

    def load(
        self, config: PixelConfig, folder: Path | None, runtime: Runtime, slots: int | None
    ) -> SlotModel:
        from worldserve.families.pixel.serving import model_for

        return model_for(Checkpoint.of(config, folder), runtime, slots)

    def largest_batch(self, config: PixelConfig, runtime: Runtime) -> int:
        return config.largest_batch(runtime.on_gpu)

    def import_checkpoint(self, request: ImportRequest) -> Figures:
        with needs_extra("train"):
            from worldserve.families.pixel.importer import import_checkpoint
        return import_checkpoint(request)

    def train(self, request: TrainRequest) -> Figures | None:
        with needs_extra("train"):
            from worldserve.families.pixel.training.command import train
        return train(request)

    def compress(self, request: CompressRequest) -> Figures | None:
        with needs_extra("train"):
            from worldserve.families.pixel.training.compress import compress
        return compress(request)

    def recipe_text(self, name: str) -> str:
        with needs_extra("train"):
            from worldserve.families.pixel.training.choice import preset_text
        return preset_text(name)

    def game(self, config: PixelConfig) -> GameRules:
        return config.world
