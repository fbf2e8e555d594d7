"""Tools that read annotations, such as editors and validators, work on every public name."""

import inspect
from functools import cached_property
from typing import get_type_hints

import pytest
from gymnasium.envs.registration import EnvSpec, WrapperSpec

import worldmodel
import worldmodel_agents
import worldmodel_envs

PUBLIC = {
    f"{package.__name__}.{name}": value
    for package in (worldmodel, worldmodel_agents, worldmodel_envs)
    for name in package.__all__
    if callable(value := getattr(package, name))
    and not (inspect.isclass(value) and issubclass(value, Exception))  # built in C: no signature
}
GYMNASIUMS = {"EnvSpec": EnvSpec, "WrapperSpec": WrapperSpec}
"""Gymnasium's base classes use these names without importing them, and no subclass can mend it."""


def methods(kind):
    for name, member in inspect.getmembers(kind):
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        ours = (getattr(member, "__module__", None) or "").startswith("worldmodel")
        if ours and inspect.isroutine(member) and (name[0] != "_" or name.endswith("__")):
            yield member


@pytest.mark.parametrize("name", PUBLIC)
def test_hints_and_signatures_resolve(name):
    value = PUBLIC[name]
    for function in [value, *methods(value)] if inspect.isclass(value) else [value]:
        hints = get_type_hints(function, localns=GYMNASIUMS if inspect.isclass(function) else None)
        parameters = inspect.signature(function).parameters
        if inspect.isroutine(function) and not function.__name__.startswith("__"):
            assert parameters.keys() - hints.keys() <= {"self"}, function
