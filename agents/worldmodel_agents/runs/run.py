"""`Run`: what training gives, and its folder."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from worldmodel import InputError, Rollouts, load
from worldmodel.common import storage
from worldmodel.data.collecting import EnvLike
from worldmodel.model import Encoder
from worldmodel.reports import json_text, write_text
from worldmodel_agents.control.policy_controller import PolicyController
from worldmodel_agents.control.tracking import Tracking
from worldmodel_agents.description import restore
from worldmodel_agents.evaluation import Evaluation
from worldmodel_agents.runs.report import write_report
from worldmodel_agents.runs.result import Result
from worldmodel_agents.runs.versions import versions
from worldmodel_agents.sb3.adapter import adapt, make_single
from worldmodel_agents.sb3.algorithm_state import require_finite
from worldmodel_agents.sb3.isolation import isolated
from worldmodel_agents.sb3.memory import WithMemory
from worldmodel_agents.scaling import RewardScale
from worldmodel_agents.settings import Learning

_SHAPING = ("policy", "policy_kwargs", "use_sde")
"""The arguments of an SB3 algorithm that its weights and its actions depend on."""


@dataclass(eq=False, repr=False)
class Run(Result):
    """A policy, with the model that it was trained in and the data behind that."""

    @property
    def policy(self) -> BaseAlgorithm:
        """The stock SB3 algorithm. It works in the spaces that `wrap` gives."""
        return self.agent.algorithm

    @property
    def observation_space(self) -> spaces.Space:
        return (self.task or self.model).observation_space

    @property
    def action_space(self) -> spaces.Space:
        return (self.task or self.model).action_space

    @property
    def env(self) -> str | None:
        """The environment's id, if it was given as one."""
        return self.metrics["settings"].get("env")

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """SB3's `predict`, from the real environment's observations to its actions."""
        return self.agent.predict(observation, state, episode_start, deterministic)

    def controller(self) -> PolicyController:
        """The policy of a `Tracking` task, with `Controller`'s `step`, for a real loop."""
        if self.task is None:
            raise InputError("This policy follows no setpoint. Use predict, or train on Tracking.")
        return PolicyController(self.task, self.policy)

    def wrap(self, env: EnvLike) -> gym.Env:
        """The real environment as `policy` sees it: with any memory, and in SB3's spaces."""
        real = make_single(env, {})
        return adapt(real if self.agent.memory is None else WithMemory(real, self.model))

    def __repr__(self) -> str:
        return (
            f"Run({type(self.policy).__name__} in a {self.model.core.name} model, "
            f"real return {self.evaluation}, imagined return {self.imagined})"
        )

    def save(self, path: storage.PathLike) -> None:
        """Write what `train` writes, apart from TensorBoard's events, to a new or empty folder."""
        storage.require_free(path)
        if self.rollouts is not None:
            self.rollouts.save(Path(path) / "rollouts")
        write_agent(self, Path(path))
        write_results(self, Path(path))


def conclude(run: Run, seconds: float) -> None:
    """Complete the metrics."""
    run.metrics = {
        "real_return": run.evaluation and run.evaluation.mean,
        "imagined_return": run.imagined and run.imagined.mean,
        "gap": run.evaluation and run.imagined and run.imagined.gap(run.evaluation),
        "seconds": round(seconds, 1),
        **run.metrics,
        "versions": versions(),
        "evaluation": run.evaluation and run.evaluation.to_json(),
        "imagined": run.imagined and run.imagined.to_json(),
    }


def write_agent(run: Run, folder: Path) -> None:
    """Write all that `load_run` needs, and SB3's own file."""
    require_finite(run.policy)
    run.model.save(folder / "model")
    weights = {name: value.cpu().numpy() for name, value in run.policy.policy.state_dict().items()}
    storage.write(folder / "weights", "policy", {"settings": run.metrics["settings"]}, weights)
    run.policy.save(folder / "policy.zip")


