"""What a world has been so far: enough to fill a slot for it again. It is also the save."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from worldserve.errors import BadInputError
from worldserve.families.wan.config import ROWS_A_FRAME, WanConfig
from worldserve.families.wan.controls import TAIL_ROWS
from worldserve.model import saves
from worldserve.model.interface import Image


class LatentFrame(NamedTuple):
    latent: Tensor  # [16, h, w]
    rows: Tensor  # [12, columns]


@dataclass
class SessionState:
    """All on the host, so that a save never waits for the device."""

    seed: int
    view: str
    prompt: str
    sink_prompt: str  # under which the sink was shelved
    image: Image | None  # that conditions the world, if the network takes one
    tail: Tensor  # the latest action rows
    past: dict[int, LatentFrame] = field(default_factory=dict)  # by frame, oldest first
    index: int = 0  # pixel frames drawn

    @property
    def next_frame(self) -> int:
        return max(self.past, default=-1) + 1


class _Header(saves.Header):
    format_version: Literal[1] = 1
    view: str
    prompt: str
    sink_prompt: str
    frames: tuple[int, ...] = Field(max_length=1024)


def to_save(state: SessionState, config: WanConfig, fingerprint: str) -> bytes:
    texts = {"view": state.view, "prompt": state.prompt, "sink_prompt": state.sink_prompt}
    header = _Header.model_validate(
        {"model": config.name, "fingerprint": fingerprint, "frames": tuple(state.past)}
        | {"seed": state.seed, "index": state.index}
        | texts
    )
    arrays = {"tail": state.tail.numpy()}
    if state.past:
        latents, rows = (torch.stack(part) for part in zip(*state.past.values(), strict=True))
        arrays |= {"latents": latents.half().numpy(), "rows": rows.numpy()}
    return saves.write(header, arrays | ({} if state.image is None else {"image": state.image}))


def from_save(blob: bytes, config: WanConfig, fingerprint: str) -> SessionState:
    header, arrays = saves.read(blob, _Header, config.name, fingerprint)
    frames, count, world = header.frames, len(header.frames), config.world
    wanted: dict[str, tuple[str, tuple[int, ...]]] = {
        "tail": ("float32", (TAIL_ROWS, config.columns))
    }
    if frames:
        wanted["latents"] = "float16", (count, *config.latent_shape)
        wanted["rows"] = "float32", (count, ROWS_A_FRAME, config.columns)
    if config.network.context == "image":
        wanted["image"] = "uint8", (world.height, world.width, 3)
    steps = np.diff(np.array(frames, dtype=object))
    if not (
        {name: (array.dtype.name, array.shape) for name, array in arrays.items()} == wanted
        and all(np.isfinite(array).all() for array in arrays.values())
        and count <= config.sink + config.window
        and all(0 <= frame < saves.MAX_INDEX for frame in frames)
        # Frames follow each other, but for the gap after the sink.
        and all(step == 1 or (step > 1 and at == config.sink) for at, step in enumerate(steps, 1))
        and header.view in ([view.name for view in world.views] or [""])
    ):
        raise BadInputError("the save's frames, actions or view do not fit this model")
    past = {
        frame: LatentFrame(
            torch.tensor(arrays["latents"][at]).float(), torch.tensor(arrays["rows"][at])
        )
        for at, frame in enumerate(frames)
    }
    texts, tail = (header.view, header.prompt, header.sink_prompt), torch.tensor(arrays["tail"])
    return SessionState(header.seed, *texts, arrays.get("image"), tail, past, header.index)
