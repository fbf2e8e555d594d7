"""A record to replay through a model."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ActionLog:
    """C observations and C-1+H of each input, in the spaces' form, to predict H rows."""

    observations: Any
    actions: Any
    disturbances: Any  # None if there are none
    labels: Any  # a DataFrame of what identifies each of the H rows: file, episode, row, time
