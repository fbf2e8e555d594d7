"""`train_offline`: a policy from data alone."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from worldmodel import CoreSettings, Imagination, InputError, Rollouts, WorldModel, fit
from worldmodel.common import PathLike, settled_seed, storage
from worldmodel.fitting import choose_memory, encoded, resolve
from worldmodel.imagine import RewardFunction, Simulator, require_reward_function
from worldmodel_agents.control.tracking import Tracking
from worldmodel_agents.control.tracking_env import TrackingVecEnv
from worldmodel_agents.description import describe
from worldmodel_agents.evaluation import evaluate_imagined
from worldmodel_agents.policy.learner import learn, reach
from worldmodel_agents.policy.model_error import LONGEST, model_error
from worldmodel_agents.runs.run import Run, conclude
from worldmodel_agents.sb3.algorithms import Algo
from worldmodel_agents.sb3.isolation import isolated
from worldmodel_agents.scaling import RewardScale, standardise
from worldmodel_agents.settings import Learning, learning_from

_WORK = {"quick": 200, "normal": 500}
_LOOKAHEAD = 10
"""A tracking policy looks this many steps past the time that a move takes to be felt."""
_HELD_OUT = 0.05
_PENALTY, _RANGE_PENALTY = 1.0, 0.5
"""In units of what one step's reward can matter."""
_ONLINE_ONLY = ("explore", "curiosity", "collect_with", "on_round")
_SAMPLE_ENVS, _SAMPLE_STEPS = 512, 8


