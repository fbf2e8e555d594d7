"""From whatever names an environment to the environment itself."""

import difflib
import hashlib
import importlib
import json
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from worldmodel.common.errors import InputError

EnvLike = str | EnvSpec | gym.Env | VectorEnv | Callable[..., gym.Env | VectorEnv]


def make_env(env: EnvLike, /, **kwargs: Any) -> Any:
    """An `Env` or `VectorEnv` from an id, `module:Id`, a factory or an instance.

    An instance is returned as it is, so `make_env(env) is not env` tells who must close it.
    """
    if isinstance(env, gym.Env | VectorEnv):
        if kwargs:
            raise InputError(
                f"cannot pass {', '.join(kwargs)} to an instance; give an id or a factory"
            )
        return env
    source = _resolve(env) if isinstance(env, str) else env
    try:
        if isinstance(source, str | EnvSpec):
            return gym.make(source, **kwargs)
        made = source(**kwargs) if callable(source) else source
    except gym.error.UnregisteredEnv as error:
        raise _unknown(str(source)) from error
    except (gym.error.Error, ImportError) as error:
        raise InputError(f"cannot make {env}: {' '.join(str(error).split())}") from error
    except (TypeError, ValueError) as error:
        if not kwargs and "required" not in str(error):
            raise
        reason = str(error).split(" was raised from")[0]
        raise InputError(f"cannot make {env}: {reason}; check its keyword arguments") from error
    if not isinstance(made, gym.Env | VectorEnv):
        raise InputError(
            f"{type(made).__name__} is not a Gymnasium environment; "
            "give an id, an Env, a Gymnasium VectorEnv or a function that makes one"
        )
    return made


def require_known(name: str) -> None:
    """Refuse a name that `make_env` would not find, without making the environment."""
    source = _resolve(name)
    known = {form for each in gym.registry for form in (each, each.rpartition("-v")[0])}
    if isinstance(source, str) and source not in known:
        raise _unknown(source)


def identify(env: gym.Env | VectorEnv, kwargs: dict[str, Any]) -> dict[str, Any]:
    """What tells an environment from others. Its arguments, which may be secret, are hashed."""
    spec = env.unwrapped.spec
    given = (spec.kwargs if spec else {}) | kwargs
    return {
        "env": spec.id if spec else type(env.unwrapped).__name__,
        "env_kwargs": {k: digest(v) for k, v in given.items() if k != "render_mode"},
    }


def digest(value: Any) -> str:
    """A hash that is the same in every process. Objects that are not data count by name alone."""

    def plain(part: Any) -> Any:
        if isinstance(part, np.ndarray | np.generic):
            return part.tolist()
        if is_dataclass(part) and not isinstance(part, type):
            return [getattr(part, field.name) for field in fields(part)]
        return (
            str(part) if isinstance(part, Path) else getattr(part, "__name__", type(part).__name__)
        )

    return hashlib.sha256(json.dumps(value, skipkeys=True, default=plain).encode()).hexdigest()


def _resolve(name: str) -> Any:
    """Import what registers `name`. Gives its bare id, or the class or factory that it names."""
    module_name, _, env_id = name.rpartition(":")
    if env_id.startswith("worldmodel/"):
        importlib.import_module("worldmodel_envs")
    if not module_name:
        return env_id
    if not all(part.isidentifier() for part in module_name.split(".")) or module_name.endswith(
        ".py"
    ):
        raise InputError(f"{module_name!r} is not a module name; write it like my_env:MyEnv-v0")
    # A console script lacks the current folder. It stays, since environments import lazily too.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"cannot import {module_name!r}: {error}; install it or run from its folder"
        ) from error
    registered = any(env_id in (spec.id, spec.name) for spec in gym.registry.values())
    return env_id if registered else getattr(module, env_id, env_id)


def _unknown(env_id: str) -> InputError:
    importlib.import_module("worldmodel_envs")
    known = {name.lower(): name for name in gym.registry}
    close = [known[name] for name in difflib.get_close_matches(env_id.lower(), known)]
    remedy = f"did you mean {' or '.join(close)}?" if close else "for your own, write module:Id"
    return InputError(f"unknown environment {env_id!r}; {remedy}")
