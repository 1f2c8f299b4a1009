"""Matches another implementation's tensors to ours: by the names that are known, then by shape."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

import torch
from torch import Tensor

from worldserve.errors import WorldserveError
from worldserve.families.pixel.config import NetworkConfig
from worldserve.families.pixel.network import Network

_KNOWN = {"pos_s", "act", "ada", "qkv", "qn", "kn", "proj", "ada_out", "out"}
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|module)\.")


@dataclass(frozen=True)
class _Layer:
    name: str
    block: int | None
    known_as: str | None
    weight: Tensor
    bias: Tensor | None


def choose_copy(tensors: dict[str, Tensor]) -> tuple[str, dict[str, Tensor]]:
    """Of the networks in a file, the averaged one if there is one; and the prefix it is under."""
    tensors = {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}
    prefixes = [
        match[1] for name in tensors if (match := re.fullmatch(r"(.*\.|)pos_s(\.weight)?", name))
    ]
    candidates = [prefix for prefix in prefixes if "ema" in prefix.lower()] or prefixes
    if len(candidates) != 1:
        raise WorldserveError(
            f"one network with a tensor `pos_s` is needed, and there are {candidates}"
        )
    prefix = candidates[0]
    others = tuple(other for other in prefixes if len(other) > len(prefix))
    inside = (name for name in tensors if name.startswith(prefix) and not name.startswith(others))
    return prefix, {name.removeprefix(prefix): tensors[name] for name in inside}


def _layers(tensors: dict[str, Tensor]) -> list[_Layer]:
    stacks = {match[1] for name in tensors if (match := re.match(r"(.+?)\.\d+\..*\bqkv\b", name))}
    layers = []
    for full_name, weight in tensors.items():
        name = full_name.removesuffix(".weight")
        if name.endswith(".bias") and f"{name.removesuffix('.bias')}.weight" in tensors:
            continue
        stack = next(
            (stack for stack in stacks if re.match(rf"{re.escape(stack)}\.\d+\.", name)), None
        )
        parts = name.removeprefix(f"{stack}.").split(".")
        known_as = next((part for part in parts if part in _KNOWN), None)
        layers.append(
            _Layer(
                name,
                int(parts[0]) if stack else None,
                known_as,
                weight,
                tensors.get(f"{name}.bias"),
            )
        )
    return layers


def infer_sizes(tensors: dict[str, Tensor]) -> dict[str, Any]:
    layers = _layers(tensors)

    def shape(name: str, in_block: bool = False) -> tuple[int, ...]:
        for layer in layers:
            if (
                layer.known_as == name
                and (layer.block is not None) == in_block
                and layer.weight.ndim
            ):
                return tuple(layer.weight.shape)
        raise WorldserveError(f"there is no tensor named `{name}`")

    *token_axes, width = shape("pos_s")
    patch = math.isqrt(shape("out")[0] // 3)
    return {
        "size": patch * math.isqrt(math.prod(token_axes)),
        "patch": patch,
        "width": width,
        "depth": len({layer.block for layer in layers} - {None}),
        "heads": width // max(1, math.prod(shape("qn", in_block=True))),
        "actions": shape("act")[0],
    }


def match_weights(
    tensors: dict[str, Tensor], sizes: NetworkConfig, ignored: Iterable[str]
) -> dict[str, Tensor]:
    """Our names for all of `tensors`, or an error that lists whatever does not fit."""
    ignored = list(ignored)
    theirs = _layers(
        {n: t for n, t in tensors.items() if not any(fnmatch(n, glob) for glob in ignored)}
    )
    with torch.device("meta"):
        wanted = Network(sizes).state_dict()
    weights: dict[str, Tensor] = {}
    claims, problems = defaultdict[str, list[str]](list), []
    named = {(layer.block, layer.known_as) for layer in _layers(wanted) if layer.known_as}
    nameless = [layer for layer in theirs if (layer.block, layer.known_as) not in named]
    for ours in _layers(wanted):
        fitting = [layer for layer in (theirs if ours.known_as else nameless) if _fits(layer, ours)]
        fitting = [layer for layer in fitting if layer.name == ours.name] or fitting
        for layer in fitting:
            claims[layer.name].append(ours.name)
        if len(fitting) != 1:
            names = [layer.name for layer in fitting] or "nothing"
            problems.append(f"{ours.name} {list(ours.weight.shape)} is matched by {names}")
            continue
        weight_name = ours.name if ours.name in wanted else f"{ours.name}.weight"
        weights[weight_name] = fitting[0].weight.reshape(ours.weight.shape)
        if fitting[0].bias is not None:
            weights[f"{ours.name}.bias"] = fitting[0].bias
    for layer in theirs:
        if len(claims[layer.name]) != 1:
            problems.append(
                f"{layer.name} {list(layer.weight.shape)} fits {claims[layer.name] or 'nothing'}"
            )
    if problems:
        hint = "Leave out a tensor that is not a weight with --ignore."
        raise WorldserveError(
            "\n  ".join(["the tensors do not fit the pixel network:", *problems, hint])
        )
    return weights


def _fits(theirs: _Layer, ours: _Layer) -> bool:
    if theirs.block != ours.block or (theirs.bias is None) != (ours.bias is None):
        return False
    if ours.known_as and theirs.known_as != ours.known_as:
        return False
    if ours.bias is None:  # a table or a gain, perhaps with axes of 1 for broadcasting
        return theirs.weight.squeeze().shape == ours.weight.squeeze().shape
    # A convolution over patches has its values in the order of our tokens.
    return theirs.weight.ndim > 1 and theirs.weight.flatten(1).shape == ours.weight.shape
