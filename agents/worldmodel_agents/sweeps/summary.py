"""`Sweep`: the trials' results, grouped by environment and variant."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.reports import format_value, text_table
from worldmodel_agents.sweeps.statistics import Estimate, estimate
from worldmodel_agents.sweeps.trial import Result

HEADER = ("Variant", "Seeds", "Real return", "95% interval", "Imagined return", "Seconds")


@dataclass(frozen=True)
class Group:
    """The seeds of one variant on one environment."""

    env: str
    variant: str
    results: list[Result]

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Those of the trials that finished."""
        return [result.metrics for result in self.results if not result.error]

    def values(self, name: str) -> np.ndarray:
        """A metric, for the seeds that have it."""
        values = np.array([metrics.get(name) for metrics in self.metrics], float)
        return values[~np.isnan(values)]

    def estimate(self, name: str = "real_return") -> Estimate:
        values = self.values(name)
        return estimate(values) if len(values) else Estimate(np.nan, np.nan, np.nan)

    def cells(self) -> list[Any]:
        """A row under `HEADER`."""
        real, seeds = self.estimate(), f"{len(self.metrics)} of {len(self.results)}"
        others = (self.estimate(name).iqm for name in ("imagined_return", "seconds"))
        return [self.variant, seeds, real.iqm, interval_text(real), *others]


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `sweep` gives. Printing it shows the table, and any failures."""

    folder: Path
    results: list[Result]
    """One for each trial of the grid."""
    skipped: int = 0
    """How many had finished before this call."""

    @property
    def page(self) -> Path:
        return self.folder / "report.html"

    @property
    def failed(self) -> list[Result]:
        return [result for result in self.results if result.error]

    @cached_property
    def summary(self) -> list[Group]:
        groups: dict[str, Group] = {}
        for result in self.results:
            trial = result.trial
            group = groups.setdefault(trial.digest, Group(trial.env, trial.variant, []))
            group.results.append(result)
        return list(groups.values())

    @property
    def by_env(self) -> dict[str, list[Group]]:
        groups = defaultdict(list)
        for group in self.summary:
            groups[group.env].append(group)
        return dict(groups)

    def overall(self) -> dict[str, Estimate]:
        """The score of each variant that has real returns on every environment.

        A score is a return, scaled so that its environment's worst trial has 0 and its best 1.
        """
        scores = defaultdict(list)
        for groups in self.by_env.values():
            every = np.concatenate([group.values("real_return") for group in groups])
            for group in groups:
                if len(values := group.values("real_return")):
                    scaled = 1 - (every.max() - values) / (np.ptp(every) or 1)
                    scores[group.variant].append(scaled)
        count = len(self.by_env)
        return {name: estimate(*strata) for name, strata in scores.items() if len(strata) == count}

    def __repr__(self) -> str:
        rows = [["Environment", *HEADER], *([group.env, *group.cells()] for group in self.summary)]
        return "\n".join(
            [text_table(rows), *(f"Failed: {r.trial.name}: {r.error}" for r in self.failed)]
        )


def interval_text(value: Estimate) -> str | None:
    return (
        None if np.isnan(value.low) else f"{format_value(value.low)} to {format_value(value.high)}"
    )