def write_results(run: Run, folder: Path) -> None:
    """Write the metrics and the report."""
    write_text(folder / "metrics.json", json_text(run.metrics))
    write_report(run, folder / "report.html")


def load_run(
    path: storage.PathLike,
    algo: type[BaseAlgorithm] | None = None,
    algo_kwargs: dict[str, Any] | None = None,
    encoder: Encoder | None = None,
) -> Run:
    """Open a run's folder. The policy comes from its weights and settings: nothing is unpickled.

    Only classes of torch and SB3 are looked up by name. If the run used classes of your own, give
    `algo`, `algo_kwargs` or `encoder` again. The policy is for acting: it has no optimiser state.
    """
    folder = Path(path)
    if not storage.holds(folder / "weights", "policy"):
        raise InputError(
            f"{path} holds no trained policy. Give the folder that train wrote or, "
            "if the run was stopped, go on with resume=True."
        )
    header, weights = storage.read(folder / "weights", "policy")
    model, own = load(folder / "model", encoder=encoder), algo_kwargs or {}
    misfit = f"The weights in {path} don't fit this policy. Give the run's algo and algo_kwargs."
    try:
        settings = header["settings"]
        stored = {
            k: v for k, v in settings["algo_kwargs"].items() if k in _SHAPING and k not in own
        }
        shape = float(settings["gamma"]), bool(settings["memory"]), 0, "relative_goals" in settings
        scale, kept = (
            settings.get("reward_scale"),
            {k: settings.get(k) for k in ("limits", "rates")},
        )
        task = Tracking(model, **restore(settings["task"])) if "task" in settings else None
        oversized = _oversized(stored.get("policy_kwargs") or {}, weights)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / 'weights'} is damaged. Restore it from a copy.") from error
    if oversized:
        raise InputError(misfit)
    try:
        learning = Learning(
            algo or restore(settings["algo"]), restore(stored) | own, **restore(kept)
        )
    except (LookupError, ImportError, AttributeError) as error:
        raise InputError(
            f"{path} was trained with {error}, which can't be restored by name. "
            "Call load_run with the same algo and algo_kwargs."
        ) from error
    with isolated(0):
        agent = learning.agent(task or model, *shape)
    agent = replace(agent, scale=scale and RewardScale(*scale))
    algorithm = agent.algorithm
    try:
        algorithm.policy.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()})
    except RuntimeError as error:
        raise InputError(misfit) from error
    algorithm.env = None
    rollouts = Rollouts.load(folder / "rollouts") if (folder / "rollouts").exists() else None
    run = Run(agent, model, rollouts, *_read_metrics(folder, settings), task=task)
    with suppress(LookupError):  # format version 1 stored those that were plain data
        run.env_kwargs = restore(settings.get("env_kwargs", {}))
    return run


def _oversized(network: dict[str, Any], weights: dict[str, np.ndarray]) -> bool:
    """Whether stored settings describe a network far larger than its weights."""
    layers = network.get("net_arch") or []
    stacks = layers.values() if isinstance(layers, dict) else [layers]
    sizes = [sum(abs(a * b) for a, b in pairwise([1, *map(int, widths)])) for widths in stacks]
    sizes += [value for value in network.values() if isinstance(value, int)]
    total = sum(weight.size for weight in weights.values())
    return max(sizes, default=0) > total or network.get("n_critics", 0) > len(weights)


def _read_metrics(
    folder: Path, settings: dict[str, Any]
) -> tuple[dict[str, Any], Evaluation | None, Evaluation | None]:
    file = folder / "metrics.json"
    if not file.exists():  # the run stopped during its evaluation
        return {"settings": settings}, None, None
    try:
        metrics = json.loads(file.read_bytes()) | {"settings": settings}
        real, imagined = (
            data
            and Evaluation(np.array(data["returns"]), np.array(data["lengths"]), data["capped"])
            for data in (metrics["evaluation"], metrics["imagined"])
        )
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{file} is damaged. Restore it or remove it.") from error
    return metrics, real, imagined
