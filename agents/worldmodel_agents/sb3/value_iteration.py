"""The best policy for a model that counts its steps, as an SB3 algorithm."""

from typing import Any, Self, cast

import numpy as np
import torch
from stable_baselines3 import DQN

from worldmodel import InputError
from worldmodel.imagine import users_rewards
from worldmodel.model import Counts

_SWEEPS, _PRECISION = 2000, 1e-6


def action_values(
    counts: Counts, rewards: np.ndarray, untried: np.ndarray, gamma: float
) -> np.ndarray:
    """`(states, actions)`, from `rewards` like the counts', and the values of `untried` pairs."""
    chances = counts.times / counts.times.sum(1, keepdims=True)
    paid, going = (chances * rewards).sum(1), gamma * chances * (1 - counts.endings)
    pairs, successors, values = (
        counts.pairs.astype(int),
        counts.successors.astype(int),
        untried.copy(),
    )
    for _ in range(_SWEEPS):
        new = paid + (going * values.max(1)[successors]).sum(1)
        change, values.flat[pairs] = np.abs(new - values.flat[pairs]).max(), new
        if change <= _PRECISION * np.abs(new).max():
            break
    return values


class ValueIteration(DQN):
    """DQN whose network is a table, and whose `learn` solves the model's counts exactly.

    It avoids what the data never tried. `DQN.load` opens what `save` writes.
    """

    def learn(self, total_timesteps: int, *_: Any, **__: Any) -> Self:
        simulator: Any = self.env and getattr(self.env.unwrapped, "simulator", None)
        if simulator is None or (counts := simulator.model.counts) is None:
            raise InputError("ValueIteration needs a model with Discrete spaces. Use DQN or PPO.")
        model, layer = simulator.model, cast(torch.nn.Linear, self.q_net.q_net[0])
        states, actions = np.eye(layer.in_features), np.eye(layer.out_features)
        rewards = counts.rewards
        if simulator.settings.reward is not None:
            before, taken = np.divmod(
                counts.pairs.astype(int).repeat(rewards.shape[1]), len(actions)
            )
            steps = states[before], actions[taken], states[counts.successors.astype(int).ravel()]
            rewards = users_rewards(simulator.settings.reward, model, *steps).reshape(rewards.shape)
        gamma = min(self.gamma, 1 - 1 / _SWEEPS)
        worst = min(rewards.min(), 0) / (1 - gamma) - _PRECISION
        values = action_values(counts, rewards, np.full((len(states), len(actions)), worst), gamma)
        if scale := getattr(self.env, "scale", None):
            values = (values - scale.centre - scale.charge) / scale.spread
        with torch.no_grad():
            layer.weight.copy_(torch.from_numpy(values.T))
            layer.bias.zero_()
        return self
