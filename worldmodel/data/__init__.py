"""Spaces, rollouts, and the ways to get them: environments, arrays, tables and Minari."""

from worldmodel.data.action_log import ActionLog
from worldmodel.data.episodes import Episode
from worldmodel.data.folders import stored_table
from worldmodel.data.mixed_box import MixedBox
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.sources import open_data, open_replays
from worldmodel.data.spaces import Codec, action_codec

__all__ = [
    "ActionLog",
    "Codec",
    "Episode",
    "MixedBox",
    "Rollouts",
    "action_codec",
    "open_data",
    "open_replays",
    "stored_table",
]
