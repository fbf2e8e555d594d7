"""The settings of a fit, and the three levels of effort that fill them in."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from worldmodel.common.settings import Count, NonNegative, Positive, Settings, require_choice
from worldmodel.model.network import Architecture

type _Length = Annotated[int, Field(ge=1, le=4096)]


@dataclass(frozen=True)
class FitSettings(Settings):
    """How a network is trained."""

    updates: Count
    """The most gradient updates. Early stopping may use fewer."""
    horizon: _Length
    """The length that closed-loop predictions grow to."""
    context: _Length = 8
    """The number of real steps that each window reads first."""
    batch: _Length = 32
    """The number of windows in an update."""
    learning_rate: Positive = 0.015
    prior: NonNegative = 0.15
    """The strength of a Gaussian prior on the weights. More or cleaner data outweigh it."""
    holdout: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The share of the steps that each member holds out for early stopping."""


EFFORTS = {
    "quick": FitSettings(updates=500, horizon=8),
    "normal": FitSettings(updates=1500, horizon=32),
    "thorough": FitSettings(updates=1600, horizon=96, batch=128),
}
"""For 10,000 steps of data. The updates scale with the square root of the steps."""

PARALLEL_EFFORTS = {
    "quick": FitSettings(updates=500, horizon=128, batch=12, learning_rate=0.03),
    "normal": FitSettings(updates=2200, horizon=256, batch=6, learning_rate=0.03),
    "thorough": FitSettings(updates=6000, horizon=256, batch=12, learning_rate=0.03),
}
"""The same for the router without feedback, which trains in parallel over time."""

_LONGEST = 256


def resolve(
    effort: str, steps: int, overrides: dict[str, Any], slow_time: int = 0, parallel: bool = False
) -> tuple[FitSettings, Architecture]:
    """The settings for `steps` of data at an effort, with the user's own on top.

    A noisy system's slow dynamics only show over its `slow_time`, so it gets fewer, longer updates.
    """
    require_choice("effort", effort, EFFORTS)
    training, shape = (
        {field.name for field in fields(kind)} for kind in (FitSettings, Architecture)
    )
    for name in overrides:
        require_choice("A setting of fit", name, sorted(training | shape))
    usual = (PARALLEL_EFFORTS if parallel else EFFORTS)[effort]
    longer = 1 if "horizon" in overrides else max(min(slow_time, _LONGEST) / usual.horizon, 1)
    updates = usual.updates * np.clip(np.sqrt(steps / 10_000), 0.3, 2) / longer ** (1 / 3)
    settings: dict[str, Any] = {"updates": round(updates), "horizon": round(longer * usual.horizon)}
    settings |= {k: v for k, v in overrides.items() if k in training}
    architecture = {k: v for k, v in overrides.items() if k in shape}
    return replace(usual, **settings), Architecture(**architecture)
