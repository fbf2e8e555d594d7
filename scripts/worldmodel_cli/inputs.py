"""Opens what a command line names."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from worldmodel_cli import settings_file
from worldmodel_cli.errors import UsageError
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
    from worldmodel.data import open_data

    rollouts = open_data(data, **table.options())
    if table.options() and rollouts.table is None:
        warnings.warn("the table flags apply only to tables, not to other data", stacklevel=2)
    return rollouts


def names_code(env: str) -> bool:
    """Whether making `env` imports a module. Only the user may ask for that, never a folder."""
    return ":" in env


def env_kwargs_for(run: Run, folder: str, env: str, given: dict[str, Any]) -> dict[str, Any]:
    """The given arguments, on top of the run's own if this is its environment."""
    from worldmodel import InputError

    if env != run.env:
        return given
    own: dict[str, Any] = {}
    with suppress(InputError):  # some could not be stored, and are asked for below
        own = run.env_kwargs
    if (file := Path(folder) / settings_file.NAME).is_file():
        own |= settings_file.pairs(file, "env_kwargs")
    settings = run.metrics["settings"]
    needed = settings.get("env_kwarg_names") or settings.get("env_kwargs", ())
    if missing := [name for name in needed if name not in own | given]:
        raise UsageError(
            f"{folder} doesn't hold the environment's {', '.join(missing)}; "
            "give the run's values with --env-kwargs"
        )
    return own | given


def summary(rollouts: Rollouts) -> str:
    return f"{rollouts.steps:,} steps in {len(rollouts):,} episode{'s' * (len(rollouts) != 1)}"
