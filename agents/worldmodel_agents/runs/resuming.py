"""The real steps of a run, taken so that another process can go on from the stored ones."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from worldmodel.common import Generators, warn
from worldmodel.data.collecting import Collector, Journal

_OUTCOME = ("observation", "frames", "reward", "terminated", "ended")
_DIVERGED = (
    "the environment did not repeat its unfinished episode from the same seed, so the run goes on "
    "in a new one; all steps are kept, but the result will differ from an uninterrupted run's"
)


class RunCollector(Collector):
    """Gives each episode a seed of its own, and each round a fresh start.

    A round that is played again gets its stored steps, and the environment is left alone. To go on
    within an episode, that episode alone is repeated, and only while it matches the record.
    """

    def __init__(self, env: gym.Env, seed: int, env_kwargs: dict[str, Any]) -> None:
        # A derived seed, so that no training episode repeats an evaluation episode's start.
        self._first_seed = int(np.random.default_rng(seed).integers(2**20, 2**31))
        super().__init__(env, self._first_seed)
        self._env_kwargs = env_kwargs
        self._rejoined: Callable[[int, bool], None] | None = None

    @property
    def stored(self) -> int:
        """All steps, those of rounds that are yet to be played again included."""
        return self._journal.steps

    def rewind(self, steps: int) -> None:
        """Go back to where `steps` of the stored steps were known."""
        self._wanted = steps

    def rejoin(self, report: Callable[[int, bool], None]) -> None:
        """Go on with the last stored episode, if it is unfinished, when a new step is needed.

        `report` then gets the number of steps that were taken twice, and whether they diverged.
        """
        if self.stored and not self._journal.rows["ended"][-1]:
            self._rejoined = report

    def begin_round(self, longest: float) -> None:
        """Drop the policy's memory and the explorer's, which are not stored.

        An episode that has run for `longest` steps is left for a new one.
        """
        self.reseed(self._first_seed + self.steps)
        journal = self._journal
        taken = np.count_nonzero(journal.rows["episode"] == journal.episodes - 1) - 1
        if self.steps == self.stored and taken >= longest:
            self._running, self._rejoined = False, None

    def _advance(self, known: int) -> None:
        if known < self.stored:
            self._rehearse(known)
        if self._rejoined is not None and self.stored < self._wanted:
            report, self._rejoined = self._rejoined, None
            self._repeat_last_episode(report)
        super()._advance(known)

    def _rehearse(self, known: int) -> None:
        """Show the policy the stored steps, so that it remembers and draws what it did then."""
        rows = self._journal.rows
        for before in np.flatnonzero(rows["is_step"])[known : self._wanted] - 1:
            row = np.r_[rows["observation"][before], rows["frames"][before]]
            self._actor(self.observation_codec.member(row), ~rows["is_step"][[before]])

    def _repeat_last_episode(self, report: Callable[[int, bool], None]) -> None:
        """An action is sent again only after exactly the history in which it was chosen."""
        journal, again = self._journal, Journal(self.observation_codec, self.action_codec)
        number = journal.episodes - 1
        stored = journal.rows[journal.rows["episode"] == number]
        self._episodes = np.array([number])

        def matches() -> bool:
            return all(np.array_equal(again.rows[-1][k], stored[again.steps][k]) for k in _OUTCOME)

        again.begin(self._open(self._first_seed + number))
        try:
            while matches() and again.steps < len(stored) - 1:
                again.add(1, 0, *self._send(stored["action"][again.steps + 1]))
        finally:
            if diverged := not matches():
                again.rows["episode"] = self._episodes[0] = number + 1
                journal.extend(again.rows)
            report(0 if diverged else again.steps, diverged)
        if diverged:
            self._starts = np.ones(1, bool)
            warn(_DIVERGED)

    def _reset(self) -> None:
        self._seed = self._first_seed + self._journal.episodes
        super()._reset()

    def _open(self, seed: int | None) -> np.ndarray:
        assert seed is not None
        # An environment that draws from the global generators then repeats too.
        self._generators = Generators(seed)
        with self._generators.lent():
            packed = super()._open(seed)
        self._observation = self.observation_codec.member(packed[0])  # as a resumed run sees it
        return packed

    def _send(self, action: np.ndarray) -> tuple[Any, ...]:
        with self._generators.lent():
            step = super()._send(action)
        self._observation = self.observation_codec.member(step[0])
        return step
