"""The versions of what a run's result depends on."""

import platform
from importlib.metadata import version

_PACKAGES = ("worldmodel", "gymnasium", "numpy", "stable-baselines3", "torch")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
