"""Holds what a TensorModel returns against its description. Each error says what to change."""

import inspect
from typing import Any

import torch
from torch import Tensor

from worldserve.errors import ModelError
from worldserve.model.description import Description
from worldserve.model.tensor_model import State, Step, TensorModel

_TO_BYTES = "for values from 0 to 1, use (x * 255).round().clamp(0, 255).byte()"


def check_description(model: TensorModel) -> Description:
    if not isinstance(description := getattr(model, "description", None), Description):
        raise ModelError(
            f"{type(model).__name__} needs description = worldserve.Description(name=..., "
            "width=..., height=..., fps=..., keys=[...])"
        )
    if description.takes_prompt or description.views:
        raise ModelError("a TensorModel takes no prompt or views: write a worldserve.SlotModel")
    if description.start_images and "images" not in inspect.signature(model.reset).parameters:
        raise ModelError("with start_images, write reset(self, seed, images=None)")
    return description


def check_reset(result: Any, description: Description, like: State | None) -> tuple[State, Tensor]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ModelError(f"reset's result {_kind(result)}: return (state, first frame)")
    state, frame = result
    if not isinstance(state, dict):
        raise ModelError(f"reset's state {_kind(state)}: make it a dict of tensors")
    for name, value in state.items():
        if not (isinstance(name, str) and isinstance(value, Tensor)):
            raise ModelError(
                f"reset's state[{name!r}] {_kind(value)}: make the state a flat dict from "
                "names to tensors, with torch.tensor(...) around plain numbers"
            )
    _check_frames("reset's frame", frame, [(description.height, description.width, 3)])
    return dict(state) if like is None else _like(state, like, None, "reset's"), frame


def check_step(step: object, description: Description, pool: State, batch: int) -> Step:
    """The same step, with its state in the pool's types."""
    if not isinstance(step, Step):
        raise ModelError(
            f"step's result {_kind(step)}: return worldserve.Step(state=..., frames=...)"
        )
    count, size = description.frames_per_step, (description.height, description.width, 3)
    several = (batch, count, *size)
    _check_frames(
        "step's frames tensor", step.frames, [several] if count > 1 else [(batch, *size), several]
    )
    if not isinstance(info := {} if step.info is None else step.info, dict):
        raise ModelError(f"step's info {_kind(info)}: make it a dict of tensors of shape [B]")
    for name, value in (("reward", step.reward), ("ended", step.ended)):
        if value is not None:
            _check_numbers(name, value, batch, count)
    for name, value in info.items():
        if not isinstance(name, str):
            raise ModelError(f"step's info has the key {name!r}: name each number with a string")
        _check_numbers(f"info[{name!r}]", value, batch, count)
    return Step(
        _like(step.state, pool, batch, "step's"), step.frames, step.reward, step.ended, info
    )


def _like(state: object, pool: State, batch: int | None, whose: str) -> State:
    if not isinstance(state, dict) or state.keys() != pool.keys():
        found = f"has {list(state)}" if isinstance(state, dict) else f"{_kind(state)}"
        raise ModelError(f"{whose} state {found}: return all of {list(pool)}, and nothing else")
    fitted = {}
    for name, stored in pool.items():
        value, shape = (
            state[name],
            stored.shape[1:] if batch is None else (batch, *stored.shape[1:]),
        )
        if not isinstance(value, Tensor) or value.shape != shape:
            raise ModelError(
                f"{whose} state[{name!r}] {_kind(value)}: keep its shape {list(shape)}, as the "
                "first reset made it"
                + ("" if batch is None else f", behind a batch axis of {batch}")
            )
        if value.dtype != stored.dtype:
            if not (value.is_floating_point() and stored.is_floating_point()):
                raise ModelError(
                    f"{whose} state[{name!r}] is {value.dtype}, and the first reset made it "
                    f"{stored.dtype}: use one type in both"
                )
            value = value.to(stored.dtype)
        fitted[name] = value
    return fitted


def _check_frames(what: str, frames: object, shapes: list[tuple[int, ...]]) -> None:
    if not isinstance(frames, Tensor):
        raise ModelError(f"{what} {_kind(frames)}: make it a tensor, as torch.from_numpy does")
    if frames.dtype != torch.uint8:
        raise ModelError(f"{what} is {frames.dtype}: make it uint8; {_TO_BYTES}")
    if frames.shape not in shapes:
        channels_first = frames.ndim >= 3 and frames.shape[-3] == 3 != frames.shape[-1]
        raise ModelError(
            f"{what} {_kind(frames)}, and the description asks for {list(shapes[0])}: "
            + (
                "put the colours last, with .movedim(-3, -1)"
                if channels_first
                else "change it, or the description's width, height or frames_per_step"
            )
        )


def _check_numbers(name: str, value: object, batch: int, frames: int) -> None:
    if not isinstance(value, Tensor) or value.shape not in ((batch,), (batch, frames)):
        raise ModelError(
            f"step's {name} {_kind(value)}: make it a tensor of shape [B], a number a world, "
            f"where B is {batch} now"
        )


def _kind(value: object) -> str:
    if isinstance(value, Tensor):
        return f"has shape {list(value.shape)}"
    return f"is of type {type(value).__name__}"
