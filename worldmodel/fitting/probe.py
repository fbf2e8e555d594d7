"""A small network that shows, within a fraction of a second, what some features can predict."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from worldmodel.common.devices import threads_for
from worldmodel.cores.layers import Affine
from worldmodel.fitting.linear import least_squares
from worldmodel.fitting.soap import Soap

_UPDATES, _WARMUP_UPDATES, _BATCH, _WIDTH = 150, 10, 192, 48
_LEARNING_RATE, _PRIOR = 0.04, 0.15


@threads_for(rows=1)
@torch.inference_mode(False)
@torch.enable_grad()
def probe_errors(features: np.ndarray, targets: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Each target's root mean square error on the rows that `held` marks, fitted on the others.

    As in a model, gated units correct a linear fit. The error is the linear fit's if that is less.
    """
    weights = least_squares(features[~held], targets[~held])
    left = targets - features @ weights[:-1] - weights[-1]
    unit, generator = left[~held].std(0) + 1e-9, torch.Generator().manual_seed(0)
    x, y = (torch.from_numpy(part[None]).float() for part in (features, left / unit))
    first = Affine(1, x.shape[-1], _WIDTH, generator)
    hidden = Affine(1, _WIDTH, 2 * _WIDTH, generator)
    out = Affine(1, _WIDTH, y.shape[-1], generator, gain=0)

    def squares(rows: Tensor) -> Tensor:
        gate, value = hidden(F.silu(first(x[:, rows]))).chunk(2, -1)
        return (out(F.silu(gate) * value) - y[:, rows]).square().mean((0, 1))

    optimiser = Soap([layer.weight for layer in (first, hidden, out)], momentum=0.9)
    trained = torch.from_numpy(np.flatnonzero(~held))
    batches = trained[torch.randint(len(trained), (_UPDATES, _BATCH), generator=generator)]
    for done, rows in enumerate(batches):
        optimiser.backward((squares(rows) + 1e-4).log().mean())
        share = min(1 - done / _UPDATES, (done + 1) / _WARMUP_UPDATES)
        optimiser.step(_LEARNING_RATE * share, prior=_PRIOR / targets[~held].size)
    learned = squares(torch.from_numpy(held)).detach().sqrt().numpy() * unit
    return np.fmin(learned, np.sqrt(np.square(left[held]).mean(0))) + 1e-9
