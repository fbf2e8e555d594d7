"""Keeps the weights that do best in imagination, since the last ones can be a passing slump."""

import copy
import math
from collections.abc import Callable
from typing import Any

from torch import nn


class Best:
    """The weights of a policy to which `score` has given the most. Later ones win a tie."""

    def __init__(self, policy: nn.Module, score: Callable[[], float]) -> None:
        self._policy, self._score, self._best = policy, score, -math.inf
        self._weights: dict[str, Any] = {}

    def check(self) -> None:
        score = self._score()
        if score >= self._best or not self._weights:
            self._best, self._weights = score, copy.deepcopy(self._policy.state_dict())

    def restore(self) -> None:
        self._policy.load_state_dict(self._weights)
