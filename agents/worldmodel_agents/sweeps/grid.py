"""From a grid of choices to its trials, each with a name that only its settings decide."""

import hashlib
import inspect
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from worldmodel import InputError
from worldmodel.common import require_choice, require_count
from worldmodel.cores import NAMED_CORES, CoreSettings, core_settings
from worldmodel.data.collecting import MAX_VALUES
from worldmodel_agents.description import describe
from worldmodel_agents.sb3.algorithms import ALGORITHMS, CONTRIB
from worldmodel_agents.settings import Learning
from worldmodel_agents.training import train

MAX_TRIALS = 100_000

_SET_BY_THE_SWEEP = ("env", "seed", "core", "out", "resume", "progress", "on_start", "settings")
_NESTED = ("core", "env_kwargs", "algo_kwargs", "fit_kwargs")


@dataclass(frozen=True)
class Trial:
    """One call of `train`."""

    env: str
    seed: int
    settings: dict[str, Any]
    """The other keywords of `train`."""
    choices: dict[str, str]
    """The core and the grid's values, in words. An environment's arguments go by their place."""
    digest: str
    """A hash of the environment and the settings, which the seeds of a variant share."""
    spec: EnvSpec | None = None
    """The caller's registration of `env`, which a worker may lack."""

    @property
    def variant(self) -> str:
        """What sets this trial apart within its environment, apart from the seed."""
        core, *others = self.choices.items()
        return ", ".join([core[1], *(f"{name}={value}" for name, value in others)])

    @property
    def name(self) -> str:
        """A relative path."""
        return self.path(self.settings["core"].name)

    def path(self, label: str) -> str:
        return f"{_slug(self.env)}/{_slug(label)}-{self.digest}/seed-{self.seed}"


def expand(envs: Any, cores: Any, seeds: Any, grid: Any, shared: dict[str, Any]) -> list[Trial]:
    """Every combination, checked. Seeds vary slowest, so a sweep cut short covers every variant."""
    if not isinstance(grid, Mapping):
        raise InputError(f"grid must be a dict from settings to lists of values, not {grid!r}.")
    if both := [name for name in grid if name in shared]:
        raise InputError(f"{both[0]} is both in the grid and shared. Give it once.")
    if isinstance(seeds, Integral):
        require_count("seeds", seeds, 1, MAX_TRIALS)
        seeds = range(int(seeds))
    envs = _values("envs", [envs] if isinstance(envs, str) else envs)
    cores = _values("cores", [cores] if isinstance(cores, str | CoreSettings) else cores)
    seeds, axes = _values("seeds", seeds), [_values(name, grid[name]) for name in grid]
    if math.prod(map(len, (envs, cores, seeds, *axes))) > MAX_TRIALS:
        raise InputError(f"The grid has over {MAX_TRIALS:,} trials. Split it into several sweeps.")
    for seed in seeds:
        require_count("Each seed", seed, 0)

    variants: dict[str, Trial] = {}
    numbered = (enumerate(axis, 1) for axis in axes)
    for env, core, *picks in itertools.product(envs, map(core_settings, cores), *numbered):
        chosen, choices = {}, {"core": _core_label(core)}
        for name, (place, value) in zip(grid, picks, strict=True):
            secret = str(name).partition(".")[0] == "env_kwargs"
            chosen[name], choices[name] = value, f"#{place}" if secret else _words(value)
        trial = _trial(env, core, shared | chosen, choices)
        variants.setdefault(trial.digest, trial)
    distinct = dict.fromkeys(map(int, seeds))
    return [replace(trial, seed=seed) for seed in distinct for trial in variants.values()]


def _values(name: str, values: Any) -> list[Any]:
    listable = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    listed = list(itertools.islice(values, MAX_TRIALS + 1)) if listable else []
    if not listed:
        raise InputError(f"{name} must be a list of at least one value, not {values!r}.")
    return listed


def _trial(env: Any, core: CoreSettings, given: dict[str, Any], choices: dict[str, str]) -> Trial:
    if not isinstance(env, str):
        raise InputError(
            f"A sweep takes environments by name, not {env!r}. "
            "Give an id, or module:Name for a class or function of your own."
        )
    settings = _settings(core, given)
    identity = json.dumps([env, type(core).__name__, describe(settings)], sort_keys=True)
    if nameless := re.search(r'"object": "([^"]*(<lambda>|<locals>| at 0x)[^"]*)', identity):
        raise InputError(
            f"A rerun could not recognise the setting {nameless[1]}. "
            "Use plain values, classes, or functions from the top level of a module."
        )
    spec = None if env.startswith("worldmodel/") else gym.registry.get(env)
    return Trial(
        env, 0, settings, choices, hashlib.sha256(identity.encode()).hexdigest()[:12], spec
    )


def _settings(core: CoreSettings, given: dict[str, Any]) -> dict[str, Any]:
    """Keywords of `train`, with each dotted name put in its place."""
    learning = [field.name for field in fields(Learning)]
    known = sorted({*inspect.signature(train).parameters, *learning} - {*_SET_BY_THE_SWEEP})
    settings: dict[str, Any] = {"core": core}
    for name in sorted(given, key=str):  # a whole dict comes before its dotted entries
        group, _, entry = str(name).partition(".")
        require_choice("A setting of a sweep", group, _NESTED if entry else known)
        if not entry:
            settings[name] = given[name]
        elif group == "core":
            require_choice(f"A setting of {core.name}", entry, [f.name for f in fields(core)])
            settings[group] = replace(settings[group], **{entry: given[name]})
        else:
            settings[group] = {**(settings.get(group) or {}), entry: given[name]}
    settings = {name: value for name, value in settings.items() if value not in (None, {})}
    Learning(**{name: settings[name] for name in learning if name in settings})
    if "real_steps" in settings:
        require_count("real_steps", settings["real_steps"], 2, MAX_VALUES)
    if isinstance(algo := settings.get("algo"), str):
        require_choice("algo", algo.lower(), [*ALGORITHMS, *CONTRIB])
    return settings


def _core_label(core: CoreSettings) -> str:
    """Its name, and the settings that the name leaves unsaid."""
    usual = NAMED_CORES.get(core.name)
    changed = (
        f"{field.name}={_words(value)}"
        for field in fields(core)
        if (value := getattr(core, field.name)) != getattr(usual, field.name, field.default)
    )
    return ", ".join([core.name, *changed])


def _words(value: Any) -> str:
    return str(getattr(value, "__name__", value))


def _slug(text: str) -> str:
    return re.sub(r"[^\w=,.#+-]+", "_", text.replace(", ", ","), flags=re.ASCII).strip(".")[:80]
