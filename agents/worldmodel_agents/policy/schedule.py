"""How a budget of real steps is cut into rounds, and how long each round trains."""

import math
from typing import Literal, NamedTuple

import numpy as np

from worldmodel.common.settings import require_count

MAX_ROUNDS = 1000
_FIRST_ROUND = 60
_USUAL_STEPS = 1000

Effort = Literal["quick", "normal"]


class Balancing(NamedTuple):
    """Factors on a polish where staying alive pays.

    Half a balance is of no use, so it takes more updates. Twice the usual rate already wrecks a
    balance, so it takes smaller steps where there is time for them.
    """

    updates: int
    rate: float


class Schedule(NamedTuple):
    """Rounds grow geometrically, since each new policy teaches the most while data is scarce."""

    rounds: int
    growth: float
    lengths: tuple[float, float]
    """The least and the most that a round trains, in usual rounds."""
    last: float
    """The last round's model and policy are the ones returned, so they train this much longer."""
    before_polish: float
    """The share of its usual steps that SB3 takes, where a polish follows."""
    balancing: Balancing

    def ends(self, real_steps: int, rounds: int | None) -> list[int]:
        """The real steps taken by the end of each round."""
        least = min(_FIRST_ROUND, real_steps / 2)
        first = max(least, real_steps / self.growth ** (self.rounds - 1))
        if rounds is None:
            rounds = 1 + round(math.log(real_steps / first, self.growth))
        require_count("rounds", rounds, 1, MAX_ROUNDS)
        ends = np.geomspace(real_steps, first, rounds).round().clip(1, real_steps)
        return np.unique(ends).astype(int).tolist()

    def length(self, real_steps: int, last: bool) -> float:
        """In usual rounds. It grows with the square root of the data."""
        usual = np.clip(np.sqrt(real_steps / _USUAL_STEPS), *self.lengths)
        return float(usual * (self.last if last else 1))


SCHEDULES = {
    "quick": Schedule(
        rounds=3, growth=2, lengths=(2, 2), last=1, before_polish=0.25, balancing=Balancing(2, 1)
    ),
    "normal": Schedule(
        rounds=8, growth=1.6, lengths=(1, 4), last=2.5, before_polish=1, balancing=Balancing(3, 0.5)
    ),
}
