"""Logged tables: CSV, TSV, Parquet and Excel files.

This package loads pandas, which is slow, so others import it only when they meet a table.
"""

from worldmodel.data.tables.action_logs import read_action_log, replay_rollouts, write_predictions
from worldmodel.data.tables.files import PARQUET, SUFFIXES
from worldmodel.data.tables.options import TableOptions
from worldmodel.data.tables.reading import read_tables
from worldmodel.data.tables.records import as_paths

__all__ = [
    "PARQUET",
    "SUFFIXES",
    "TableOptions",
    "as_paths",
    "read_action_log",
    "read_tables",
    "replay_rollouts",
    "write_predictions",
]
