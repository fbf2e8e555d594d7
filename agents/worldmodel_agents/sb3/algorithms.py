"""SB3 algorithms by name or class, with settings that suit many imagined environments."""

import importlib
import inspect
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from worldmodel import InputError
from worldmodel.common import require_choice
from worldmodel_agents.sb3.adapter import Adapter
from worldmodel_agents.sb3.lookahead import LookaheadSAC
from worldmodel_agents.scaling import Standardise

Algo = str | type[BaseAlgorithm] | None

ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    kind.__name__.lower(): kind for kind in (LookaheadSAC, SAC, TD3, DDPG, PPO, A2C, DQN)
}
CONTRIB = {
    name.lower(): name
    for name in ("TQC", "CrossQ", "QRDQN", "TRPO", "RecurrentPPO", "MaskablePPO", "ARS")
}


@dataclass(frozen=True)
class Recipe:
    """How one kind of algorithm trains in imagination."""

    num_envs: int
    steps: int
    """Imagined steps for each unit of work."""
    arguments: dict[str, Any]
    network: dict[str, Any] = field(default_factory=dict)
    """Arguments of the policy."""
    draws: bool = False
    """Whether imagined steps are drawn even where the system has no noise. That keeps a look-ahead
    from relying on what the model is unsure of, such as a foot's contact."""


def _falling(rate: float) -> LinearSchedule:
    return LinearSchedule(rate, rate / 10, 1.0)


_BRIEF_WORK = 500
"""A run that does more work than this takes smaller steps."""
_REPLAY = {
    "learning_rate": _falling(5e-3),
    "learning_starts": 0,
    "batch_size": 256,
    "tau": 0.05,
    "train_freq": 1,
    "gradient_steps": 2,
}
_SOFT = _REPLAY | {"ent_coef": "auto_0.2"}
_GREEDY = _REPLAY | {
    "learning_rate": _falling(2e-3),
    "target_update_interval": 64,
    "tau": 0.1,
    "exploration_initial_eps": 0.15,
    "exploration_final_eps": 0.15,
}
_ON_POLICY = {
    "learning_rate": _falling(3e-3),
    "n_steps": 32,
    "batch_size": 512,
    "n_epochs": 5,
    "gae_lambda": 0.9,
    "ent_coef": 0.01,
}
# By class name, since sb3-contrib need not be installed.
_RECIPES = {
    "LookaheadSAC": Recipe(96, 96, _SOFT | {"ent_coef": "auto_0.05"}, draws=True),
    "SAC": Recipe(64, 160, _SOFT),
    "TQC": Recipe(64, 160, _SOFT | {"top_quantiles_to_drop_per_net": 1}, {"n_quantiles": 11}),
    "CrossQ": Recipe(64, 200, _SOFT | {"learning_rate": _falling(2e-3)}),
    "DQN": Recipe(64, 320, _GREEDY),
    "ValueIteration": Recipe(
        1, 1, {"buffer_size": 1}, {"net_arch": [], "features_extractor_class": FlattenExtractor}
    ),
    "QRDQN": Recipe(64, 320, _GREEDY, {"n_quantiles": 11}),
    "OffPolicyAlgorithm": Recipe(64, 200, _REPLAY | {"learning_rate": _falling(3e-3)}),
    "A2C": Recipe(128, 1200, _ON_POLICY | {"n_steps": 8}),
    "RecurrentPPO": Recipe(128, 384, _ON_POLICY, {"lstm_hidden_size": 32}),
    "ARS": Recipe(16, 2000, {"n_eval_episodes": 16, "zero_policy": False}),
    "BaseAlgorithm": Recipe(128, 384, _ON_POLICY),
}


def choose(algo: Algo, adapter: Adapter) -> type[BaseAlgorithm]:
    """The class for a name or a class. None takes the default for the actions."""
    if not adapter.actions.size:
        raise InputError("There are no actions for a policy to choose. Use data that has actions.")
    if algo is None:
        return LookaheadSAC if isinstance(adapter.action_space, spaces.Box) else PPO
    if isinstance(algo, type) and issubclass(algo, BaseAlgorithm):
        return algo
    name = algo.lower() if isinstance(algo, str) else algo
    require_choice("algo, unless it is an SB3 class,", name, [*ALGORITHMS, *CONTRIB])
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    try:
        return getattr(importlib.import_module("sb3_contrib"), CONTRIB[name])
    except ImportError as error:
        raise InputError(
            f"{CONTRIB[name]} needs sb3-contrib. Install worldmodel[contrib]."
        ) from error


