"""How a budget of real steps is cut into rounds, and how much each round trains."""

import math
from typing import Literal

import numpy as np

from worldmodel.common import require_count

MAX_ROUNDS = 100_000

type Effort = Literal["quick", "normal"]

_ROUNDS = {"quick": 6, "normal": 20}
_ROUND_STEPS = 25, 250
"""At the normal effort, the least and the most real steps between refits."""
_LAST_SHARE, _SMALL_BUDGET = 1 / 3, 2000
_CAREFUL = np.array([40, 70, 100, 140, 190, 250, 330, 420])


def round_ends(
    real_steps: int, effort: Effort, rounds: int | None, careful: bool = False
) -> list[int]:
    """The real steps taken by the end of each round. A `careful` run begins with short ones."""
    if rounds is None:
        most = _ROUND_STEPS[1] if effort == "normal" else math.inf
        rounds = math.ceil(
            real_steps / np.clip(real_steps / _ROUNDS[effort], _ROUND_STEPS[0], most)
        )
    require_count("rounds", rounds, 1, MAX_ROUNDS)
    ends = np.linspace(0, real_steps, rounds + 1).round()
    early = _CAREFUL[real_steps / 2 > _CAREFUL] if careful else []
    return np.union1d(ends, early)[1:].astype(int).tolist()


def total_work(real_steps: int, effort: Effort, pictures: bool = False) -> float:
    """A whole run's training. A unit is about one update of the actor.

    A small budget suggests a small task, which needs much the same training whatever its data.
    From 10,000 real steps on, each gets the same. Pictures give noisy columns and no speeds, so
    they get twice as much.
    """
    if effort == "quick":
        work = max(4 * math.sqrt(real_steps), 200)
    else:
        work = max(17.5 * math.sqrt(real_steps), 0.6 * real_steps * min(real_steps / 10_000, 1))
    return work * (1 + pictures)


def share_left(steps: int, real_steps: int) -> float:
    """The share of that training that is left once the round that ends at `steps` is over.

    Much is kept for the last round, which has the best model and gives the policy that is returned.
    """
    kept = _LAST_SHARE * min(_SMALL_BUDGET / real_steps, 1)
    return kept * (steps < real_steps) + (1 - kept) * (1 - steps / real_steps)
