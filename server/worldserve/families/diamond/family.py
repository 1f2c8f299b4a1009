"""The DIAMOND family's entry point."""

from pathlib import Path

from worldserve import Family, ImportRequest, Runtime, TensorModel
from worldserve.families.diamond.config import CSGO, DiamondConfig
from worldserve.families.diamond.presets import ATARI, COUNTER_STRIKE, PRESETS
from worldserve.model.family import Figures


class DiamondFamily(Family[DiamondConfig]):
    config_type = DiamondConfig
    presets = PRESETS
    import_sources = (ATARI.name, COUNTER_STRIKE.name)
    import_flags = ("file", "repo")

    def load(
        self, config: DiamondConfig, folder: Path | None, runtime: Runtime, slots: int | None
    ) -> TensorModel:
        from worldserve.families.diamond.atari import AtariModel
        from worldserve.families.diamond.checkpoint import Checkpoint
        from worldserve.families.diamond.csgo import CsgoModel

        checkpoint = Checkpoint.load(folder, config) if folder else Checkpoint.random(config)
        return CsgoModel(checkpoint) if config.game == CSGO else AtariModel(checkpoint)

    def import_checkpoint(self, request: ImportRequest) -> Figures:
        from worldserve.families.diamond.importer import import_diamond

        checkpoint = import_diamond(request)
        checkpoint.write(request.folder)
        return {
            "game": checkpoint.config.game,
            "parameters": sum(tensor.numel() for tensor in checkpoint.networks.parameters()),
            "starts": len(checkpoint.starts["frames"]),
            "licence": checkpoint.config.licence,
        }
