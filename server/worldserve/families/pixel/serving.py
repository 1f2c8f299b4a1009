"""Which model serves a checkpoint."""

from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.history_model import HistoryModel
from worldserve.families.pixel.model import PixelModel
from worldserve.families.pixel.stacked_model import StackedModel
from worldserve.model.interface import SlotModel
from worldserve.runtime.device import Runtime


def model_for(checkpoint: Checkpoint, runtime: Runtime, slots: int | None) -> SlotModel:
    sizes = checkpoint.config.network
    kind = HistoryModel if sizes.history else StackedModel if sizes.stacked else PixelModel
    return kind(checkpoint, runtime, slots)
