"""The fits, which are kept on disk so that experiments can share them."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

import worldmodel as wm
import worldmodel_envs
from lab.systems import System, training

ROOT = Path(__file__).parents[3]
CORE_WIDTH = 16
CORE_ALONE: dict[str, Any] = {"members": 1, "width": 24, "lags": 0, "bypass": False}
"""With lags or the bypass, a linear path does much of the work and hides what the core does."""


@dataclass(frozen=True)
class Recipe:
    """The budget that every arm of a comparison gets."""

    updates: int
    horizon: int
    components: int = 1


@dataclass(frozen=True)
class Options:
    """Runs the experiment, prints its tables, and writes its results and its plot."""

    seeds: tuple[int, ...] = (0, 1, 2)
    """Each seed has its own training data, held-out data and initial weights."""
    effort: float = 1.0
    """Multiplies the number of updates in every fit."""
    out: Path = ROOT / "runs" / "experiments"
    """The folder that gets results/ and images/."""
    cache: Path = ROOT / "runs" / "experiments"
    """The folder for fitted models."""


def fitted(
    system: System, core: wm.CoreSettings, recipe: Recipe, seed: int, options: Options
) -> wm.WorldModel:
    """Fit a model, unless the same code has already done so with the same settings."""
    torch.set_num_threads(1)
    settings = CORE_ALONE | vars(recipe)
    settings["updates"] = round(recipe.updates * options.effort)
    key = hashlib.sha256(_source() + repr((system, core, settings, seed)).encode()).hexdigest()
    path = options.cache / key[:20]
    if not path.exists():
        wm.fit(training(system, seed), core, seed=seed, **settings).save(path)
    return wm.load(path)


def attempted(
    system: System, core: wm.CoreSettings, recipe: Recipe, seed: int, options: Options
) -> wm.WorldModel | None:
    """As `fitted`, or None if training overflows, which is a result for a core with no bound."""
    try:
        return fitted(system, core, recipe, seed, options)
    except wm.InputError as error:
        if "not finite" not in str(error):
            raise
        return None


@cache
def _source() -> bytes:
    """A digest of the code that a fit depends on."""
    packages = (Path(package.__path__[0]) for package in (wm, worldmodel_envs))
    files = [file for package in packages for file in sorted(package.rglob("*.py"))]
    files.append(Path(__file__).with_name("systems.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
