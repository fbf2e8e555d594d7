"""A report's text files."""

import json
import math
import re
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from worldmodel.common.storage import PathLike, new_file


def write_text(path: PathLike, text: str, overwrite: bool = False) -> None:
    """Write `text` as UTF-8, making any missing folders. A file there stays, unless `overwrite`."""
    with new_file(path, overwrite) as draft:
        draft.write_bytes(text.encode(errors="backslashreplace"))


def inert(cell: Any) -> Any:
    """A table's cell, with an apostrophe before text that a spreadsheet would run as a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not re.fullmatch(r"[+-][\d.,]+([eE][+-]?\d+)?", cell) else cell


def json_text(value: object) -> str:
    """Strict JSON of dataclasses, arrays and containers.

    NaN becomes null. Infinities become "Infinity" and "-Infinity", which `float` reads back.
    """
    return json.dumps(_plain(value), indent=1, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, complex):
        return [_plain(value.real), _plain(value.imag)]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
