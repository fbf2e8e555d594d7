"""The settings that every imagined environment takes."""

from dataclasses import dataclass
from typing import Literal, get_args

from worldmodel.common.settings import require_choice, require_count, require_number
from worldmodel.imagine.rewards import RewardFunction, require_reward_function

FAR = 2.0
"""Standard deviations beyond the data's range, past which `range_penalty` takes no more."""

Start = Literal["anywhere", "reset", "both"]


@dataclass(frozen=True)
class Imagination:
    """How imagined episodes run. Every imagined environment takes these as keywords."""

    horizon: int | None = None
    """Episodes are truncated after this many steps. None takes the data's episode length."""
    start: Start = "anywhere"
    """Episodes branch from any real state, begin where real episodes began, or half each."""
    sample: bool = True
    """Whether steps are drawn from the predicted distribution, or follow its mean."""
    reward: RewardFunction | None = None
    """Replaces the learned reward."""
    penalty: float = 0.0
    """The reward lost for each unit of the members' disagreement about a step."""
    range_penalty: float = 0.0
    """The reward lost for each standard deviation by which a step leaves the data's range."""
    max_disagreement: float | None = None
    """A step about which the members disagree by more than this truncates its episode."""
    latent: bool = False
    """Whether observations are the model's latent state, for a policy that needs memory."""

    def __post_init__(self) -> None:
        if self.horizon is not None:
            require_count("horizon", self.horizon, 1)
        require_choice("start", self.start, get_args(Start))
        require_reward_function(self.reward)
        require_number("penalty", self.penalty)
        require_number("range_penalty", self.range_penalty)
        if self.max_disagreement is not None:
            require_number("max_disagreement", self.max_disagreement, positive=True)

    @property
    def wary(self) -> bool:
        """Whether the members' disagreement is needed."""
        return bool(self.penalty or self.max_disagreement)
