"""A command's settings as a TOML file, whose keys are the names of its flags."""

import difflib
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import read_pairs

NAME = "settings.toml"
"""The file in an output folder that repeats the command which wrote it."""

_UNRECORDED = ("config", "out", "resume", "tensorboard")
"""These say where and how a command starts. A repeat needs its own."""


def hints(kind: type) -> dict[str, Any]:
    """The type of each of a command's settings, those in groups included."""
    found: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        found |= hints(hint) if isinstance(hint, type) and is_dataclass(hint) else {name: hint}
    return found


def read(path: Path, kind: type, strict: bool = True) -> dict[str, Any]:
    """The file's settings for a kind of command, checked. Only `strict` refuses unknown keys."""
    known, settings = hints(kind), {}
    del known["config"]
    for key, value in _document(path).items():
        name = key.replace("-", "_")
        if name not in known and not strict:
            continue
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            remedy = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
            raise UsageError(f"{path}: unknown key {key!r}; {remedy}")
        if name in settings:
            raise UsageError(f"{path}: {name} is given twice; give it once")
        settings[name] = checked(f"{path}: {key}", _as_flag(value, known[name]), known[name])
    return settings


def pairs(path: Path, name: str) -> dict[str, Any]:
    """One KEY=VALUE setting of a file, whatever else it holds."""
    hint = dict[str, Any]
    return checked(f"{path}: {name}", _as_flag(_document(path).get(name, {}), hint), hint)


def checked(label: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`, or a refusal that begins with `label`."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(hint).validate_python(value, strict=True)
    except ValidationError as error:
        # The last is the most specific: a list's item, where one value or a list would do.
        fault = error.errors()[-1]
        wanted = fault["msg"].removeprefix("Input should be ")
        raise UsageError(f"{label} must be {wanted}, not {fault['input']!r}") from None


def record(command: Any, folder: Path) -> None:
    """Write the file that repeats `command` into its output folder."""
    import tomlkit

    from worldmodel.common import storage

    document = {
        name: _table_or_words(value) if isinstance(value, dict) else value
        for name, value in recorded(command).items()
    }
    with storage.atomic(folder / NAME) as draft:
        draft.write_text(tomlkit.dumps(document), encoding="utf-8")


def recorded(command: Any) -> dict[str, Any]:
    """The settings that `record` keeps. Those left out are unset."""
    return {
        name: value
        for name, value in _leaves(command)
        if name not in _UNRECORDED and value not in (None, {})
    }


def _document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; give a TOML file") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from error


def _leaves(group: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(group).items():
        yield from _leaves(value) if is_dataclass(value) else [(name, value)]


def _table_or_words(pairs: dict[str, Any]) -> dict[str, Any] | list[str]:
    """TOML has no None and no tuples. Pairs that hold them are kept as they would be typed."""
    import tomlkit

    with suppress(TypeError, ValueError):
        if tomllib.loads(tomlkit.dumps(pairs)) == pairs:
            return pairs
    return [f"{key}={value!r}" for key, value in pairs.items()]


def _as_flag(value: Any, hint: Any) -> Any:
    """The looser spellings that a file may use, as the flag would give them."""
    items = value if isinstance(value, list) else [value]
    if get_origin(hint) is dict:
        if isinstance(value, dict):
            return {key.replace("-", "_"): item for key, item in value.items()}
        return read_pairs(items) if all(isinstance(word, str) for word in items) else value
    if get_origin(hint) is list or list[str] in get_args(hint):
        # A column may be named 1, and a missing value spelt -999.
        return [str(item) if type(item) in (int, float) else item for item in items]
    return value
