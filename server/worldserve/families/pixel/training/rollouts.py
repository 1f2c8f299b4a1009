"""The loss of a stacked network: it draws a few frames in a row, each from its own last ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.history import History, age_bias
from worldserve.families.pixel.stacked import LONGEST_WAIT, Past, StackedNetwork
from worldserve.families.pixel.training.data import Windows, WindowSampler
from worldserve.families.pixel.training.objective import moved, normal, uniform, weighted_error
from worldserve.families.pixel.training.recipes import Recipe, Stage
from worldserve.families.pixel.training.targets import as_targets, outputs_loss

FROM_IMAGES_SHARE = 0.2  # of windows, which begin as a client's images do: with no numbers known
GATE_WEIGHT = 0.1
STATE_NOISE = 0.05  # at most, in standard deviations; it teaches the numbers to follow the picture
RUN_FRAMES = 8  # in a row, each the start of a rollout, which share the cost of one history


class Rollouts:
    def __init__(
        self,
        recipe: Recipe,
        config: PixelConfig,
        average: StackedNetwork,
        teacher: StackedNetwork | None = None,
    ) -> None:
        """A teacher's frames and readings take the place of the real ones as the targets."""
        self._average, self._teacher = average, teacher
        self._recipe, self._sizes = recipe, config.network
        self._states = sum(output.is_state for output in config.network.outputs)

    def loss(
        self,
        network: nn.Module,
        data: WindowSampler,
        stage: Stage,
        rng: torch.Generator,
    ) -> Tensor:
        memory, outputs, average = self._sizes.memory, self._sizes.outputs, self._average
        run = RUN_FRAMES if self._sizes.history else 1
        count = -(-self._recipe.batch // (run * stage.rollout))
        offsets = range(-self._sizes.span, run - 1 + stage.rollout)
        whole = data.sample(count, stage.rare_share, rng, offsets)
        windows = whole.slide(self._sizes.span - memory, memory + stage.rollout)
        count, real = len(windows.frames), average.tokens(windows.frames)
        past, waited = real[:, :memory], windows.waited[:, memory - 1 :]
        if stage.blind_share:
            is_blind = uniform((count, 1, 1, 1), rng) < stage.blind_share
            past = torch.where(is_blind, average.background, past)
        state = windows.targets[:, memory - 1, : self._states]
        state = state + STATE_NOISE * uniform((count, 1), rng) ** 2 * normal(state.shape, rng)
        from_images = uniform((count, 1), rng) < FROM_IMAGES_SHARE
        state = state.masked_fill(from_images, torch.nan)
        # A world that began from images counts its wait from them, which may be a while ago.
        age = (LONGEST_WAIT * uniform((count, 1), rng)).long() + memory - 1
        age = age + torch.arange(waited.shape[1], device=waited.device)
        waited = torch.where(from_images, age.minimum(waited), waited)

        losses = []
        for step, at in enumerate(range(memory, memory + stage.rollout)):
            controls = windows.controls[:, step + 1 : at + 1]
            history = self._history(whole, step) if self._sizes.history else None
            given = Past(past, controls, state, waited[:, step], windows.faces[:, at], history)
            drawn, readings, painting = network(given)
            is_real = windows.is_real[:, at, None]
            wanted, before, targets = real[:, at], real[:, at - 1], windows.targets[:, at]
            if self._teacher:
                with torch.no_grad():
                    taught = self._teacher(given)
                wanted = taught.frames.clamp(-1, 1)
                targets = as_targets(outputs, taught.readings) if outputs else targets
            changed = moved(wanted, before) & is_real[..., None]
            weights = is_real[..., None] + stage.motion_weight * changed
            loss = weighted_error(drawn - wanted, weights, stage.huber)
            # A closed gate passes no gradient, so nothing could learn to appear out of nowhere.
            is_new = changed & moved(wanted, average.background)
            loss = loss - GATE_WEIGHT * torch.mean(functional.logsigmoid(painting) * is_new)
            loss = loss * average.gain**2
            if outputs:
                targets = targets.masked_fill(~is_real, torch.nan)
                loss = loss + self._recipe.outputs_weight * outputs_loss(outputs, readings, targets)
            losses.append(loss)
            past = torch.cat([past[:, 1:], drawn.detach().clamp(-1, 1)[:, None]], dim=1)
            state = readings.detach()[:, : self._states]
        return torch.stack(losses).mean()

    def _history(self, whole: Windows, step: int) -> History:
        """The real frames before each start of the run. They hide what a rollout has drawn."""
        length, device = self._sizes.history, whole.frames.device
        held = length + RUN_FRAMES - 1
        ages = length + torch.arange(RUN_FRAMES, device=device)[:, None]
        ages = ages - torch.arange(held, device=device)
        is_seen = (ages > 0) & whole.is_real[:, None, :held]
        bias = age_bias((ages + step) * is_seen, self._sizes)
        return History(bias, self._average.tokens(whole.frames[:, :held]))
