"""Plays batches of worlds on the serving path, for checks."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import PIL.Image

from worldserve.errors import NotFiniteError, WorldserveError
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import Failed, Image, Picture, SlotModel, Start
from worldserve.recording.episodes import Episode, Step
from worldserve.recording.players import Control, Player, View, control_at, script_player

CHECK_SEED = 2**63  # beyond what `record` takes, so checks never meet a game that was trained on


@dataclass(frozen=True)
class Plan:
    context: Episode | None  # real frames to begin from; None for the world's own start
    player: Player
    frames: int  # to draw, at most
    stops_when_ended: bool = True
    seed: int | None = None  # by default its position among the plans


class Dreamer:
    """`rules` are those of the real games. What it draws has their numbers and their frame size.

    A reward or a number that the world does not give is NaN.
    """

    def __init__(
        self,
        model: SlotModel,
        rules: GameRules,
        report: Callable[[float, str], None] = lambda done, doing: None,
    ) -> None:
        described = model.description
        taken = {*described.key_names, *(axis.name for axis in described.axes)}
        controls = rules.controls()
        if missing := [
            c.name for c in (*controls["keys"], *controls["axes"]) if c.name not in taken
        ]:
            raise WorldserveError(
                f"the game has the controls {missing}, and the world {sorted(taken)}"
            )
        self.rules, self.report = rules, report
        self._model, self.context = model, described.start_images

    def dream(self, plans: Iterable[Plan]) -> Iterator[Episode]:
        """What was drawn for each plan, in order."""
        numbered = enumerate(plans)
        while batch := list(islice(numbered, self._model.max_batch)):
            yield from self._dream_together(batch)

    def replay(self, games: Iterable[Episode], context: int | None = None) -> Iterator[Episode]:
        """From each game's first frames, on its real keys."""
        known = context or self.context
        return self.dream(
            Plan(game[:known], script_player(game[known:]), len(game) - known, False)
            for game in games
        )

    def _dream_together(self, batch: Sequence[tuple[int, Plan]]) -> list[Episode]:
        plans, latest = [plan for _, plan in batch], list[Picture]()
        for slot, (position, plan) in enumerate(batch):
            before = plans[slot - 1]
            is_twin = slot and plan.context is before.context and plan.seed == before.seed
            if is_twin and plan.seed is not None and self._model.can_save:
                self._model.fork(slot - 1, slot)
                latest.append(latest[-1])
            else:
                latest.append(self._open(slot, plan, position if plan.seed is None else plan.seed))
        offsets = [self._counted(plan, first) for plan, first in zip(plans, latest, strict=True)]
        steps: list[list[Step]] = [[] for _ in plans]

        def row(slot: int, picture: Picture, control: Control) -> Step:
            info, context = picture.info or {}, plans[slot].context
            numbers = offsets[slot] + [info.get(each.name, math.nan) for each in self.rules.numbers]
            frame = _fitted(_finished(picture), context.frames.shape[1:3] if context else None)
            reward = math.nan if picture.reward is None else picture.reward
            return Step(frame, *control, reward, picture.ended, False, tuple(numbers))

        def view(slot: int) -> View:
            last = steps[slot][-1] if steps[slot] else row(slot, latest[slot], Control())
            names = (number.name for number in self.rules.numbers)
            return View(last.frame, dict(zip(names, last.numbers, strict=True)), len(steps[slot]))

        while slots := [
            slot
            for slot, plan in enumerate(plans)
            if not steps[slot]
            or (
                len(steps[slot]) < plan.frames
                and not (latest[slot].ended and plan.stops_when_ended)
            )
        ]:
            controls = [plans[slot].player(view(slot)) for slot in slots]
            results = self._model.advance(slots, [self.rules.action(*each) for each in controls])
            for slot, control, pictures in zip(slots, controls, results, strict=True):
                if isinstance(pictures, Failed):
                    raise pictures.error
                if not isinstance(pictures, list):
                    raise NotFiniteError("the model drew values that are not finite")
                latest[slot] = pictures[-1]
                steps[slot] += [row(slot, picture, control) for picture in pictures]
        return [Episode.of(drawn[: plan.frames]) for drawn, plan in zip(steps, plans, strict=True)]

    def _open(self, slot: int, plan: Plan, seed: int) -> Picture:
        start, described = Start(seed), self._model.description
        if plan.context:
            known, size = plan.context[-self.context :], (described.height, described.width)
            made_by = tuple(self.rules.action(*control_at(known, at)) for at in range(len(known)))
            images = tuple(_fitted(frame, size) for frame in known.frames)
            start = Start(seed, images=images, image_actions=made_by)
        return self._model.open(slot, self._model.prepare(start))[1]

    def _counted(self, plan: Plan, first: Picture) -> np.typing.NDArray[np.float64]:
        """What the real game had counted before the world took over, which no picture told it."""
        offsets = np.zeros(len(self.rules.numbers))
        for at, number in enumerate(self.rules.numbers):
            if number.counter and plan.context:
                offsets[at] = plan.context.numbers[-1, at] - (first.info or {}).get(number.name, 0)
        return offsets


def _finished(picture: Picture) -> Image:
    if picture.wait:
        picture.wait()
    return picture.image


def _fitted(frame: Image, shape: tuple[int, ...] | None) -> Image:
    if shape is None or frame.shape[:2] == shape:
        return frame
    return np.asarray(
        PIL.Image.fromarray(frame).resize((shape[1], shape[0]), PIL.Image.Resampling.BOX)
    )
