"""An append-only record of real steps that is whole at every moment."""

from typing import Any

import numpy as np

from worldmodel.data.collecting.step_log import StepLog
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
            ("ended", bool),
            ("mode", np.int64),
        ]
        self.dtype = np.dtype(fields).newbyteorder("<")
        self.log: StepLog | None = None
        self._rows = np.zeros(1024, self.dtype)
        self._counts = 0, 0, 0  # rows, episodes, steps: one assignment, so Ctrl-C can't tear them

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: self._counts[0]]

    @property
    def episodes(self) -> int:
        return self._counts[1]

    @property
    def steps(self) -> int:
        return self._counts[2]

    def begin(self, observations: np.ndarray) -> np.ndarray:
        """Start an episode at each of the packed `(N, elements)`, and give their numbers."""
        count = len(observations)
        new, numbers = self._reserve(count), np.arange(self.episodes, self.episodes + count)
        new["episode"], new["is_step"], new["observation"] = numbers, False, observations
        self._commit(new, 0)
        return numbers

    def add(self, count: int, episode: Any, *step: Any) -> None:
        """Add `count` steps, from the fields that follow `is_step`.

        Each argument has a leading axis of that length, or is shared.
        """
        new = self._reserve(count)
        for name, value in zip(self.dtype.names or (), (episode, True, *step), strict=True):
            new[name] = value
        self._commit(new, count)

    def extend(self, rows: np.ndarray) -> None:
        """Add rows whose episodes are numbered on from this journal's."""
        begins, numbers = ~rows["is_step"], rows["episode"]
        latest = self.episodes - 1 + np.cumsum(begins)
        if not np.where(begins, numbers == latest, (numbers >= 0) & (numbers <= latest)).all():
            raise ValueError("its episodes are out of order")
        new = self._reserve(len(rows))
        new[:] = rows
        self._commit(new, int(rows["is_step"].sum()))

    def restore(self, rollouts: Rollouts, ended: np.ndarray) -> None:
        """The inverse of `rollouts` and `ended`, for an empty journal."""
        (observations, actions), numbers = self._codecs, np.arange(len(rollouts))
        rows = np.zeros(rollouts.steps + len(rollouts), self.dtype)
        first, taken = rollouts.starts + numbers, rows["is_step"]
        taken[:], taken[first] = True, False
        rows["episode"] = np.repeat(numbers, rollouts.lengths + 1)
        rows["observation"] = observations.contract(rollouts.flat_observations)
        rows["action"][taken] = actions.contract(rollouts.flat_actions)
        rows["reward"][taken] = rollouts.flat_rewards
        rows["mode"][taken] = NO_MODE if rollouts.flat_modes is None else rollouts.flat_modes
        last = first + rollouts.lengths
        rows["terminated"][last], rows["ended"][last] = rollouts.terminated, ended
        self.extend(rows)

    def rollouts(self, steps: int) -> Rollouts:
        """The first `steps` steps, with episodes in the order in which they began."""
        rows, (order, lengths) = self.rows, self._arrange(steps)
        taken, (observations, actions) = order[rows["is_step"][order]], self._codecs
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

    def ended(self, steps: int) -> np.ndarray:
        """Whether the environment itself ended each episode of `rollouts(steps)`."""
        order, lengths = self._arrange(steps)
        return self.rows["ended"][order[np.cumsum(lengths + 1) - 1]]

    def _arrange(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the first `steps` steps, episode by episode, and the episodes' lengths."""
        rows = self.rows
        kept = ~rows["is_step"] | (np.cumsum(rows["is_step"]) <= steps)
        lengths = np.bincount(rows["episode"][kept]) - 1
        kept = np.flatnonzero(kept & (lengths[rows["episode"]] > 0))
        return kept[np.argsort(rows["episode"][kept], kind="stable")], lengths[lengths > 0]

    def _commit(self, new: np.ndarray, taken: int) -> None:
        rows, episodes, steps = self._counts
        self._counts = rows + len(new), episodes + len(new) - taken, steps + taken
        if self.log is not None and len(new):
            self.log.append(new, taken)

    def _reserve(self, count: int) -> np.ndarray:
        used = self._counts[0]
        if used + count > len(self._rows):
            grown = np.zeros(2 * (used + count), self.dtype)
            grown[:used] = self._rows[:used]
            self._rows = grown
        return self._rows[used : used + count]
