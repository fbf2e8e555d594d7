"""Whether imagined steps should be drawn, or follow the model's mean."""

from typing import Literal

import numpy as np
import torch

from worldmodel import WorldModel

_ROWS, _CONTEXT = 256, 4
_NOISE = 0.05
"""A scatter below this share of a typical step is taken for the model's error."""


def sampling(model: WorldModel) -> bool | Literal["terminations"]:
    """Terminations are always drawn, or one that is unlikely at each step would never come."""
    return is_noisy(model) or "terminations"


@torch.no_grad()
def is_noisy(model: WorldModel) -> bool:
    """Whether the data's steps scatter about the model's mean as much as its samples do.

    If they don't, the samples' scatter is the density's own error, and the mean is more faithful.
    """
    starts, scales = model.starts, model.preprocessor.scales
    stretch, step = np.argwhere(starts.usable)[:: 1 + starts.usable.sum() // _ROWS].T
    context = min(model.preprocessor.lags + _CONTEXT, int(np.median(step)))
    rows = stretch[:, None], (step[:, None] + np.arange(-context, 2)).clip(0)
    seen = torch.from_numpy(starts.observations[rows])
    inputs = torch.from_numpy(starts.actions[rows[0], rows[1][:, :-1]])
    actions, measured = inputs.tensor_split([model.action_codec.size], -1)
    state = model.observe(seen[:, :-1], actions[:, :-1], measured[:, :-1])
    mean, drawn = (
        model.rollout(
            state, actions[:, -1:], sample, disturbances=measured[:, -1:], seed=0
        ).observations.cpu()
        for sample in (False, True)
    )
    real, imagined = (
        np.median(np.linalg.norm(scales.normalise_change((x - mean).numpy()), axis=-1))
        for x in (seen[:, -1:], drawn)
    )
    return bool(real > max(_NOISE, 0.5 * imagined) or scales.discrete.any())
