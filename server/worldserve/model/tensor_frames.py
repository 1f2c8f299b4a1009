"""A TensorModel's step, once it is on the host, as each world's pictures."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from torch import Tensor

from worldserve.model.interface import Image, Picture
from worldserve.model.tensor_model import Step


@dataclass(slots=True)
class TensorSession:
    """What is kept of a world besides its state."""

    seed: int
    noise_key: int
    latest: Picture


def record(sessions: list[TensorSession], step: Step, count: int) -> list[list[Picture]]:
    """Each session's next `count` pictures."""
    frames = step.frames
    images: Iterable[Image] = (frames if frames.ndim == 4 else frames.flatten(0, 1)).numpy()
    endings = repeat(False) if step.ended is None else _by_frame(step.ended, count, False)
    rewards = repeat(None) if step.reward is None else _by_frame(step.reward, count, 0.0)
    infos: list[dict[str, float]] = [{} for _ in range(len(sessions) * count)] if step.info else []
    for name, values in (step.info or {}).items():
        for info, value in zip(infos, _by_frame(values, count), strict=True):
            info[name] = value
    drawn: list[list[Picture]] = [[] for _ in sessions]
    columns = zip(images, endings, rewards, infos or repeat(None), strict=False)
    for at, (image, ends, reward, numbers) in enumerate(columns):
        session = sessions[row := at // count]
        index, ended = session.latest.index + 1, session.latest.ended or ends != 0
        session.latest = Picture(image, index, ended, None, reward, numbers)
        drawn[row].append(session.latest)
    return drawn


def _by_frame(values: Tensor, count: int, before_last: Any = None) -> list[Any]:
    """[B] or [B, F] as a flat list. A step's one number is repeated, or follows `before_last`."""
    if values.ndim == 2:
        return values.flatten().tolist()
    if count == 1:
        return values.tolist()
    return [
        each
        for value in values.tolist()
        for each in (*[value if before_last is None else before_last] * (count - 1), value)
    ]
