"""Opens what a command line names."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from worldmodel_cli.tables import TableFlags

if TYPE_CHECKING:
    from worldmodel import Rollouts, WorldModel
    from worldmodel_agents import Run


def open_model(path: str) -> WorldModel:
    """A saved model, or the one in a run's folder."""
    from worldmodel import load
    from worldmodel.common import storage

    inner = Path(path) / "model"
    return load(inner if not storage.holds(path, "model") and inner.is_dir() else path)


def open_rollouts(data: Sequence[str], table: TableFlags) -> Rollouts:
    from worldmodel.data.sources import open_data

    rollouts = open_data(data, **table.options())
    if table.options() and rollouts.table is None:
        warnings.warn("the table flags apply only to tables, not to other data", stacklevel=2)
    return rollouts


def env_kwargs_for(run: Run, env: str, given: dict[str, Any]) -> dict[str, Any]:
    """The given arguments, on top of the run's own if this is its environment."""
    from worldmodel import InputError

    try:
        return run.env_kwargs | given if env == run.env else given
    except InputError:  # they could not be stored, so the given ones must do
        if not given:
            raise
        return given


def summary(rollouts: Rollouts) -> str:
    return f"{rollouts.steps:,} steps in {len(rollouts):,} episode{'s' * (len(rollouts) != 1)}"
