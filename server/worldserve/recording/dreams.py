"""Plays batches of worlds on the serving path, for checks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from worldserve.errors import NotFiniteError
from worldserve.model.interface import Action, Image, SlotModel, Start
from worldserve.recording.episodes import Episode, Step

CHECK_SEED = 2**63  # beyond what `record` takes, so checks never meet a game that was trained on
VIDEO_FRAMES = 300
Player: TypeAlias = Callable[[Image], Any]  # sees each frame in turn, and answers with an action


class Row(NamedTuple):
    check: str
    model: float | None
    real_game: float | None


@dataclass(frozen=True)
class Findings:
    rows: list[Row]
    video: Image  # [N, H, 2W, 3]: the real game, then the model


@dataclass(frozen=True)
class Plan:
    context: Episode  # real frames to begin from
    player: Player
    frames: int  # to draw, at most
    stops_when_ended: bool = True


@dataclass(frozen=True)
class Dream:
    drawn: Episode
    ended: bool


def side_by_side(real: Episode, dream: Dream, context: int) -> Image:
    count = min(len(real) - context, len(dream.drawn), VIDEO_FRAMES)
    return np.concatenate([real.frames[context:][:count], dream.drawn.frames[:count]], axis=2)


class Dreamer:
    def __init__(
        self, model: SlotModel, report: Callable[[float, str], None] = lambda done, doing: None
    ) -> None:
        self.report = report
        self._model, self.context = model, model.description.start_images
        keys = model.description.keys
        self._actions = [Action(), *(Action(frozenset({key.name})) for key in keys)]

    def dream(self, plans: Sequence[Plan]) -> Iterator[Dream]:
        """In order. A plan's position is its seed."""
        size = self._model.max_batch
        for first in range(0, len(plans), size):
            yield from self._dream_together(plans[first : first + size], first)

    def replay(self, games: Sequence[Episode]) -> Iterator[Dream]:
        """From each game's first frames, on its real keys."""

        def plan(game: Episode) -> Plan:
            keys = iter(game.actions[self.context :].tolist())
            return Plan(game[: self.context], lambda _: next(keys), len(game) - self.context, False)

        return self.dream([plan(game) for game in games])

    def pixel_error(
        self, games: Sequence[Episode], ahead: int
    ) -> tuple[float | None, float | None]:
        """Of 255, that many frames after real ones: the model's, and that of a frozen frame."""
        span = self.context + ahead
        parts = [
            game[at : at + span] for game in games for at in range(0, len(game) - span + 1, 50)
        ]
        if not parts:
            return None, None
        real = np.stack([part.frames[-1] for part in parts]).astype(np.int16)
        drawn = np.stack([dream.drawn.frames[-1] for dream in self.replay(parts)])
        frozen = np.stack([part.frames[self.context - 1] for part in parts])
        return float(np.abs(drawn - real).mean()), float(np.abs(frozen - real).mean())

    def pixel_errors(self, games: Sequence[Episode]) -> Iterator[Row]:
        for ahead in (1, 10):
            drawn, frozen = self.pixel_error(games, ahead)
            yield Row(f"pixel error {ahead} ahead, of 255", drawn, 0)
            yield Row(f"the same for a frozen frame, {ahead} ahead", frozen, 0)

    def _dream_together(self, plans: Sequence[Plan], first_seed: int) -> list[Dream]:
        model, latest = self._model, []
        for slot, plan in enumerate(plans):
            made_by = tuple(self._actions[action] for action in plan.context.actions)
            start = Start(
                first_seed + slot, images=tuple(plan.context.frames), image_actions=made_by
            )
            latest.append(model.open(slot, start)[1])
        steps: list[list[tuple[Image, int]]] = [[] for _ in plans]
        while slots := [
            slot
            for slot, plan in enumerate(plans)
            if len(steps[slot]) < plan.frames and not (latest[slot].ended and plan.stops_when_ended)
        ]:
            actions = [plans[slot].player(latest[slot].image) for slot in slots]
            results = model.advance(slots, [self._actions[action] for action in actions])
            for slot, action, pictures in zip(slots, actions, results, strict=True):
                if not isinstance(pictures, list):
                    raise NotFiniteError("the model drew values that are not finite")
                latest[slot] = pictures[-1]
                steps[slot].append((latest[slot].image, action))
        return [
            Dream(Episode.of([Step(*step) for step in drawn]), last.ended)
            for drawn, last in zip(steps, latest, strict=True)
        ]
