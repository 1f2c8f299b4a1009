"""Plays worlds with no server, and compares what they showed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from worldserve.errors import ModelError
from worldserve.model.interface import Action, Diverged, Failed, Picture, SlotModel, Start


@dataclass
class Trace:
    steps: list[list[Picture]]  # from a world's start, the first holds its first picture
    save: bytes | None = None  # after the last, to show what no frame has shown yet

    def ending_with(self, model: SlotModel, slot: int) -> "Trace":
        return Trace(self.steps, model.save(slot) if model.can_save else None)

    def after(self, steps: int) -> "Trace":
        return Trace(self.steps[1 + steps :], self.save)

    def difference(self, other: "Trace") -> str | None:
        """The first thing that is not the same bit for bit, in words."""
        for ours, theirs in zip(self._pictures(), other._pictures(), strict=False):
            if not np.array_equal(ours.image, theirs.image):
                return f"picture at frame {theirs.index}"
            for name in ("index", "reward", "ended", "info"):
                if repr(getattr(ours, name)) != repr(getattr(theirs, name)):  # NaN equals itself
                    return f"{name} at frame {theirs.index}"
        return None if self.save == other.save else "state"

    def distance(self, other: "Trace", steps: int) -> float:
        """The mean difference of the first steps' pixels, of 255."""
        pairs = zip(self._pictures(steps), other._pictures(steps), strict=False)
        return float(np.mean([np.abs(a.image.astype(np.int16) - b.image).mean() for a, b in pairs]))

    def _pictures(self, steps: int | None = None) -> list[Picture]:
        return [picture for step in self.steps[:steps] for picture in step]


def begin(model: SlotModel, slot: int, start: Start) -> Trace:
    return Trace([[_finished(model, model.open(slot, model.prepare(start))[1])]])


def play(model: SlotModel, slot: int, actions: Sequence[Action]) -> Trace:
    return Trace([step_together(model, {slot: action})[slot] for action in actions])


def step_together(model: SlotModel, moves: Mapping[int, Action]) -> dict[int, list[Picture]]:
    results, drawn = model.advance(list(moves), list(moves.values())), {}
    if not isinstance(results, list) or len(results) != len(moves):
        raise ModelError("step must return a list with one result for each slot")
    for slot, result in zip(moves, results, strict=True):
        if isinstance(result, Failed):
            raise result.error
        if isinstance(result, Diverged):
            raise ModelError(
                f"{result.where or 'a value'} became NaN or infinite: look for a division by zero, "
                "a log or root of a negative number, or a value that grows with every step"
            )
        if not (isinstance(result, list) and 0 < len(result) <= model.description.frames_per_step):
            raise ModelError("each slot's result must be a list of 1 to frames_per_step pictures")
        drawn[slot] = [_finished(model, picture) for picture in result]
    return drawn


def _finished(model: SlotModel, picture: Picture) -> Picture:
    if picture.wait:
        picture.wait()
    image, shape = picture.image, (model.description.height, model.description.width, 3)
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape == shape):
        raise ModelError(f"a picture's image must be a numpy array of uint8 {list(shape)}")
    return replace(picture, image=image.copy())
