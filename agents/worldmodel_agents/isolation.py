"""SB3 draws from the global generators. These are lent to it, and handed back as they were."""

# ruff: noqa: NPY002
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch.distributions import Distribution

from worldmodel.randomness import numpy_generator


def settled_seed(seed: int | None) -> int:
    """The user's seed, checked, or a fresh one in place of None."""
    rng = numpy_generator(seed)
    return int(rng.integers(2**31) if seed is None else seed)


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Seed the global generators and set torch up for small networks, until the block ends."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    threads, validates = torch.get_num_threads(), Distribution._validate_args
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed % 2**63)
        torch.set_num_threads(1)
        Distribution.set_default_validate_args(False)
        with torch.enable_grad():
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        torch.set_num_threads(threads)
        Distribution.set_default_validate_args(validates)
