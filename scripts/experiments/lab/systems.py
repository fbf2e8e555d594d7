"""The systems under study, and each seed's training and held-out episodes."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import worldmodel as wm
from worldmodel_envs import EPISODE_STEPS

_HELD_OUT_SEEDS = 1000


@dataclass(frozen=True)
class System:
    """An environment, and how its data are gathered."""

    name: str
    env_id: str
    episodes: int
    held_out_episodes: int
    options: tuple[tuple[str, Any], ...] = ()
    driven: bool = True
    """False holds the action at zero."""

    def make(self, copies: int) -> Any:
        return gymnasium.make_vec(self.env_id, copies, **dict[str, Any](self.options))


FITZHUGH_NAGUMO = System("FitzHugh-Nagumo", "worldmodel/FitzHughNagumo-v0", 50, 20)
SIR = System("SIR", "worldmodel/SIR-v0", 50, 20)
VOLTAGE_ONLY = replace(FITZHUGH_NAGUMO, name="voltage only", options=(("voltage_only", True),))
SWITCHING = (
    System("1D", "worldmodel/Switching1D-v0", 100, 100),
    System("2D", "worldmodel/Switching2D-v0", 100, 100),
)


class Episodes(NamedTuple):
    """B episodes of T steps."""

    observations: np.ndarray  # (B, T + 1, D)
    actions: np.ndarray  # (B, T, A)
    modes: np.ndarray  # (B, T), or (B, 0) for a system that has none


@cache
def training(system: System, seed: int) -> wm.Rollouts:
    """Without rewards, so that all of a fit goes into the dynamics."""
    return replace(_collect(system, system.episodes, seed), flat_rewards=None)


@cache
def held_out(system: System, seed: int) -> Episodes:
    count = system.held_out_episodes
    rollouts = _collect(system, count, _HELD_OUT_SEEDS + seed)
    modes = np.zeros(0, int) if rollouts.flat_modes is None else rollouts.flat_modes
    return Episodes(
        rollouts.flat_observations.reshape(count, EPISODE_STEPS + 1, -1).astype(float),
        rollouts.flat_actions.reshape(count, EPISODE_STEPS, -1),
        modes.reshape(count, -1),
    )


def _collect(system: System, episodes: int, seed: int) -> wm.Rollouts:
    envs = system.make(episodes)
    zero = np.zeros(envs.single_action_space.shape, np.float32)
    policy = None if system.driven else lambda observation: zero
    return wm.collect(envs, episodes * EPISODE_STEPS, policy, seed)
