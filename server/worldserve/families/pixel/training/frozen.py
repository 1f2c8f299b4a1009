"""The loss of a readout on a network that stays as it is, and so need draw each frame only once."""

import copy

import torch
from torch import Tensor, nn

from worldserve.families.pixel import runners
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import Output, PixelConfig
from worldserve.families.pixel.frames import to_tokens
from worldserve.families.pixel.network import Network
from worldserve.families.pixel.noise import NoiseTable
from worldserve.families.pixel.runner import BatchRow
from worldserve.families.pixel.training.data import WindowSampler
from worldserve.families.pixel.training.recipes import Recipe, Stage
from worldserve.families.pixel.training.targets import outputs_loss
from worldserve.runtime.device import Runtime


class FrozenStreams:
    def __init__(
        self, recipe: Recipe, config: PixelConfig, network: Network, runtime: Runtime, seed: int
    ) -> None:
        self._runtime = runtime
        self._recipe, self._config, self._network, self._seed = recipe, config, network, seed
        self._drawn: dict[WindowSampler, tuple[Tensor, Tensor]] = {}

    def loss(
        self, network: nn.Module, data: WindowSampler, stage: Stage, rng: torch.Generator
    ) -> Tensor:
        """`network` is the readout alone."""
        if data not in self._drawn:
            with torch.autocast(rng.device.type, enabled=False):  # the runner has its own precision
                self._drawn[data] = self._draw(data, stage, rng.device)
        streams, targets = self._drawn[data]
        rows = torch.randint(len(streams), (self._recipe.batch,), generator=rng, device=rng.device)
        readings = network(streams.index_select(0, rows).float()).float()
        return outputs_loss(self._config.network.outputs, readings, targets[rows])

    def _draw(
        self, data: WindowSampler, stage: Stage, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Last streams [N, T, D], each drawn from a real past, and their targets."""
        recipe, sizes = self._recipe, self._config.network
        graded = recipe.window - recipe.ungraded_frames
        # The held-out loss is the mean of a few batches.
        wanted = (recipe.readout_frames or 0) if torch.is_grad_enabled() else 4 * recipe.batch
        count = -(-min(wanted, data.frames_in_all) // graded)
        shape = count, graded, sizes.tokens, sizes.width
        streams, targets = torch.empty(shape, dtype=torch.bfloat16, device=device), []
        rng = torch.Generator(device).manual_seed(self._seed)
        noise = NoiseTable(sizes.tokens * sizes.patch_values)
        runner = self._stream_runner(noise)
        for number, kept in enumerate(streams):
            data.hold(number * data.turns // count)
            window = data.sample(1, stage.rare_share, rng)
            conditions = map(
                runner.folded.row, window.actions[0].tolist(), window.faces[0].tolist()
            )
            for at, frame in enumerate(to_tokens(window.frames[0], sizes.patch)):
                runner.controls[0] = window.controls[0, at]
                runner.set_rows([BatchRow(0, at, next(conditions), *noise.draw(number, at)[:2])])
                if at >= recipe.ungraded_frames:
                    runner.draw()
                    kept[at - recipe.ungraded_frames] = runner.readings[0].view(shape[2:])
                runner.frames[0] = frame
                runner.push()
            targets.append(window.targets[0, recipe.ungraded_frames :])
        return streams.flatten(0, 1), torch.cat(targets)

    def _stream_runner(self, noise: NoiseTable) -> runners.Runner:
        """Serving's own, for its speed and its rounding. Its readings are the whole last stream."""
        sizes, network = self._config.network, copy.deepcopy(self._network).cpu()
        network.add_module("readout", nn.Flatten(-2))
        stream = Output(name="stream", values=(0,) * (sizes.tokens * sizes.width))
        sizes = sizes.model_copy(update={"outputs": (stream,)})
        config = self._config.model_copy(update={"network": sizes})
        checkpoint = Checkpoint(config, network, torch.empty(0), torch.empty(0))
        runtime = runners.runtimes_to_try(self._runtime, config)[0]
        return runners.make_runner(checkpoint, runtime, 1, 1, noise.noise)
