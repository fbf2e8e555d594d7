"""Updates an earlier model: its weights are the start, and its samples are trained on again."""

import copy
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.cores import CoreSettings
from worldmodel.cores.stack import Stack
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.initial import input_limit, linear_error
from worldmodel.fitting.linear import sample_rows
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Architecture, Network
from worldmodel.model.preprocessor import Preprocessor
from worldmodel.model.scales import Scales

_MAX_GROWTH = 5
"""Weights are no use as a start for columns that vary this many times as much as they did."""


def require_updatable(
    model: WorldModel, rollouts: Rollouts, core: CoreSettings, settings: dict[str, Any]
) -> None:
    """Refuse data or settings that the model's weights can't serve."""
    had = {each.name: getattr(model.architecture, each.name) for each in fields(Architecture)}
    had |= {"core": model.core, "lags": model.preprocessor.lags, "rewards": model.has_rewards}
    had |= {"width": model.network.width, "components": len(model.network.density.prior)}
    had["layers"] = len(model.network.core.layers) if isinstance(model.network.core, Stack) else 1
    given = settings | {"core": core, "rewards": rollouts.flat_rewards is not None}
    for role in ("observation", "action", "disturbance"):
        ours, theirs = (getattr(owner, f"{role}_codec") for owner in (model, rollouts))
        had[f"{role} columns"], given[f"{role} columns"] = ours.names, theirs.names
    for name, value in had.items():
        if given.get(name) not in (None, value):
            raise InputError(
                f"warm_start has {name}={value!r}, and this fit has {given[name]!r}. "
                "Make them the same, or fit without warm_start."
            )


def recalled(model: WorldModel) -> Rollouts:
    """The stretches of its data that a model carries, with its own rewards and terminations."""
    starts, model = model.starts, model.to("cpu")
    kept = starts.usable.any(1)
    lengths = starts.usable.shape[1] - starts.usable[kept, ::-1].argmax(1)
    observations, inputs = starts.observations[kept], starts.actions[kept]
    sequences = model.preprocessor.sequences(observations, inputs)
    dynamics, rewards, ends = model.dynamics(), [], []
    for piece, trace, _ in dynamics.observe_in_pieces(sequences):
        outcome = dynamics.outcome(trace, piece.change.transpose(0, 1).flatten(0, 1))
        rewards.append(outcome.expected_reward(model.terminates).mean(0))
        ends.append(outcome.logit.mean(0) > 0)
    reward, end = (torch.cat(part).view(-1, len(lengths)).T.numpy() for part in (rewards, ends))
    offsets, scales = np.arange(observations.shape[1]), model.preprocessor.scales
    real = offsets[:-1] < lengths[:, None]
    actions, disturbances = np.hsplit(inputs[real], [model.action_codec.size])
    return Rollouts(
        model.observation_codec,
        model.action_codec,
        lengths,
        observations[offsets <= lengths[:, None]],
        actions,
        scales.denormalise_rewards(reward[real]) if model.has_rewards else None,
        end[np.arange(len(lengths)), lengths - 1] & model.terminates,
        table=model.table,
        disturbance_codec=model.disturbance_codec,
        flat_disturbances=disturbances if disturbances.shape[1] else None,
    )


def with_replay(rollouts: Rollouts, model: WorldModel) -> Rollouts:
    """`rollouts`, then the model's stretches that they don't hold already."""
    old = recalled(model)
    absent = np.logical_or.reduceat(~shared_steps(old, rollouts), old.starts)
    return rollouts + old[np.flatnonzero(absent)] if absent.any() else rollouts


def shared_steps(sample: Rollouts, rollouts: Rollouts) -> np.ndarray:
    """Which steps of `sample` also occur in `rollouts`, with the same action and outcome."""
    return np.isin(_step_keys(sample), _step_keys(rollouts))


def carry_over(
    model: WorldModel, dataset: Dataset, scales: Scales, rng: np.random.Generator
) -> tuple[Preprocessor, Network] | None:
    """A copy of the network, in its old units, whose limits take in the new data's.

    None, with a warning, if the data has outgrown those units.
    """
    old = model.preprocessor.scales
    if outgrown := _outgrown(model, dataset, scales):
        warn(
            f"{', '.join(outgrown[:5])} now varies over {_MAX_GROWTH} times as much as in "
            "warm_start's data. The weights are learned anew, from the new data and from the "
            "samples that warm_start carries. If you have all the old data, add it."
        )
        return None
    reward = scales.reward
    if old.rewards_vary:
        reward = np.r_[old.reward[:2], min(old.reward[2], reward[2]), max(old.reward[3], reward[3])]
    low, high = np.minimum(old.low, scales.low), np.maximum(old.high, scales.high)
    low[scales.low == 0] = 0  # a floor, which the old samples have had their say in
    kept = replace(old, low=low, high=high, reward=reward, limits=scales.limits)
    preprocessor = Preprocessor(kept, model.preprocessor.backcast)
    network = copy.deepcopy(model.network).cpu()
    network.use(preprocessor)
    if isinstance(network.core, Stack):
        network.core.input_limit.clamp_(min=input_limit(dataset, kept))
        return preprocessor, network
    # New data may need larger corrections. Change their unit, and leave the prediction as it is.
    rows = sample_rows(dataset, kept, preprocessor.lags, rng)
    residual = linear_error(network, preprocessor, rows).maximum(network.residual)
    for layer in (network.skip, network.out):
        layer.weight.detach().mul_(network.residual / residual)
    network.residual[:] = residual
    return preprocessor, network


def _outgrown(model: WorldModel, dataset: Dataset, scales: Scales) -> list[str]:
    """The columns that vary far more than they did, as any does that used to be constant."""
    old, history = model.preprocessor.scales, model.network.features - len(scales.action_centre)
    read = model.network.whitening.any(1).numpy(force=True)
    varies = np.r_[
        np.ptp(dataset.rollouts.flat_observations, axis=0),
        np.ptp(dataset.rollouts.flat_inputs, axis=0),
    ].astype(bool)
    before = np.r_[
        old.spread * (read[: len(old.spread)] | old.moves), old.action_spread * read[history:]
    ]
    grown = varies * np.r_[scales.spread, scales.action_spread] > _MAX_GROWTH * before
    grown[: len(old.change)] |= scales.change > _MAX_GROWTH * old.change
    codecs = model.observation_codec, model.action_codec, model.disturbance_codec
    names = np.array([name for codec in codecs for name in codec.names])[grown].tolist()
    if old.rewards_vary and scales.reward[1] > _MAX_GROWTH * old.reward[1]:
        names.append("the reward")
    return names


def _step_keys(rollouts: Rollouts) -> np.ndarray:
    """A hash of each step's observation, action and next observation."""
    rows = np.arange(rollouts.steps) + np.repeat(np.arange(len(rollouts)), rollouts.lengths)
    keys = np.zeros(rollouts.steps, np.uint64)
    observations = rollouts.flat_observations.T
    sides = (column[rows + shift] for shift in (0, 1) for column in observations)
    for part in (sides, rollouts.flat_inputs.T):
        for column in part:
            keys = (keys ^ column.astype(np.float64).view(np.uint64)) * 0x9E3779B97F4A7C15
            keys ^= keys >> 32
    return keys
