"""Goal environments, which by Gymnasium-Robotics' convention offer their reward to agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.data.episodes import Episodes, ranges
from worldmodel.data.spaces import Codec

_CHECKED = 2000


@dataclass(frozen=True)
class Goals:
    """An environment's `compute_reward`, and the flat columns that it reads."""

    compute_reward: Callable[..., Any]
    achieved: np.ndarray
    desired: np.ndarray
    ending: float = np.inf
    """The reward from which an episode ends, if reaching the goal is what ends them."""

    @classmethod
    def within(cls, codec: Codec, compute_reward: Callable[..., Any]) -> Goals:
        columns = goal_columns(codec.raw.space) if not codec.raw.pixels else None
        if columns is None:
            raise InputError(
                "compute_reward needs a Dict observation whose achieved_goal and desired_goal are "
                "vectors of one size. Leave it out, or give reward=function."
            )
        return cls(compute_reward, *columns)

    @classmethod
    def of(cls, data: Episodes) -> Goals | None:
        """None unless the data's `compute_reward` gives the rewards that were really paid."""
        if data.compute_reward is None or data.flat_rewards is None:
            return None
        arrivals, paid = (
            ranges(data.starts + np.arange(len(data)) + 1, data.lengths),
            data.flat_rewards,
        )
        checked = np.unique(np.r_[: data.steps : 1 + data.steps // _CHECKED, paid.argmax()])
        try:
            goals = cls.within(data.observation_codec, data.compute_reward)
            found = goals.rewards(data.flat_observations[arrivals[checked]])
        except Exception:  # it is the user's code, and may need what an imagined step lacks
            return None
        if not np.allclose(found, paid[checked], 1e-4, 1e-5):
            return None
        last = np.flatnonzero(data.terminal)
        if len(last) and paid[last].min() > np.delete(paid, last).max(initial=-np.inf):
            return cls(goals.compute_reward, goals.achieved, goals.desired, float(paid[last].min()))
        return goals

    def rewards(self, flat: np.ndarray) -> np.ndarray:
        """For arriving at flat observations `(N, D)`."""
        found = self.compute_reward(
            flat[:, self.achieved], flat[:, self.desired], np.full(len(flat), {})
        )
        return np.asarray(found, np.float64).reshape(len(flat))


def goal_columns(space: spaces.Space) -> tuple[np.ndarray, np.ndarray] | None:
    """The flat columns of the achieved and the desired goal, if the space has both."""
    if not isinstance(space, spaces.Dict):
        return None
    keys = np.repeat(list(space.keys()), [spaces.flatdim(part) for part in space.values()])
    achieved, desired = (np.flatnonzero(keys == key) for key in ("achieved_goal", "desired_goal"))
    return (achieved, desired) if len(achieved) == len(desired) > 0 else None