def recipe(kind: type[BaseAlgorithm]) -> Recipe:
    return next(_RECIPES[base.__name__] for base in kind.__mro__ if base.__name__ in _RECIPES)


def build(
    kind: type[BaseAlgorithm],
    adapter: Adapter,
    num_envs: int,
    gamma: float,
    device: str | torch.device,
    work: float,
    own: dict[str, Any],
    relative: bool,
) -> BaseAlgorithm:
    """An untrained algorithm, with the user's `own` arguments on top. It has no environment yet.

    `work` is that of the whole run. The replay buffer holds a part of it, since older steps come
    from worse models. `relative` is that of `Standardise`.
    """
    arguments: dict[str, Any] = _defaults(kind, adapter, gamma, work) | {"device": device} | own
    stand_in = DummyVecEnv([lambda: _Spaces(adapter)] * num_envs)
    try:
        policy = kind.policy_aliases.get(arguments["policy"], arguments["policy"])
        arguments["policy_kwargs"] = _network(
            kind, policy, own.get("policy_kwargs") or {}, relative
        )
        algorithm = kind(env=stand_in, **arguments)
    except (AssertionError, TypeError, ValueError) as error:
        if "as action spaces" in str(error):
            raise InputError(
                f"{kind.__name__} can't choose {type(adapter.actions.space).__name__} actions. "
                f"Use {choose(None, adapter).__name__}, which is the default for them."
            ) from error
        reason = " ".join(str(error).split())
        raise InputError(f"Can't make {kind.__name__}: {reason}. Check algo_kwargs.") from error
    _fuse(algorithm.policy)
    if not (algorithm.verbose or algorithm.tensorboard_log):
        algorithm.set_logger(Logger(None, []))  # SB3's own makes a temporary folder at each learn
    return algorithm


def _fuse(policy: torch.nn.Module) -> None:
    """Switch Adam to its fused kernel. As an argument, that would replace SB3's own defaults."""
    for module in policy.modules():
        if isinstance(optimiser := getattr(module, "optimizer", None), torch.optim.Adam):
            for group in optimiser.param_groups:
                group["fused"] = (group["fused"] is None and not group["foreach"]) or group["fused"]


def _defaults(
    kind: type[BaseAlgorithm], adapter: Adapter, gamma: float, work: float
) -> dict[str, Any]:
    kept = int(np.clip(work * recipe(kind).steps / 5, 10_000, 60_000))
    defaults = _accepted(kind, {"gamma": gamma, "buffer_size": kept} | recipe(kind).arguments)
    if issubclass(kind, LookaheadSAC):
        pace = np.clip(np.sqrt(_BRIEF_WORK / max(work, 1)), 0.35, 1).item()
        defaults |= {
            "learning_rate": _falling(0.01 * pace),
            "tau": 0.2 * pace,
            "actor_rate": 1.5 * pace,
            "batch_size": 256 if pace > 0.5 else 512,
        }
    if issubclass(kind, TD3) and (shape := adapter.action_space.shape):
        defaults["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, 0.3))
    stem = "MultiInput" if isinstance(adapter.observation_space, spaces.Dict) else "Mlp"
    names = [name for name in kind.policy_aliases if name.startswith(stem)]
    return defaults | {"policy": next(iter(names), f"{stem}Policy")}


def _network(
    kind: type[BaseAlgorithm], policy: Any, own: dict[str, Any], relative: bool
) -> dict[str, Any]:
    usual = {"net_arch": [64, 64], "features_extractor_class": Standardise} | recipe(kind).network
    if relative and "features_extractor_class" not in own:
        usual["features_extractor_kwargs"] = {"relative": True}
    if issubclass(kind, LookaheadSAC):
        del usual["net_arch"]
    return (_accepted(policy, usual) if isinstance(policy, type) else usual) | own


def _accepted(kind: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of the arguments that a class takes. One that forwards **kwargs takes its parent's."""
    signatures = (inspect.signature(base).parameters for base in kind.__mro__)
    known = next(s for s in signatures if all(p.kind != p.VAR_KEYWORD for p in s.values()))
    return {name: value for name, value in arguments.items() if name in known}


class _Spaces(gym.Env):
    def __init__(self, adapter: Adapter) -> None:
        self.observation_space, self.action_space = adapter.observation_space, adapter.action_space
