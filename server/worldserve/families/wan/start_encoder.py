"""A start or a save, taken through the encoders. None of this runs on the device thread."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from worldserve.errors import BadInputError
from worldserve.families.wan.checkpoint import Checkpoint
from worldserve.families.wan.config import ROWS_A_FRAME, TIME_STRIDE
from worldserve.families.wan.controls import TAIL_ROWS, Controls
from worldserve.families.wan.encoders import PictureEncoder, TextEncoder
from worldserve.families.wan.state import LatentFrame, SessionState, from_save
from worldserve.families.wan.vae import Vae
from worldserve.model.interface import Action, Image, Start
from worldserve.runtime.streams import SideStream


@dataclass(frozen=True)
class EncodedStart:
    """All on the host."""

    state: SessionState
    context: Tensor
    sink_context: Tensor
    condition: Tensor | None = None
    cover: Image | None = None  # the picture that the world starts from
    switch: tuple[str, Tensor] | None = None  # a prompt that came with a save, and its context


class StartEncoder:
    def __init__(self, checkpoint: Checkpoint, vae: Vae, stream: SideStream) -> None:
        self._config, parts = checkpoint.config, checkpoint.parts
        self._start_image, self._fingerprint = checkpoint.start_image, checkpoint.fingerprint
        self._controls = Controls(checkpoint.config)
        self.pictures = PictureEncoder(vae, parts.image_encoder, stream)
        self.text = TextEncoder(
            parts.tokenizer, parts.text_encoder, self._config.network.context_tokens
        )

    def begin(self, start: Start) -> EncodedStart:
        state = (
            self._new(start)
            if start.save is None
            else from_save(start.save, self._config, self._fingerprint, self._start_image)
        )
        if state.image is not None:
            is_usual = not self.began_from_images(state)
            context, condition = self._usual_image if is_usual else self._encode(state.image)
            return EncodedStart(state, context, context, condition, state.image)
        contexts = self.text.encode(state.prompt), self.text.encode(state.sink_prompt)
        if start.prompt is not None and start.prompt != state.prompt:
            return EncodedStart(
                state, *contexts, switch=(start.prompt, self.text.encode(start.prompt))
            )
        if start.images:
            idle = self._controls.rows(Action(), state.view, ROWS_A_FRAME)
            latents = self.pictures.history(start.images)
            state.past = {frame: LatentFrame(latent, idle) for frame, latent in enumerate(latents)}
        return EncodedStart(state, *contexts, cover=start.images[-1] if start.images else None)

    def began_from_images(self, state: SessionState) -> bool:
        if state.image is not None:
            return not (state.image == self._start_image).all()
        # A start's images are in the past, but do not count as frames that were drawn.
        return state.index < 1 + TIME_STRIDE * (state.next_frame - 1)

    def _new(self, start: Start) -> SessionState:
        views = [view.name for view in self._config.world.views] or [""]
        if (view := start.view or views[0]) not in views:
            raise BadInputError(f"unknown view {view[:40]!r}: this world has {views}")
        prompt = self._config.world.prompt if start.prompt is None else start.prompt
        image = self._start_image
        if image is not None and start.images:
            image = start.images[-1]
        tail = self._controls.rows(Action(), view, TAIL_ROWS).contiguous()
        return SessionState(start.seed, view, prompt, prompt, image, tail)

    @cached_property
    def _usual_image(self) -> tuple[Tensor, Tensor]:
        assert self._start_image is not None
        return self._encode(self._start_image)

    @torch.no_grad()
    def _encode(self, image: Image) -> tuple[Tensor, Tensor]:
        return self.pictures.context(image), self.pictures.condition(image)
