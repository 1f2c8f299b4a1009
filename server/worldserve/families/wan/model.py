"""The Wan family behind the engine's interface."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from worldserve.families.wan import check, costs
from worldserve.families.wan.check_codecs import CodecCheck
from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.config import TIME_STRIDE, WanConfig
from worldserve.families.wan.controls import Controls
from worldserve.families.wan.decoding import Decoder, Decoding
from worldserve.families.wan.runner import BatchRow, ModelRunner, PassLayout
from worldserve.families.wan.session import WanSession
from worldserve.families.wan.start_encoder import EncodedStart, StartEncoder
from worldserve.families.wan.state import to_snapshot
from worldserve.families.wan.vae import Vae
from worldserve.families.wan.vae_decoder import VaeDecoder
from worldserve.model.description import Description, Key
from worldserve.model.interface import (
    Action,
    Diverged,
    Picture,
    Scene,
    SlotModel,
    Snapshot,
    Start,
    StepResult,
)
from worldserve.runtime.compiling import compiled
from worldserve.runtime.device import Runtime
from worldserve.runtime.streams import SideStream, Urgency, hurry_this_thread, mark

Noise: TypeAlias = Callable[[int, int], Tensor]  # seed and first frame to [steps, F, 16, h, w]

MOST_SLOTS = 16
START_FRAMES = 9  # of a start video


def chunk_noise(config: WanConfig, seed: int, frame: int) -> Tensor:
    """Made on the host, so that it is the same for any device."""
    mixed = np.random.SeedSequence([seed, frame]).generate_state(1)
    rng = torch.Generator().manual_seed(int(mixed[0]))
    return torch.randn(len(config.steps), config.chunk, *config.latent_shape, generator=rng)


def describe(config: WanConfig) -> Description:
    world, by_text = config.world, config.network.context == "text"
    return Description(
        name=config.name,
        title=world.title,
        width=world.width,
        height=world.height,
        aspect=world.width / world.height,
        fps=world.fps,
        keys=tuple(Key(**key.model_dump(include=set(Key.model_fields))) for key in world.keys),
        frames_per_step=config.frames_per_step,
        start_images=1 + TIME_STRIDE * (START_FRAMES - 1) * by_text,
        takes_mouse=Controls(config).takes_mouse,
        takes_prompt=by_text,
        views=tuple(view.name for view in world.views),
        takes_frame_actions=config.network.actions is not None,
    )


class WanModel(SlotModel[EncodedStart, Tensor]):
    """Build it on the thread that will step it."""

    @torch.no_grad()
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, slots: int | None = None) -> None:
        config, device = checkpoint.config, runtime.device
        self._config, self._runtime, self.fingerprint = config, runtime, checkpoint.fingerprint
        self.description, self.controls = describe(config), Controls(config)
        self.noise: Noise = partial(chunk_noise, config)
        self.steps_to_fill = config.chunks_to_fill
        hurry_this_thread(device)
        self._codec_check = CodecCheck(checkpoint, device)
        vae = Vae(checkpoint.parts.vae, runtime)
        self._start_encoder = StartEncoder(checkpoint, vae, SideStream(device, Urgency.ENCODING))
        self._usual_start = self._start_encoder.begin(Start())
        network = checkpoint.network(device)
        self._reference_flows = check.reference_flows(network, config, runtime, self._usual_start)
        network.convert(runtime)
        torch.cuda.empty_cache()
        decoder: Decoder = (
            VaeDecoder(vae) if config.decoder == "vae" else checkpoint.tiny_decoder(runtime)
        )
        steady = compiled(decoder, runtime) if runtime.on_gpu else decoder
        self._decoder_stream = SideStream(device, Urgency.DECODING)
        self._decoding = Decoding(decoder, steady, self._decoder_stream, config.chunk)
        self.step_flops = costs.chunk_flops(config)
        self.session_bytes = costs.shelf_bytes(config, runtime) + self._decoder_bytes()
        if runtime.on_gpu:  # what the longest start takes stays reserved, and is not given to slots
            self.prepare(self._blank_video(self.description.start_images))
        self.slots = runtime.fit_slots(self.session_bytes, slots, MOST_SLOTS)
        self.max_batch = min(self.slots, config.largest_batch(runtime.on_gpu))
        self._runner = ModelRunner(network, config, runtime, self.slots, graphs=runtime.on_gpu)
        self.worlds: dict[int, WanSession] = {}
        self._drawn: tuple[PassLayout, Tensor]  # from `step`, for `commit`

    @torch.no_grad()
    def warm_up(self) -> float:
        # Each slot has graphs of its own. Without graphs, all slots run the same code.
        slots = self.slots if self._runner.has_graphs else 1
        flows = check.probe(self._runner, self._config, self._usual_start, slots)
        error = check.error(flows, self._reference_flows)
        self._runtime.require_close(error, check.tolerance(self._runtime))
        self._codec_check.run(self._decoding, self._start_encoder.pictures)
        if self._runtime.on_gpu:
            self._rehearse()
        return error

    @torch.no_grad()
    def prepare_start(self, start: Start[EncodedStart]) -> EncodedStart:
        return self._start_encoder.begin(start)

    @torch.no_grad()
    def prepare_prompt(self, prompt: str) -> Tensor:
        return self._start_encoder.text.encode(prompt)

    @torch.no_grad()
    def open(self, slot: int, start: Start[EncodedStart]) -> tuple[int, Picture]:
        encoded, size = start.prepared, self._config.world
        assert encoded
        world = self.worlds[slot] = WanSession.begin(self._config, self._runner, slot, encoded)
        state, image, wait = world.state, encoded.cover, None
        if state.past:
            recent = torch.stack([state.past[frame].latent for frame in world.recent()])
            decoded = self._decoding.catch_up(self._runner.upload(recent))
            world.decoder_state = decoded.state
            if state.index or image is None:
                image, wait = decoded.images[-1], decoded.wait
        if image is None:
            image = np.zeros((size.height, size.width, 3), np.uint8)
        return state.seed, Picture(image, state.index, ended=False, wait=wait)

    @torch.no_grad()
    def step(
        self, slots: Sequence[int], actions: Sequence[Action[Tensor]]
    ) -> list[StepResult] | Callable[[], list[StepResult]]:
        worlds, runner = [self.worlds[slot] for slot in slots], self._runner
        length = self._config.chunk
        batch_rows = [self._next_row(*pair) for pair in zip(worlds, actions, strict=True)]
        noise = [self._noise_at(w, 0) if w.noise is None else w.noise for w in worlds]
        batch = runner.admit(batch_rows)
        latents = runner.draw(batch, runner.upload(torch.cat(noise, dim=1)))
        on_host, wait_for_host = latents.to("cpu", non_blocking=True), mark(self._runtime.device)
        pictures = [self._decode(*pair) for pair in zip(worlds, latents.split(length), strict=True)]
        self._drawn = batch, latents

        def record() -> list[StepResult]:
            for world in worlds:  # while a GPU draws
                world.noise = self._noise_at(world, length)
            if wait_for_host:
                wait_for_host()
            chunks = on_host.split(length)
            for world, row, chunk in zip(worlds, batch_rows, chunks, strict=True):
                world.record(row, chunk.clone())
            return [
                drawn if chunk.isfinite().all() else Diverged()
                for chunk, drawn in zip(chunks, pictures, strict=True)
            ]

        return record if wait_for_host else record()

    @torch.no_grad()
    def commit(self) -> None:
        self._runner.remember(*self._drawn)

    def wait(self) -> None:
        """For this thread's work alone, as an encoder's may take a second."""
        for wait in (mark(self._runtime.device), self._decoder_stream.mark()):
            if wait:
                wait()

    def scene(self, slot: int) -> Scene:
        state = self.worlds[slot].state
        prompt = state.prompt if self.description.takes_prompt else None
        return Scene(prompt, state.view or None, self._start_encoder.began_from_images(state))

    def fork(self, source: int, target: int) -> None:
        self.worlds[target] = self.worlds[source].fork(target)

    def save(self, slot: int) -> bytes:
        return self.snapshot(slot).exact()

    def snapshot(self, slot: int) -> Snapshot:
        usual_image = self._usual_start.state.image
        return to_snapshot(self.worlds[slot].state, self._config, self.fingerprint, usual_image)

    def close(self, slot: int) -> None:
        self.worlds.pop(slot, None)

    def memory_bytes(self) -> int:
        return self._runtime.held_bytes(self.slots * self.session_bytes)

    def _next_row(self, world: WanSession, action: Action[Tensor]) -> BatchRow:
        state = world.state
        if action.prompt not in (None, state.prompt):
            assert action.prompt is not None and action.prepared is not None
            world.switch(action.prompt, action.prepared)
        first = state.next_frame
        rows, state.tail = self.controls.next_chunk(action, state.view, state.tail, first)
        return world.batch_row(range(first, first + self._config.chunk), rows)

    def _noise_at(self, world: WanSession, ahead: int) -> Tensor:
        return self.noise(world.state.seed, world.state.next_frame + ahead)

    def _decode(self, world: WanSession, latents: Tensor) -> list[Picture]:
        images, wait, world.decoder_state = self._decoding.next(latents, world.decoder_state)
        first = world.state.index + 1
        world.state.index += len(images)
        return [Picture(image, index, False, wait) for index, image in enumerate(images, first)]

    def _decoder_bytes(self) -> int:
        """What a stream's decoder keeps between chunks, found by decoding a little."""
        shape = self._config.chunk, *self._config.latent_shape
        blank = torch.zeros(shape, device=self._runtime.device)
        state = self._decoding.catch_up(blank).state
        return sum(kept.nbytes for kept in state)

    def _blank_video(self, frames: int) -> Start:
        blank = np.zeros((self.description.height, self.description.width, 3), np.uint8)
        return Start(images=(blank,) * frames)

    def _rehearse(self) -> None:
        """Attention and the decoder make their plans before play. A step's copy is checked too."""
        videos = [self._blank_video(n) for n in (1, 5) if self.description.takes_prompt]
        for start in (*videos, Start()):
            self.open(0, self.prepare(start))
        for _ in range(self.steps_to_fill + 1):
            self.advance([0], [Action()])
        if self.description.takes_prompt:
            self.advance([0], [self.prepare(Action(prompt=f"{self._config.world.prompt}."))])
        state = self.worlds[0].state
        on_host, drawn = state.past[state.next_frame - 1].latent, self._drawn[1][-1].cpu()
        self._runtime.require_close(float((on_host - drawn).abs().max()), 0)
        self.close(0)
