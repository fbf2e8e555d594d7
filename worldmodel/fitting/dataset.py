"""Windows cut from rollouts on demand. None spans two episodes, and only a GPU gets a copy."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, device

from worldmodel.data.rollouts import Rollouts
from worldmodel.model.preprocessor import Array, Preprocessor, Sequences

_FEW_EVENTS = 30
_SPARSE = 0.3


def stretch(lags: int) -> int:
    """A run of steps so long that its cold start is a small part of it."""
    return 128 + 8 * lags


class Windows(NamedTuple):
    """B windows of T steps. Past its episode's end, a window repeats the last step as padding."""

    sequences: Sequences
    steps: np.ndarray  # (B, T), each step's index in the data
    valid: np.ndarray  # (B, T), False for padding


class _Data(NamedTuple):
    observations: Array
    actions: Array
    rewards: Array
    terminal: Array


class Dataset:
    """Indexes the steps of all episodes in one range, and says which are held out from whom.

    The steps are cut into blocks, and the blocks dealt into folds. Each member of the ensemble
    holds out a different fold, so the ensemble as a whole learns from every step.
    """

    def __init__(self, rollouts: Rollouts, members: int, holdout: float) -> None:
        self.rollouts = rollouts
        self.observations = rollouts.flat_observations
        """The rollouts', in which `fill` may have replaced those that were not measured."""
        self.missing = rollouts.flat_missing
        if self.missing is not None and not self.missing.any():
            self.missing = None
        share = (
            np.zeros(self.observations.shape[1]) if self.missing is None else self.missing.mean(0)
        )
        self.sparse = share * (share >= share[:, None]).sum(1) > _SPARSE
        """Columns with so many gaps that skipping the steps that they touch would leave too few."""
        self.gap = round(1 / (1 - share[share < 1].max(initial=0)))
        """The steps from one reading to the next, on average, in the sparsest column."""
        self._sent: dict[device, _Data] = {}
        self.steps = rollouts.steps
        self.values = self.steps * rollouts.flat_observations.shape[1]
        self.starts, self.ends = rollouts.starts, rollouts.starts + rollouts.lengths
        self.terminates = bool(rollouts.terminated.any())
        self.terminal = rollouts.terminal
        self.notable = self.terminal.copy()
        """Terminations and outlying rewards: what a task turns on, however seldom it happens."""
        rewards = rollouts.flat_rewards
        if rewards is not None:
            self.notable |= np.abs(rewards - np.median(rewards)) > 5 * rewards.std()
        self.scarce = self.notable & (self.notable.sum() < _FEW_EVENTS)
        """Notable steps that are too few to spare. They are trained on, and validated on too."""

        folds = round(1 / holdout) if holdout else 0
        self._folds = folds if self.steps >= 3 * folds else 0
        self._block = int(np.clip(self.steps // max(4 * folds, 1), 1, 256))
        self._fold_of_member = (np.arange(members) * max(folds // members, 1) + 1) % max(folds, 1)

    def usual_length(self) -> int:
        """The length of the episode that a typical step belongs to."""
        lengths = np.sort(self.rollouts.lengths)
        return int(lengths[np.searchsorted(np.cumsum(lengths), self.steps / 2)])

    def row(self, steps: np.ndarray) -> np.ndarray:
        """The row of the observation ahead of each step."""
        return steps + self.rollouts.episode_of(steps)

    def age(self, steps: np.ndarray) -> np.ndarray:
        """How many steps of its episode come before each step."""
        return steps - self.starts[self.rollouts.episode_of(steps)]

    def raw(self, first: np.ndarray, length: int, before: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Observations and actions from `before` steps ahead of each `first` step `(B,)`."""
        seen, taken = self._rows(first, length, before)
        return self.observations[seen], self.rollouts.flat_inputs[taken]

    def measured(self, steps: np.ndarray, both: bool = False) -> np.ndarray:
        """`(*steps.shape, D)`: the columns measured after each step, or at `both` its ends."""
        if self.missing is None:
            return np.ones((*steps.shape, self.observations.shape[1]), bool)
        rows = self.row(steps)
        return ~(self.missing[rows + 1] | (self.missing[rows] & both))

    def mask(
        self, preprocessor: Preprocessor, steps: np.ndarray, both: bool = False
    ) -> Tensor | None:
        """`measured`, for a loss. None if everything was."""
        return None if self.missing is None else preprocessor.floats(self.measured(steps, both))

    def fill(self, observations: np.ndarray) -> None:
        self.observations = observations
        self._sent.clear()

    def _rows(self, first: np.ndarray, length: int, before: int) -> tuple[np.ndarray, np.ndarray]:
        episode = self.rollouts.episode_of(first)[:, None]
        start, end = self.starts[episode], self.ends[episode]
        rows = np.clip(first[:, None] + np.arange(-before, length + 1), start, end)
        return rows + episode, np.minimum(rows[:, :-1], end - 1)

    def _resident(self, preprocessor: Preprocessor) -> _Data:
        """The data, which is sent to the device only once."""
        if preprocessor.device not in self._sent:
            data = self.rollouts
            arrays = self.observations, data.flat_inputs, data.flat_rewards, self.terminal
            self._sent[preprocessor.device] = _Data(
                *(a if a is None else preprocessor.resident(a) for a in arrays)
            )
        return self._sent[preprocessor.device]

    def windows(
        self, preprocessor: Preprocessor, first: np.ndarray, length: int, age: np.ndarray
    ) -> Windows:
        """Windows from each `first` step, which know `age` steps of their past."""
        data, (seen, taken) = (
            self._resident(preprocessor),
            self._rows(first, length, preprocessor.lags),
        )
        sequences = preprocessor.sequences(data.observations[seen], data.actions[taken], age)
        return Windows(sequences, *self.following(first, length))

    def following(self, first: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """`Windows.steps` and `Windows.valid`."""
        steps = first[:, None] + np.arange(length)
        end = self.ends[self.rollouts.episode_of(first)][:, None]
        return np.minimum(steps, end - 1), steps < end

    def held_out(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """About `count` random steps that each member validates on, one member after another."""
        pool = rng.integers(self.steps, size=100 * count)
        return np.concatenate([pool[own][:count] for own in self.validates_on(pool)])

    def outcomes(
        self, preprocessor: Preprocessor, steps: np.ndarray
    ) -> tuple[Tensor | None, Tensor | None]:
        """The normalised rewards and the terminations at `steps`, each None if it never varies."""
        data, rewards, scales = self._resident(preprocessor), None, preprocessor.scales
        if scales.rewards_vary:
            rewards = preprocessor.floats(scales.normalise_rewards(data.rewards[steps]))
        return rewards, preprocessor.floats(data.terminal[steps]) if self.terminates else None

    def terminal_bonus(self, preprocessor: Preprocessor) -> float:
        """The mean normalised rise in reward from the step before a termination to its own."""
        last = np.flatnonzero(self.terminal)
        rewards = self.outcomes(preprocessor, np.stack([last - 1, last]))[0]
        return float(rewards.diff(dim=0).mean()) if rewards is not None and len(last) else 0.0

    def trains_on(self, steps: np.ndarray) -> np.ndarray:
        """`(E, *steps.shape)`: whether each member may learn from each step."""
        return ~self._in_fold(steps) | self.scarce[steps]

    def validates_on(self, steps: np.ndarray) -> np.ndarray:
        """`(E, *steps.shape)`. With too little data to hold any out, every step counts."""
        return self._in_fold(steps) | (self._folds == 0)

    def _in_fold(self, steps: np.ndarray) -> np.ndarray:
        fold = steps // self._block % self._folds if self._folds else np.full_like(steps, -1)
        return np.equal.outer(self._fold_of_member, fold)

    def tiles(
        self, lags: int, budget: int, rng: np.random.Generator, notable: int = 0
    ) -> tuple[np.ndarray, int]:
        """The first steps of windows that cover the episodes without overlap, and their length.

        Past about `budget` steps they are a sample, with up to `notable` more for notable steps.
        """
        lengths = self.rollouts.lengths
        length = int(min(stretch(lags), lengths.max(), 4 * lengths.mean()))
        counts = -(-lengths // length)
        ordinal = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        first = np.repeat(self.starts, counts) + length * ordinal
        wanted = max(1, len(first) * budget // self.steps)
        if wanted >= len(first):
            return first, length
        events = np.searchsorted(first, np.flatnonzero(self.notable), side="right") - 1
        picked = rng.choice(len(first), wanted, replace=False), rng.permutation(events)[:notable]
        return first[np.union1d(*picked)], length
