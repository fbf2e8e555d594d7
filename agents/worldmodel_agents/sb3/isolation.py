"""SB3 draws from the global generators. These are lent to it, and handed back as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.distributions import Distribution

from worldmodel.common.devices import threads_for
from worldmodel.common.generators import Generators


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Seed the global generators and set torch up for small networks, until the block ends."""
    validates = Distribution._validate_args
    try:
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
        Distribution.set_default_validate_args(validates)
