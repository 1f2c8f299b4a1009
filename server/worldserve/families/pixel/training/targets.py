"""What a recording offers to predict beside its frames, and the loss of those predictions."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from worldserve.families.pixel.config import Output
from worldserve.model.game_rules import GameRules
from worldserve.recording.episodes import Episode

MOST_VALUES = 16  # an output that takes no more is served exactly, as one of them


def _offered(rules: GameRules) -> list[Output]:
    return [
        *(Output(name=number.name, counts=number.counter) for number in rules.numbers),
        *([Output(name="reward", kind="reward")] if rules.has_rewards else []),
        *([Output(name="ended", kind="ended")] if rules.has_endings else []),
    ]


def _column(output: Output, rules: GameRules, game: Episode) -> NDArray[np.float32]:
    """[N], with NaN where there is nothing to learn."""
    if output.kind == "ended":
        return game.terminated.astype(np.float32)
    if output.kind == "reward":  # no step led to the first frame
        return np.concatenate([[np.nan], game.rewards[1:]], dtype=np.float32)
    names = [number.name for number in rules.numbers]
    if output.name not in names:  # a teacher's, which was trained on another recording
        return np.full(len(game), np.nan, np.float32)
    told = game.numbers[:, names.index(output.name)]
    told = np.where(np.isfinite(told), told, np.float32("nan"))
    return np.diff(told, prepend=np.float32("nan")) if output.counts else told


@dataclass
class _Tally:
    moments: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))  # n, Σx, Σx²
    seen: Counter[float] = field(default_factory=Counter)  # given up once there are too many

    def add(self, column: NDArray[np.float32]) -> None:
        known = column[np.isfinite(column)]
        self.moments += [(known.astype(float) ** power).sum() for power in range(3)]
        if len(self.seen) <= MOST_VALUES:
            # By its shortest decimal, so that a reward of 0.1 is served as 0.1.
            values, counts = np.unique(known, return_counts=True)
            self.seen.update({float(str(v)): int(n) for v, n in zip(values, counts, strict=True)})

    def describe(self, output: Output) -> Output:
        if len(self.seen) <= MOST_VALUES:
            values = tuple(value for value, _ in self.seen.most_common())
            return output.model_copy(update={"values": values})
        mean, square = (self.moments[1:] / self.moments[0]).tolist()
        scale = max(square - mean**2, 1e-12) ** 0.5
        return output.model_copy(update={"mean": mean, "scale": scale})


def survey_outputs(
    rules: GameRules, games: Iterable[Episode], kinds: Collection[str]
) -> tuple[Output, ...]:
    """The outputs of these kinds, with their values or their ranges. States come first."""
    tallies = [(output, _Tally()) for output in _offered(rules) if output.kind in kinds]
    for game in games if tallies else ():
        for output, tally in tallies:
            tally.add(_column(output, rules, game))
    outputs = (tally.describe(output) for output, tally in tallies if tally.seen)
    return tuple(sorted(outputs, key=lambda output: not output.is_state))


def targets_of(outputs: Sequence[Output], rules: GameRules, game: Episode) -> NDArray[np.float32]:
    """[N, outputs]: the index of each value, or the reading that gives it; NaN if not known."""
    targets = np.full((len(game), len(outputs)), np.nan, np.float32)
    for target, output in zip(targets.T, outputs, strict=True):
        column = _column(output, rules, game)
        if output.values:
            rows, indices = np.nonzero(column[:, None] == np.array(output.values, np.float32))
            target[rows] = indices
        else:
            target[:] = (column - output.mean) / output.scale
    return targets


def as_targets(outputs: Sequence[Output], readings: Tensor) -> Tensor:
    """The targets [N, outputs] that a teacher's readings [N, R] amount to."""
    parts = zip(outputs, readings.split([output.width for output in outputs], dim=-1), strict=True)
    columns = [part.argmax(-1).float() if output.values else part[:, 0] for output, part in parts]
    return torch.stack(columns, dim=1)


def unusual(
    outputs: Sequence[Output], targets: NDArray[np.float32], kind: str
) -> NDArray[np.bool_]:
    """[N]: where the reward, or the ending, is not its commonest."""
    columns = [bool(output.kind == kind and output.values) for output in outputs]
    return np.asarray((targets[:, columns] > 0).any(axis=1))


def outputs_loss(outputs: Sequence[Output], readings: Tensor, targets: Tensor) -> Tensor:
    """Of readings [N, R], summed over the outputs. Absolute errors end up finer than squared."""
    known, total = targets.isfinite(), readings.new_zeros(())
    parts = readings.split([output.width for output in outputs], dim=-1)
    for number, (output, part) in enumerate(zip(outputs, parts, strict=True)):
        target = targets[:, number].nan_to_num()
        if output.values:
            costs = functional.cross_entropy(part, target.long(), reduction="none")
        else:
            costs = functional.smooth_l1_loss(part[:, 0], target, reduction="none", beta=0.01)
        total = total + torch.mean(costs * known[:, number])
    return total
