"""An append-only record of real steps that is whole at every moment."""

from typing import Any

import numpy as np

from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import Codec
from worldmodel.data.step_log import StepLog
from worldmodel.data.step_rows import check_order, from_rows, row_type

_STEP = "action", "reward", "terminated", "ended", "mode"


class Journal:
    """One row for each observation received, with the step that led to it, if any."""

    def __init__(self, observations: Codec, actions: Codec) -> None:
        self._codecs = observations, actions
        self.dtype = row_type(observations, actions)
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
        """Start an episode at each of the codec's rows `(N, ·)`, and give their numbers."""
        count = len(observations)
        new, numbers = self._reserve(count), np.arange(self.episodes, self.episodes + count)
        new["episode"], new["is_step"] = numbers, False
        self._put(new, observations)
        self._commit(new, 0)
        return numbers

    def add(self, count: int, episode: Any, observations: np.ndarray, *step: Any) -> None:
        """Add `count` steps, with the fields from `action` to `mode`.

        Each argument has a leading axis of that length, or is shared.
        """
        new = self._reserve(count)
        new["episode"], new["is_step"] = episode, True
        self._put(new, observations)
        for name, value in zip(_STEP, step, strict=True):
            new[name] = value
        self._commit(new, count)

    def extend(self, rows: np.ndarray) -> None:
        """Add rows whose episodes are numbered on from this journal's."""
        check_order(rows, self.episodes)
        new = self._reserve(len(rows))
        new[:] = rows
        self._commit(new, int(rows["is_step"].sum()))

    def rollouts(self, steps: int) -> Rollouts:
        """The first `steps` steps, with episodes in the order in which they began."""
        return Rollouts._of(from_rows(self.rows, steps, *self._codecs)[0])

    def ended(self, steps: int) -> np.ndarray:
        """Whether the environment itself ended each episode of `rollouts(steps)`."""
        return from_rows(self.rows, steps, *self._codecs)[1]

    def _put(self, new: np.ndarray, observations: np.ndarray) -> None:
        if pixels := self._codecs[0].pixels:
            observations, new["frames"] = observations[..., :-pixels], observations[..., -pixels:]
        new["observation"] = observations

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
