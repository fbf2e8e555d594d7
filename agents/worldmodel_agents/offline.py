"""`train_offline`: a policy from data alone."""

import time
from typing import Any

import numpy as np

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.common.randomness import settled_seed
from worldmodel.cores import CoreSettings
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.fit import fit
from worldmodel.imagine.rewards import RewardFunction, require_reward_function
from worldmodel.model.model import WorldModel
from worldmodel_agents.description import describe
from worldmodel_agents.evaluation import evaluate_imagined
from worldmodel_agents.policy.diagnosis import needs_memory
from worldmodel_agents.policy.practice import Caution, imagination_for, practise
from worldmodel_agents.policy.trust import SHORTEST, trusted_horizon
from worldmodel_agents.runs.run import Run, conclude
from worldmodel_agents.sb3.algorithms import Algo
from worldmodel_agents.sb3.isolation import isolated
from worldmodel_agents.settings import Learning, learning_from

_EFFORT = 4
"""The policy trains for as long as in this many of `train`'s rounds."""
_HELD_OUT = 0.05
_CAUTION = Caution(disagreement=1.0, range=0.5)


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
    learning = learning_from(settings | {"algo": algo, "core": core, "penalty": penalty})
    _check(data, reward, learning)
    if out is not None:
        storage.require_free(out)

    with isolated(seed):
        rng = np.random.default_rng(seed)
        learning.agent(data, 0.0)  # so that wrong arguments are refused ahead of the fit
        if isinstance(data, WorldModel):
            model, rollouts, held_out = data.to(learning.device), None, None
            memory, horizon = data.preprocessor.lags > 0, SHORTEST
        else:
            rollouts, (fitted, held_out) = data, data.split(1 - _HELD_OUT)
            options: dict[str, Any] = {"progress": progress, "device": learning.device}
            model = fit(fitted, core, "quick", seed, **learning.fit_kwargs | options)
            memory, horizon = needs_memory(data), trusted_horizon(model, held_out)
        length = model.episode_length
        memory = memory if learning.memory is None else learning.memory
        agent = learning.agent(model, learning.discount(length, model.terminates), memory)
        imagination = imagination_for(
            agent, model, learning, horizon, length, _CAUTION, rng, reward
        )
        practise(agent, model, imagination, learning, _EFFORT, length, rng, rollouts)

    used = learning.describe(agent) | describe(
        {
            "seed": seed,
            "reward": reward,
            "penalty": imagination.penalty,
            "range_penalty": imagination.range_penalty,
        }
    )
    run = Run(agent, model, rollouts, {"real_steps": 0, "settings": used}, held_out=held_out)
    run.imagined = evaluate_imagined(run, model, seed=seed, reward=reward)
    conclude(run, time.perf_counter() - started)
    if out is not None:
        run.save(out)
    return run


def _check(data: Any, reward: RewardFunction | None, learning: Learning) -> None:
    if isinstance(data, WorldModel):
        logged, members = data.has_rewards, data.architecture.members
    elif isinstance(data, Rollouts):
        logged = data.flat_rewards is not None
        members = resolve("quick", 1, learning.fit_kwargs)[1].members
    else:
        raise InputError(
            f"Can't train from a {type(data).__name__}. Give Rollouts or a WorldModel."
        )
    if reward is None and not logged:
        raise InputError(
            "The data has no rewards. Name its reward column, or give reward=function."
        )
    require_reward_function(reward)
    if learning.penalty != 0 and members < 2:
        raise InputError(
            "A penalty needs an ensemble. Fit with members=2 or more, or give penalty=0."
        )
