"""Tiny models of every core and kind of data, for the tests of saving and exporting."""

from functools import cache

import numpy as np
import torch
from gymnasium import spaces

import worldmodel as wm
from worldmodel.model.network import Dynamics

TINY = {"updates": 2, "horizon": 2, "members": 2, "width": 4, "components": 2, "lags": 2}
MIXED = spaces.Dict(
    [
        ("level", spaces.Box(-np.inf, np.inf, (2,), np.float32)),
        ("mode", spaces.Discrete(3, start=-1)),
        ("count", spaces.Box(0, 9, (1,), np.int64)),
    ]
)


def rollouts(data="plain"):
    """Three episodes of a driven, noisy oscillator, as one of the kinds of data in `CASES`."""
    rng = np.random.default_rng(0)
    push, x = rng.uniform(-1, 1, (3, 24, 1)), rng.normal(size=(3, 25, 2))
    for t in range(24):
        x[:, t + 1] = x[:, t] @ [[0.9, 0.3], [-0.3, 0.9]] + 0.3 * push[:, t] + 0.05 * x[:, t + 1]
    rewards, ends = -np.abs(x[:, 1:, 0]), np.arange(24) == [[23], [23], [99]]
    if data == "free":  # float64, far from zero, with an angle and a column that never moves
        still = np.arange(3.0)[:, None, None] * np.ones((3, 25, 1))
        angle = np.cos(x[..., 0]), np.sin(x[..., 0])
        return wm.Rollouts.from_arrays(list(np.dstack([x + 1e6, *angle, still])), None)
    if data == "plain":
        return wm.Rollouts.from_arrays(np.float32(x), np.float32(push), rewards, ends)
    mode, count = np.rint(x[..., 0].clip(-1, 1)), np.rint(4 + x[..., 1:]).clip(0, 9)
    observations = [
        dict(zip(MIXED, parts, strict=True)) for parts in zip(x, mode, count, strict=True)
    ]
    actions = list(np.rint(push[..., 0]).astype(int) + 2)
    return wm.Rollouts.from_arrays(
        observations, actions, rewards, None, MIXED, spaces.Discrete(3, start=1)
    )


CASES = {
    "simplex": (wm.Simplex(width=4, memory=3), "plain", {}),
    "router": (wm.Router(width=4, branches=3, max_branches=5, hidden=2), "plain", {"lags": 1}),
    "gru": (wm.GRU(width=4), "mixed", {"components": 1}),
    "companion": (wm.Simplex(width=4, memory=3, constrained=False, adaptive=True), "free", {}),
    "moe": (
        wm.Router(width=4, branches=2, max_branches=2, hidden=2, constraint="none"),
        "plain",
        {"lags": 0, "members": 1},
    ),
}


@cache
def model(name):
    """Its weights are shaken, since a short fit leaves the core with next to no say."""
    core, data, settings = CASES[name]
    fitted = wm.fit(rollouts(data), core, **TINY | settings)
    generator = torch.Generator().manual_seed(0)
    if name == "router":
        assert fitted.network.core.grow()
    with torch.no_grad():
        for weight in fitted.network.parameters():
            weight += 0.15 * torch.randn(weight.shape, generator=generator)
        dynamics, starts = Dynamics(fitted.network), fitted.starts
        trace = dynamics.observe(
            fitted.preprocessor.sequences(starts.observations, starts.actions)
        )[0]
        middle = dynamics.outcome(trace, trace.mean).logit.median()
        fitted.network.outcome.out.weight[:, -1, 1] -= middle / 4  # half the steps terminate
    return fitted


def batch(name):
    """The case's data as `simulate` takes it: observations, and actions or None."""
    data = rollouts(CASES[name][1])
    observations = data.observation_codec.decode(data.flat_observations.reshape(3, 25, -1))
    if not data.action_codec.size:
        return observations, None
    return observations, data.action_codec.decode(data.flat_actions.reshape(3, 24, -1))


def predictions(model):
    """Figures that depend on every part of a model, along the data that it carries."""
    codec, starts = model.observation_codec, model.starts
    observations, actions = starts.observations[:1, :6], starts.actions[:1, :5]
    plan = model.action_codec.decode(actions) if actions.size else None
    simulated = model.simulate(codec.decode(observations[:, :2]), 4 if plan is None else plan)
    dynamics = Dynamics(model.network)
    trace = dynamics.observe(model.preprocessor.sequences(observations, actions))[0]
    figures = {
        "simulate": codec.pack(simulated, 2).ravel(),
        "log_likelihood": model.log_likelihood(codec.decode(observations), plan).ravel(),
        "outcome": torch.stack(dynamics.outcome(trace, trace.mean))[:, 0, -1],
    }
    return {key: value.tolist() for key, value in figures.items()}


def run_predictions(run):
    """Its model's predictions, its recorded returns, and its actions along its own data."""
    state, actions = None, []
    for observation in run.rollouts.flat_observations[:6]:
        action, state = run.predict(observation, state, deterministic=True)
        actions.append(action.item())
    return predictions(run.model) | {"actions": actions, "returns": run.evaluation.returns.tolist()}
