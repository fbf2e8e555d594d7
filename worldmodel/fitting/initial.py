"""The network that training starts from, set up by least squares."""

from dataclasses import replace

import numpy as np
import torch

from worldmodel.common.errors import InputError
from worldmodel.common.randomness import torch_generator
from worldmodel.cores import CoreSettings
from worldmodel.cores.stack import INPUT_LIMIT, Stack
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.experts import Experts, fit_experts
from worldmodel.fitting.linear import Rows, least_squares, sample_rows
from worldmodel.fitting.output_error import MAX_WEIGHTS, draw_runs, refine
from worldmodel.model.density import DensityHead
from worldmodel.model.network import Architecture, Network
from worldmodel.model.preprocessor import Preprocessor, history_size
from worldmodel.model.scales import Scales

_MAX_BACKCAST_ENTRIES = 10**8
_LEAST_RESIDUAL, _LEAST_SCALE = 1e-7, 1e-3
"""An exactly linear column gets corrections too small to spoil it, or no network would beat the
linear model. Its density starts wider."""


@torch.no_grad()
def begin(
    dataset: Dataset,
    scales: Scales,
    core: CoreSettings,
    architecture: Architecture,
    slow_time: int,
    rng: np.random.Generator,
    memory: int = 0,
) -> tuple[Preprocessor, Network]:
    """A new network. Each member predicts as the linear model of its own training steps does.

    `slow_time` and `memory` are a `Memory`'s horizon and steps.
    """
    size, actions, lags = len(scales.centre), len(scales.action_centre), architecture.lags or 0
    edges = [history_size(size, actions, count) for count in range(lags + 1)]
    if lags * edges[-1] ** 2 > _MAX_BACKCAST_ENTRIES:
        raise InputError(f"lags={lags} is too many for {size + actions} columns. Use fewer lags.")
    smoothing = min(slow_time // 4, 32) if slow_time >= 32 else 1
    rows = sample_rows(dataset, scales, lags, rng, run=25 * smoothing)
    mean = rows.features.mean(0)
    covariance = (rows.features - mean).T @ (rows.features - mean) / len(rows.steps)
    if not architecture.feedback:  # its predictions are bounded, with no box to hold them
        codec = dataset.rollouts.observation_codec
        low, high = np.minimum(scales.low, codec.low), np.maximum(scales.high, codec.high)
        low[scales.low == 0] = 0
        scales = replace(scales, low=low, high=high)
    preprocessor = Preprocessor(scales, _backcast(mean, covariance, edges))
    network = Network(preprocessor, core, architecture, torch_generator(rng))
    network.whitening[:] = preprocessor.floats(_whitening(covariance, edges))
    if memory > lags:
        network.core.prolong(memory)
    if isinstance(network.core, Stack):
        network.core.input_limit[:] = input_limit(dataset, scales)
        return preprocessor, network

    trained = [own | ~own.any() for own in dataset.trains_on(rows.steps)]
    linear = np.stack(
        [least_squares(rows.features[own], rows.change[own], smoothing) for own in trained]
    )
    if smoothing > 1 and linear[0].size <= MAX_WEIGHTS:
        runs = draw_runs(dataset, scales, rows, lags, min(4 * slow_time, 1024), rng)
        for member, own in enumerate(trained):
            linear[member] = refine(linear[member], rows.take(own), runs, member)
    if architecture.bypass:
        network.linear[:] = preprocessor.floats(linear)
        network.residual[:] = linear_error(network, preprocessor, rows)

    # Experts read the present alone, unless they do far better with the linear model's use of lags.
    shared, count = linear.mean(0), len(network.density.prior) - 1
    present = np.eye(len(shared))[:, np.r_[:size, edges[-1] : len(shared)]]
    experts = _experts(rows, present, count)
    if lags:
        lagged = _experts(rows, np.c_[present, shared], count)
        experts = lagged if lagged.log_scale < experts.log_scale - 0.25 else experts
    _seat(network.density, experts, shared, network.residual.clamp(min=_LEAST_SCALE))
    return preprocessor, network


def input_limit(dataset: Dataset, scales: Scales) -> torch.Tensor:
    """Where each input of a `Stack` saturates."""
    inputs = dataset.rollouts.flat_inputs
    extremes = scales.normalise_actions(np.stack([inputs.min(0), inputs.max(0)]))
    return torch.from_numpy(INPUT_LIMIT * np.abs(extremes).max(0)).float()


def linear_error(network: Network, preprocessor: Preprocessor, rows: Rows) -> torch.Tensor:
    """The size of the linear model's error in each column."""
    linear = network.linear.mean(0)
    errors = (
        preprocessor.floats(rows.features) @ linear[:-1]
        + linear[-1]
        - preprocessor.floats(rows.change)
    )
    return errors.square().mean(0).sqrt().clamp(min=_LEAST_RESIDUAL)


def _whitening(covariance: np.ndarray, edges: list[int]) -> np.ndarray:
    """See `Network.whitening`. `edges` are the places where each lag's block begins."""
    floored = covariance + np.eye(len(covariance))  # full whitening would amplify noise
    whitening = np.linalg.inv(np.linalg.cholesky(floored)).T
    whitening[covariance.diagonal() < 1e-12] = 0
    flags = [edge - 1 for edge in edges[1:]]
    whitening[flags, flags] = 1
    return whitening


def _backcast(mean: np.ndarray, covariance: np.ndarray, edges: list[int]) -> np.ndarray:
    """See `Preprocessor.backcast`."""
    width = edges[-1]
    backcast = np.zeros((len(edges) - 1, width + 1, width))
    for count, (fill, known) in enumerate(zip(backcast, edges, strict=False)):
        ridged = covariance[:known, :known] + 1e-6 * np.eye(known)
        slopes = np.linalg.solve(ridged, covariance[:known, known:width])
        fill[:known] = np.c_[np.eye(known), slopes]
        fill[-1, known:] = mean[known:width] - mean[:known] @ slopes
        fill[-1, [edge - 1 for edge in edges[count + 1 :]]] = 1
    return backcast


def _experts(rows: Rows, summary: np.ndarray, count: int) -> Experts:
    """Experts that read an affine `summary` of the features, as models of the features."""
    seen = rows.features @ summary[:-1] + summary[-1]
    experts = fit_experts(seen, rows.change, count, _LEAST_SCALE)
    return experts._replace(weights=summary @ experts.weights)


def _seat(
    density: DensityHead, experts: Experts, linear: np.ndarray, residual: torch.Tensor
) -> None:
    """Give each expert a component. The first lies on the mean, and spare ones copy `linear`."""
    density.experts[:], density.unit[:] = torch.from_numpy(linear).unsqueeze(1), residual
    density.prior[1:] = -5
    for component, weights, unit, share in zip(
        range(1, len(density.prior)), *experts, strict=False
    ):
        density.experts[:, component] = torch.from_numpy(weights)
        density.unit[component] = torch.from_numpy(unit)
        density.prior[component] = np.log(share)
