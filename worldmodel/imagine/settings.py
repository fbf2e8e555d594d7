"""The settings that every imagined environment takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from worldmodel.common.settings import Count, NonNegative, Positive, Settings
from worldmodel.imagine.constraints import Limits, Rates
from worldmodel.imagine.rewards import RewardFunction

FAR = 2.0
"""Standard deviations beyond the data's range, past which `range_penalty` takes no more."""

Start = Literal["anywhere", "reset", "both"]


@dataclass(frozen=True)
class Imagination(Settings):
    """How imagined episodes run. Every imagined environment takes these as keywords."""

    horizon: Count | None = None
    """Episodes are truncated after this many steps. None takes the data's episode length."""
    start: Start = "anywhere"
    """Episodes branch from any real state, begin where real episodes began, or half each."""
    sample: bool | Literal["terminations"] = True
    """Whether steps are drawn or follow the predicted mean. "terminations" draws those alone."""
    reward: RewardFunction | None = None
    """Replaces the learned reward."""
    penalty: NonNegative = 0.0
    """The reward lost for each unit of the members' disagreement about a step."""
    range_penalty: NonNegative = 0.0
    """The reward lost for each standard deviation by which a step leaves the data's range."""
    max_disagreement: Positive | None = None
    """A step about which the members disagree by more than this truncates its episode."""
    latent: bool = False
    """Whether observations are the model's latent state, for a policy that needs memory."""
    disturbances: Any = None
    """A forecast `(T, columns)` for every episode, whose last row holds. None replays the log's."""
    limits: Limits | None = None
    """Ranges by column name. Actions are held inside theirs, and outputs lose `limit_penalty`."""
    rates: Rates | None = None
    """The most that each named action may change in one step."""
    limit_penalty: NonNegative = 1.0
    """The reward lost for each standard deviation by which an output passes its limit."""
    compute_reward: Callable[..., Any] | None = None
    """A goal environment's own. A model has it from `collect` and `fit`, but not from `load`."""
    new_goals: bool = True
    """With `compute_reward`, whether episodes that branch from any state draw new goals."""

    @property
    def wary(self) -> bool:
        """Whether the members' disagreement is needed."""
        return bool(self.penalty or self.max_disagreement)
