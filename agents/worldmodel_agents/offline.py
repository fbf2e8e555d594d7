"""`train_offline`: a policy from data alone."""

import time
from typing import Any

import numpy as np

from worldmodel import storage
from worldmodel.cores import CoreSettings
from worldmodel.data.rollouts import Rollouts
from worldmodel.errors import InputError
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.fit import fit
from worldmodel.imagination.simulator import Imagination, RewardFunction
from worldmodel.model.model import WorldModel
from worldmodel.settings import require_number
from worldmodel_agents.adapter import Adapter
from worldmodel_agents.algorithms import Algo
from worldmodel_agents.description import describe
from worldmodel_agents.episodes import opening
from worldmodel_agents.evaluation import evaluate_imagined
from worldmodel_agents.isolation import isolated, settled_seed
from worldmodel_agents.plan import learning_from
from worldmodel_agents.run import Run, conclude
from worldmodel_agents.scaling import reward_scale

_EFFORT = 6
"""The policy trains for as long as in this many of `train`'s rounds."""
_HELD_OUT = 0.05
_USUAL_CHARGE = 0.1
"""What the default penalty takes from a step like the data's, in units of the rewards' spread."""
_MEASURED_EPISODES, _MEASURED_STEPS = 64, 256


def train_offline(
    data: Rollouts | WorldModel,
    reward: RewardFunction | None = None,
    penalty: float | None = None,
    seed: int | None = 0,
    algo: Algo = None,
    core: str | CoreSettings = "simplex",
    out: storage.PathLike | None = None,
    *,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Train a policy with no real environment.

    Args:
        data: Rollouts to fit a model to, or a fitted model.
        reward: A function of batches of observations, actions and next observations, in the
            data's units, that gives one reward for each. None takes the logged rewards.
        penalty: The reward lost for each unit of the ensemble's disagreement about a step, which
            keeps the policy where the model is known. None takes it from the data; 0 turns it off.
        seed: As in `train`.
        algo: As in `train`.
        core: As in `fit`. A fitted model keeps its own.
        out: A new or empty folder for the results.
        progress: Whether the fit shows a bar. By default it shows on a terminal.
        **settings: The other fields of `Learning`.
    """
    started, seed = time.perf_counter(), settled_seed(seed)
    if isinstance(data, WorldModel):
        core = data.core
    learning = learning_from(settings | {"algo": algo, "core": core})
    _check(data, reward, penalty, learning.fit_kwargs)
    if out is not None:
        storage.require_free(out)

    with isolated(seed):
        adapter, rng = (
            Adapter(data.observation_space, data.action_space),
            np.random.default_rng(seed),
        )
        learning.agent(adapter, 1)  # so that wrong arguments are refused ahead of the fit
        if isinstance(data, WorldModel):
            model, rollouts, held_out = data, None, None
        else:
            rollouts, (fitted, held_out) = data, data.split(1 - _HELD_OUT)
            model = fit(fitted, core, "quick", seed, progress=progress, **learning.fit_kwargs)
        agent = learning.agent(adapter, model.episode_length)
        if penalty is None:
            penalty = default_penalty(model, reward, held_out, agent.gamma, rng)
        horizon = min(learning.horizon, model.episode_length)
        imagination = Imagination(horizon, reward=reward, penalty=penalty)
        agent.practise(
            model, imagination, learning.steps(agent, _EFFORT), rng, model.episode_length
        )

    used = learning.describe(agent) | describe({"seed": seed, "reward": reward, "penalty": penalty})
    run = Run(agent, model, rollouts, {"real_steps": 0, "settings": used}, held_out=held_out)
    run.imagined = evaluate_imagined(run, model, seed=seed, reward=reward)
    conclude(run, time.perf_counter() - started)
    if out is not None:
        run.save(out)
    return run


def default_penalty(
    model: WorldModel,
    reward: RewardFunction | None,
    held_out: Rollouts | None,
    gamma: float,
    rng: np.random.Generator,
) -> float:
    """The penalty at which a step as uncertain as the data's loses a little of the rewards' spread.

    Without held-out steps, those that the model carries stand in.
    """
    if held_out is None:
        starts, decode = model.starts, model.observation_codec.decode
        steps = decode(starts.observations, clip=False), model.action_codec.decode(starts.actions)
        measured = [model.disagreement(*steps)[starts.usable]]
    else:
        measured = [
            model.disagreement(*opening(held_out, index, _MEASURED_STEPS + 1, _MEASURED_STEPS))[0]
            for index in range(min(len(held_out), _MEASURED_EPISODES))
        ]
    usual = max(float(np.concatenate(measured).mean()), 1e-4)
    return _USUAL_CHARGE * reward_scale(model, reward, gamma, rng)[2] / usual


def _check(
    data: Any, reward: RewardFunction | None, penalty: float | None, fit_kwargs: dict[str, Any]
) -> None:
    if isinstance(data, WorldModel):
        logged, members = data.has_rewards, data.architecture.members
    elif isinstance(data, Rollouts):
        logged, members = data.flat_rewards is not None, resolve("quick", 1, fit_kwargs)[1].members
    else:
        raise InputError(
            f"Can't train from a {type(data).__name__}. Give Rollouts or a WorldModel."
        )
    if reward is None and not logged:
        raise InputError(
            "The data has no rewards. Name its reward column, or give reward=function."
        )
    if reward is not None and not callable(reward):
        raise InputError(
            "reward must be a function of observations, actions and next observations."
        )
    if penalty is not None:
        require_number("penalty", penalty)
    if penalty != 0 and members < 2:
        raise InputError(
            "A penalty needs an ensemble. Fit with members=2 or more, or give penalty=0."
        )