def train_offline(
    data: Rollouts | WorldModel | Tracking,
    reward: RewardFunction | None = None,
    penalty: float | None = None,
    seed: int | None = 0,
    algo: Algo = None,
    core: str | CoreSettings | None = None,
    out: PathLike | None = None,
    *,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Train a policy with no real environment.

    Args:
        data: Rollouts to fit a model to, a fitted model, or a `Tracking` task on one.
        reward: A function of batches of observations, actions and next observations, in the
            data's units, that gives one reward for each. None takes the logged rewards.
        penalty: The reward lost for each unit of the ensemble's disagreement about a step, which
            keeps the policy where the model is known. None takes it from the data; 0 turns it off.
        seed: As in `train`.
        algo: As in `train`.
        core: As in `fit`. A fitted model keeps its own.
        out: A new or empty folder for the results.
        progress: Whether the fit shows a bar. By default it shows on a terminal.
        **settings: The other fields of `Learning`, apart from those about real steps and rounds.
    """
    started, seed = time.perf_counter(), settled_seed(seed)
    learning = learning_from(settings | {"algo": algo, "core": core, "penalty": penalty})
    _check(data, reward, learning, [name for name, value in settings.items() if value is not None])
    if out is not None:
        storage.require_free(out)

    with isolated(seed):
        rng = np.random.default_rng(seed)
        if isinstance(data, Tracking):
            run = _on_task(data, learning, rng)
        else:
            run = _on_data(data, reward, learning, seed, progress, rng)
    run.metrics["settings"] |= describe({"seed": seed, "reward": reward})
    run.imagined = evaluate_imagined(run, run.task or run.model, seed=seed, reward=reward)
    conclude(run, time.perf_counter() - started)
    if out is not None:
        run.save(out)
    return run


def _on_task(task: Tracking, learning: Learning, rng: np.random.Generator) -> Run:
    horizon, work = task.plant.horizon, _WORK[learning.effort] * 2
    if learning.algo is None:
        ahead = {
            "lookahead": min(task.plant.reaction + _LOOKAHEAD, horizon),
            "target_entropy": -4.0 * len(task.reach),
        }
        learning = replace(learning, algo_kwargs=ahead | learning.algo_kwargs)
    agent = learning.agent(task, learning.discount(horizon), work=work)
    agent = replace(agent, scale=RewardScale(0.0, 0.0, 1.0))
    imagined = TrackingVecEnv(task, agent.algorithm.n_envs)
    learn(agent, imagined, learning, learning.steps(agent, work), (1, 0), None, rng)
    used = replace(learning, core=task.model.core).describe(agent) | describe(
        {"task": task.settings}
    )
    return Run(agent, task.model, None, {"real_steps": 0, "settings": used}, task=task)


def _on_data(
    data: Rollouts | WorldModel,
    reward: RewardFunction | None,
    learning: Learning,
    seed: int,
    progress: bool | None,
    rng: np.random.Generator,
) -> Run:
    learning.agent(data, 0.0)  # so that wrong arguments are refused ahead of the fit
    if isinstance(data, WorldModel):
        model, rollouts, held_out, real = data.to(learning.device), None, None, None
        learning, trusted = replace(learning, core=data.core), LONGEST // 2
        remembered = model.preprocessor.lags
    else:
        rollouts, held_out = data, data.split(1 - _HELD_OUT)[1]
        data = real = encoded(data, encoder=learning.encoder)
        fitted, checked = data.split(1 - _HELD_OUT)
        options: dict[str, Any] = {"progress": progress, "device": learning.device}
        model = fit(fitted, learning.core, "quick", seed, **learning.fit_kwargs | options)
        trusted = model_error(model, checked).trusted_horizon
        remembered = choose_memory(data).steps
    length, work = model.episode_length, _WORK[learning.effort]
    memory = learning.remembers(model, remembered > 0)
    agent = learning.agent(model, learning.discount(length, model.terminates), memory, work)
    if not memory:
        standardise(agent.algorithm.policy, model)

    rewards, terminated = _sample_rewards(model, reward, rng)
    agent = replace(agent, scale=RewardScale.of(rewards, terminated, agent.gamma))
    ordinary = rewards if terminated.all() else rewards[~terminated]
    unit = float(max(ordinary.std(), abs(ordinary.mean()) * model.terminates))
    defaults = {"penalty": _PENALTY * unit, "range_penalty": _RANGE_PENALTY * unit}
    unset: dict[str, Any] = {k: v for k, v in defaults.items() if getattr(learning, k) is None}
    learning = replace(learning, **unset)
    horizon = learning.horizon or reach(agent, trusted, length)
    imagined = learning.imagined(agent, model, horizon, rewards, reward)
    learn(agent, imagined, learning, learning.steps(agent, work), (1, 0), real, rng)
    metrics = {"real_steps": 0, "settings": learning.describe(agent)}
    return Run(agent, model, rollouts, metrics, held_out=held_out)


def _sample_rewards(
    model: WorldModel, reward: RewardFunction | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rewards and terminations of a few random steps from the data's states."""
    simulator = Simulator(model, _SAMPLE_ENVS, Imagination(reward=reward))
    simulator.seed(rng)
    simulator.reset()
    codec, steps = model.action_codec, []
    for _ in range(_SAMPLE_STEPS):
        flat = rng.uniform(codec.low, codec.high, (_SAMPLE_ENVS, codec.size))
        steps.append(simulator.step(codec.decode(flat)))
        simulator.reset(steps[-1].terminated)
    return np.hstack([s.rewards for s in steps]), np.hstack([s.terminated for s in steps])


def _check(data: Any, reward: RewardFunction | None, learning: Learning, given: list[str]) -> None:
    idle = dict.fromkeys(_ONLINE_ONLY, "there are no real steps or rounds")
    if isinstance(data, Tracking):
        logged, members = True, 2
        own = "horizon", "memory", "limits", "rates", "penalty", "range_penalty", "max_disagreement"
        idle |= dict.fromkeys((*own, "reward", "fit_kwargs", "real_share"), "the task settles it")
        given += ["reward"] * (reward is not None) + ["penalty"] * (learning.penalty is not None)
    elif isinstance(data, WorldModel):
        logged, members = data.has_rewards, data.architecture.members
        idle |= dict.fromkeys(
            ("fit_kwargs", "real_share", "encoder"), "the model is fitted already"
        )
    elif isinstance(data, Rollouts):
        logged = data.flat_rewards is not None
        members = resolve("quick", 1, learning.fit_kwargs)[1].members
    else:
        raise InputError(
            f"Can't train from a {type(data).__name__}. Give Rollouts or a WorldModel."
        )
    if reward is not None:
        idle["real_share"] = "a reward function replaces the logged rewards"
    for name in idle.keys() & given:
        raise InputError(f"{name} would have no effect, since {idle[name]}. Leave it out.")
    if reward is None and not logged:
        raise InputError(
            "The data has no rewards. Name its reward column, or give reward=function."
        )
    require_reward_function(reward)
    if learning.penalty != 0 and members < 2:
        raise InputError(
            "A penalty needs an ensemble. Fit with members=2 or more, or give penalty=0."
        )
