"""Policies and environments draw from the global generators, which are therefore only lent."""

# ruff: noqa: NPY002
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class Generators:
    """A private state of the global generators of Python, NumPy and torch."""

    def __init__(self, seed: int) -> None:
        self._states: tuple[Any, ...] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed % 2**32).get_state(),
            torch.Generator().manual_seed(seed % 2**63).get_state(),
        )

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Put this state in place of the caller's, until the block ends."""
        theirs = _get()
        try:
            _set(self._states)
            yield
            self._states = _get()
        finally:
            _set(theirs)


def _get() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()


def _set(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])
