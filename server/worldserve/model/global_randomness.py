"""Notices a step that draws from a generator which all worlds share."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def watching_randomness() -> Iterator[list[str]]:
    """Afterwards the list holds advice, if the code inside used such a generator."""
    before, advice = _states(), list[str]()
    yield advice
    if used := [name for name, state in _states().items() if state != before.get(name, state)]:
        advice.append(f"step draws from {used[0]}: use inputs.randn or inputs.rand instead")


def _states() -> dict[str, object]:
    states: dict[str, object] = {
        "torch's generator (randn, multinomial, dropout)": torch.get_rng_state().tolist(),
        "numpy.random": pickle.dumps(np.random.get_state()),
        "Python's random": random.getstate(),
    }
    if torch.cuda.is_initialized():
        states["torch's generator on the GPU"] = torch.cuda.get_rng_state().tolist()
    return states
