"""A saved pixel world: its recent frames and their actions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from worldserve.errors import BadInputError
from worldserve.families.pixel.config import NetworkConfig
from worldserve.model import saves
from worldserve.model.interface import Image


class Header(saves.Header):
    format_version: Literal[1] = 1
    frames_without_player: int = Field(ge=0)
    ended: bool


@dataclass(frozen=True)
class Save:
    header: Header
    recent: list[tuple[Image, int]]  # oldest first, each with the action that made it

    def to_bytes(self) -> bytes:
        frames, actions = zip(*self.recent, strict=True)
        arrays = {"frames": np.stack(frames), "actions": np.array(actions, np.int64)}
        return saves.write(self.header, arrays)


def read_save(blob: bytes, model: str, fingerprint: str, sizes: NetworkConfig) -> Save:
    header, arrays = saves.read(blob, Header, model, fingerprint)
    frames, actions = (arrays.get(name, np.empty(0)) for name in ("frames", "actions"))
    if not (
        (frames.dtype.name, actions.dtype.name, actions.ndim) == ("uint8", "int64", 1)
        and frames.shape == (len(actions), sizes.size, sizes.size, 3)
        and 1 <= len(actions) <= sizes.memory
        and np.isin(actions, range(sizes.actions)).all()
    ):
        raise BadInputError("the save's frames, actions or count do not fit this model")
    return Save(header, list(zip(frames, actions.tolist(), strict=True)))
