"""An append-only record of real steps that is whole at every moment."""

from typing import Any

import numpy as np

from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import Codec

NO_MODE = np.iinfo(np.int64).min


class Journal:
    """One row for each observation received, with the step that led to it, if any."""

    def __init__(self, observations: Codec, actions: Codec) -> None:
        self._codecs = observations, actions
        fields: list[Any] = [
            ("episode", np.int64),
            ("is_step", bool),
            ("observation", observations.dtype, (len(observations.elements),)),
            ("action", actions.dtype, (len(actions.elements),)),
            ("reward", np.float64),
            ("terminated", bool),
            ("mode", np.int64),
        ]
        self._rows = np.zeros(1024, fields)
        self._counts = 0, 0, 0  # rows, episodes, steps: one assignment, so Ctrl-C can't tear them

    @property
    def steps(self) -> int:
        return self._counts[2]

    def begin(self, observations: np.ndarray) -> np.ndarray:
        """Start an episode at each of the packed `(N, elements)`, and give their numbers."""
        rows, episodes, steps = self._counts
        count = len(observations)
        new, numbers = self._reserve(count), np.arange(episodes, episodes + count)
        new["episode"], new["is_step"], new["observation"] = numbers, False, observations
        self._counts = rows + count, episodes + count, steps
        return numbers

    def add(
        self,
        count: int,
        episode: Any,
        observation: Any,
        action: Any,
        reward: Any,
        terminated: Any,
        mode: Any,
    ) -> None:
        """Add `count` steps. Each argument has a leading axis of that length, or is shared."""
        new, values = (
            self._reserve(count),
            (episode, True, observation, action, reward, terminated, mode),
        )
        for name, value in zip(new.dtype.names or (), values, strict=True):
            new[name] = value
        rows, episodes, steps = self._counts
        self._counts = rows + count, episodes, steps + count

    def rollouts(self, steps: int) -> Rollouts:
        """The first `steps` steps, with episodes in the order in which they began."""
        rows = self._rows[: self._counts[0]]
        kept = ~rows["is_step"] | (np.cumsum(rows["is_step"]) <= steps)
        lengths = np.bincount(rows["episode"][kept]) - 1
        kept = np.flatnonzero(kept & (lengths[rows["episode"]] > 0))
        order = kept[np.argsort(rows["episode"][kept], kind="stable")]
        taken, lengths = order[rows["is_step"][order]], lengths[lengths > 0]
        observations, actions = self._codecs
        modes = rows["mode"][taken]
        return Rollouts(
            observations,
            actions,
            lengths,
            observations.expand(rows["observation"][order]),
            actions.expand(rows["action"][taken]),
            rows["reward"][taken],
            rows["terminated"][taken[np.cumsum(lengths) - 1]],
            None if (modes == NO_MODE).any() else modes,
        )

    def _reserve(self, count: int) -> np.ndarray:
        used = self._counts[0]
        if used + count > len(self._rows):
            grown = np.zeros(2 * (used + count), self._rows.dtype)
            grown[:used] = self._rows[:used]
            self._rows = grown
        return self._rows[used : used + count]
