"""SB3 draws from the global generators. These are lent to it, and handed back as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.distributions import Distribution

from worldmodel.common import Generators, threads_for


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Seed the global generators and set torch up for small networks, until the block ends."""
    validates = Distribution._validate_args
    flushes = not torch.tensor(1e-39).mul(1).item()
    try:
        torch.set_flush_denormal(True)  # they make a processor many times slower
        Distribution.set_default_validate_args(False)
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with (
            threads_for(rows=1),
            torch.random.fork_rng(gpus),
            Generators(seed).lent(),
            torch.enable_grad(),
        ):
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed % 2**63)
            yield
    finally:
        torch.set_flush_denormal(flushes)
        Distribution.set_default_validate_args(validates)
