"""A report's text files."""

import json
import math
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.errors import InputError
from worldmodel.storage import PathLike


def write_text(path: PathLike, text: str, overwrite: bool = False) -> None:
    """Write `text` as UTF-8, making any missing folders. A file there stays, unless `overwrite`."""
    target, content = Path(path), text.encode(errors="backslashreplace")
    if target.is_file() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or ask to overwrite it.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb" if overwrite else "xb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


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
