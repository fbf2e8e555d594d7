"""Fills in readings that were not measured with the model's own predictions.

The data holds interpolations there, which give away the next reading. The network therefore reads
what it would have predicted from the past alone, as it must in use. No loss counts these values.
"""

import numpy as np
import torch

from worldmodel.common.pieces import pieces
from worldmodel.fitting.dataset import Dataset
from worldmodel.model.network import Dynamics, Network
from worldmodel.model.preprocessor import Preprocessor

_PIECE_VALUES = 2**21


@torch.no_grad()
def impute(network: Network, preprocessor: Preprocessor, dataset: Dataset) -> None:
    """Set the dataset's missing readings. The result depends on the weights alone."""
    if dataset.missing is None:
        return
    scales, dynamics = preprocessor.scales, Dynamics(network)
    lead = preprocessor.lags + 2 * dataset.gap + 8  # a run has met real readings by then
    tiles, length = dataset.tiles(lead // 8, dataset.steps, np.random.default_rng(0))
    dataset.fill(dataset.rollouts.flat_observations)
    filled = dataset.observations.copy()
    for own in pieces(len(tiles), _PIECE_VALUES // ((lead + length) * network.size)):
        first = tiles[own] - np.minimum(lead, dataset.age(tiles[own]))
        steps, valid = dataset.following(first, lead + length)
        observations, inputs = dataset.raw(first, lead + length)
        measured, offset = dataset.measured(steps), steps - tiles[own, None]
        readings = np.where(measured, scales.normalise(observations[:, 1:]), np.nan)
        given = map(preprocessor.floats, (scales.normalise_actions(inputs), readings))
        context = dataset.windows(preprocessor, first, 0, dataset.age(first)).sequences
        state, path = dynamics.start(context.history[:, 0]), []
        for step in zip(*(part.unbind(1) for part in given), strict=True):
            state = dynamics.follow(state, *step)
            path.append(state.history[0, :, : network.size])
        predicted = scales.denormalise(torch.stack(path, 1).numpy(force=True))
        kept = valid & (offset >= 0) & (offset < length)
        unknown = ~measured & np.isfinite(predicted)
        rows = dataset.row(steps[kept]) + 1
        filled[rows] = np.where(unknown, predicted, observations[:, 1:])[kept]
    dataset.fill(filled)
