"""Real environments into `Rollouts`."""

from worldmodel.data.collecting.collector import MAX_VALUES, Collector, collect
from worldmodel.data.collecting.environments import EnvLike, make_env, require_known
from worldmodel.data.collecting.journal import Journal
from worldmodel.data.collecting.policies import Explorer
from worldmodel.data.collecting.recording import DeadEnd

__all__ = [
    "MAX_VALUES",
    "Collector",
    "DeadEnd",
    "EnvLike",
    "Explorer",
    "Journal",
    "collect",
    "make_env",
    "require_known",
]
