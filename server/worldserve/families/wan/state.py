"""What a world has been so far: enough to fill a slot for it again. It is also the save."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from worldserve.errors import BadInputError
from worldserve.families.wan import quantising
from worldserve.families.wan.config import ROWS_A_FRAME, WanConfig
from worldserve.families.wan.controls import TAIL_ROWS
from worldserve.model import saves
from worldserve.model.interface import Compact, Image, Snapshot

# A value of a compact save. Errors in the sink never leave the window, and it is sent only once.
WINDOW_BITS, SINK_BITS = 3.0, 6.0
_IMAGE_QUALITY = 95
_MISFIT = "the save's frames, actions or view do not fit this model"
_CODED = WeakIdKeyDictionary()  # by latent frame, and then by bits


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


def to_snapshot(
    state: SessionState, config: WanConfig, fingerprint: str, usual_image: Image | None
) -> Snapshot:
    state = replace(state, past=dict(state.past))  # tensors are replaced, and never changed
    return Snapshot(
        partial(_to_save, state, config, fingerprint),
        partial(_to_compact, state, config, fingerprint, usual_image),
    )


def _to_save(state: SessionState, config: WanConfig, fingerprint: str) -> bytes:
    arrays = {} if state.image is None else {"image": state.image}
    if state.past:
        arrays["latents"] = (
            torch.stack([each.latent for each in state.past.values()]).half().numpy()
        )
    return _write(state, config, fingerprint, arrays)


def _to_compact(
    state: SessionState, config: WanConfig, fingerprint: str, usual_image: Image | None
) -> Compact:
    """A part for each latent frame, and then one for the player's own picture."""
    parts = [
        _coded(each.latent, SINK_BITS if at < config.sink else WINDOW_BITS)
        for at, each in enumerate(state.past.values())
    ]
    if state.image is not None and not (state.image == usual_image).all():
        parts.append(saves.to_jpeg(state.image, _IMAGE_QUALITY))
    sizes = {"part_bytes": np.array([len(part) for part in parts], np.int64)}
    return Compact(_write(state, config, fingerprint, sizes), parts)


def _coded(latent: Tensor, bits: float) -> bytes:
    """Each frame is in several backups, but is coded once."""
    known: dict[float, bytes] = _CODED.setdefault(latent, {})
    if bits not in known:
        known[bits] = quantising.encode(latent.float().numpy(), bits)
    return known[bits]


def _expand(arrays: saves.Arrays, count: int, config: WanConfig, usual_image: Image | None) -> None:
    """Turn a compact save's arrays into those of an exact one."""
    sizes, joined = arrays.pop("part_bytes"), arrays.pop("parts", np.empty(0)).tobytes()
    if (sizes.dtype.name, sizes.shape) not in [("int64", (count,)), ("int64", (count + 1,))]:
        raise BadInputError(_MISFIT)
    parts = [joined[start:end] for start, end in pairwise([0, *sizes.cumsum().tolist()])]
    if parts[count:]:
        arrays["image"] = saves.read_picture(parts.pop(), (config.world.width, config.world.height))
    elif usual_image is not None:
        arrays["image"] = usual_image
    try:
        latents = [quantising.decode(part, config.latent_shape) for part in parts]
    except ValueError:
        raise BadInputError("the save's latents are truncated or damaged") from None
    if latents:
        arrays["latents"] = torch.from_numpy(np.stack(latents)).half().numpy()


def _write(state: SessionState, config: WanConfig, fingerprint: str, more: saves.Arrays) -> bytes:
    texts = {"view": state.view, "prompt": state.prompt, "sink_prompt": state.sink_prompt}
    header = _Header.model_validate(
        {"model": config.name, "fingerprint": fingerprint, "frames": tuple(state.past)}
        | {"seed": state.seed, "index": state.index}
        | texts
    )
    arrays = {"tail": state.tail.numpy()}
    if state.past:
        arrays["rows"] = torch.stack([each.rows for each in state.past.values()]).numpy()
    return saves.write(header, arrays | more)


def from_save(
    blob: bytes, config: WanConfig, fingerprint: str, usual_image: Image | None = None
) -> SessionState:
    header, arrays = saves.read(blob, _Header, config.name, fingerprint)
    frames, count, world = header.frames, len(header.frames), config.world
    if count > config.sink + config.window:
        raise BadInputError(_MISFIT)
    if "part_bytes" in arrays:
        _expand(arrays, count, config, usual_image)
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
        and all(0 <= frame < saves.MAX_INDEX for frame in frames)
        # Frames follow each other, but for the gap after the sink.
        and all(step == 1 or (step > 1 and at == config.sink) for at, step in enumerate(steps, 1))
        and header.view in ([view.name for view in world.views] or [""])
    ):
        raise BadInputError(_MISFIT)
    past = {
        frame: LatentFrame(
            torch.tensor(arrays["latents"][at]).float(), torch.tensor(arrays["rows"][at])
        )
        for at, frame in enumerate(frames)
    }
    texts, tail = (header.view, header.prompt, header.sink_prompt), torch.tensor(arrays["tail"])
    return SessionState(header.seed, *texts, arrays.get("image"), tail, past, header.index)
