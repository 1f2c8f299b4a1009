"""A saved pixel world: a safetensors blob of a JSON header, recent frames and their actions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save

from worldserve.errors import BadInputError, explain
from worldserve.models.interface import Image, Settings
from worldserve.models.pixel.config import NetworkConfig

MAX_HEADER_BYTES = 4096  # for ours and for safetensors' own: parsing a huge one stalls the device
MAX_INDEX = 2**53


class Header(Settings):
    format_version: Literal[1] = 1
    model: str
    fingerprint: str
    seed: int = Field(ge=0, lt=2**64)
    index: int = Field(ge=0)
    frames_without_player: int = Field(ge=0)
    ended: bool


@dataclass(frozen=True)
class Save:
    header: Header
    recent: list[tuple[Image, int]]  # oldest first, each with the action that made it

    def to_bytes(self) -> bytes:
        frames, actions = zip(*self.recent, strict=True)
        header = np.frombuffer(self.header.model_dump_json().encode(), dtype=np.uint8)
        return save(
            {"header": header, "frames": np.stack(frames), "actions": np.array(actions, np.int64)}
        )


def read_save(blob: bytes, model: str, fingerprint: str, sizes: NetworkConfig) -> Save:
    try:
        if int.from_bytes(blob[:8], "little") > MAX_HEADER_BYTES:
            raise TypeError("it does not begin with a header")
        tensors = load(blob)
        header = Header.model_validate_json(tensors["header"].tobytes()[:MAX_HEADER_BYTES])
        frames, actions = tensors["frames"], tensors["actions"]
    except (SafetensorError, KeyError, TypeError) as error:
        raise BadInputError(f"the save is truncated, or is not a save: {error}") from None
    except ValueError as error:
        raise BadInputError(f"the save's header is not valid: {explain(error)}") from None
    if header.fingerprint != fingerprint:
        raise BadInputError(
            f"the save is from another model: {header.model!r} with weights "
            f"{header.fingerprint[:8]!r}, where this is {model!r} with {fingerprint[:8]!r}"
        )
    if not (
        (frames.dtype.name, actions.dtype.name, actions.ndim) == ("uint8", "int64", 1)
        and frames.shape == (len(actions), sizes.size, sizes.size, 3)
        and header.index < MAX_INDEX
        and 1 <= len(actions) <= sizes.memory
        and np.isin(actions, range(sizes.actions)).all()
    ):
        raise BadInputError("the save's frames, actions or count do not fit this model")
    return Save(header, list(zip(frames, actions.tolist(), strict=True)))
