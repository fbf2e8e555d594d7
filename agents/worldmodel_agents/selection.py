"""Keeps the weights that do best in imagination, since SB3's last ones can be a passing slump."""

import copy
import math
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

_CHECKS = (0.0, 0.5, 0.625, 0.75, 0.875)
"""The shares of training after which the policy is scored. It is scored at the end too."""


class KeepBest(BaseCallback):
    """Ends `steps` of training with the weights to which `score` gave the most."""

    def __init__(self, score: Callable[[], float], steps: int) -> None:
        super().__init__()
        self._score, self._due = score, [share * steps for share in _CHECKS]
        self._best = -math.inf
        self._weights: dict[str, Any] = {}

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self._due and self.model.num_timesteps >= self._due[0]:
            del self._due[0]
            self._check()

    def _on_training_end(self) -> None:
        self._check()
        self.model.policy.load_state_dict(self._weights)

    def _check(self) -> None:
        score = self._score()
        if score >= self._best:
            self._best, self._weights = score, copy.deepcopy(self.model.policy.state_dict())
