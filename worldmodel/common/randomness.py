"""Private random generators, so that the caller's global ones stay as they are."""

import numpy as np
import torch

from worldmodel.common.devices import CPU
from worldmodel.common.settings import require_count


def numpy_generator(seed: int | None) -> np.random.Generator:
    """A generator from a user's seed. None gives a fresh, unrepeatable one."""
    if seed is not None:
        require_count("seed", seed, 0)
    return np.random.default_rng(seed)


def settled_seed(seed: int | None) -> int:
    """A user's seed, checked, or a fresh one in place of None."""
    rng = numpy_generator(seed)
    return int(rng.integers(2**31) if seed is None else seed)


def torch_generator(rng: np.random.Generator, device: torch.device = CPU) -> torch.Generator:
    """A generator seeded from `rng`. Each kind of device draws its own numbers."""
    return torch.Generator(device).manual_seed(torch_seed(rng))


def torch_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))
