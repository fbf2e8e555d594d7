"""The kinds of argument that commands share."""

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import tyro
from tyro.constructors import PrimitiveConstructorSpec

from worldmodel_cli.errors import UsageError


def shown(metavar: str | None = None) -> Any:
    """How the help shows an argument whose own text explains its default."""
    return tyro.conf.arg(metavar=metavar, help_behavior_hint="")


def _several(metavar: str, convert: Callable[[list[str]], Any]) -> PrimitiveConstructorSpec:
    return PrimitiveConstructorSpec("*", metavar, convert, lambda _: True, lambda _: [])


def _one_or_several(words: list[str]) -> Any:
    return literal(words[0]) if len(words) == 1 else [literal(word) for word in words]


def read_pairs(words: list[str]) -> dict[str, Any]:
    """The values of words such as `noise=0.1`."""
    pairs = {}
    for word in words:
        key, equals, text = word.partition("=")
        key = key.replace("-", "_")
        if not (equals and key.replace(".", "_").isidentifier()) or key in pairs:
            raise UsageError(f"can't read {word!r}; write KEY=VALUE, once for each key")
        pairs[key] = literal(text)
    return pairs


def literal(text: str) -> Any:
    """A number, or a JSON or Python literal. Anything else is the text itself."""
    for read in (json.loads, ast.literal_eval, float):
        with suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text


Env = Annotated[tyro.conf.Positional[str], shown("ENV")]
Envs = Annotated[tyro.conf.Positional[list[str]], _several("ENV...", list), shown()]
Model = Annotated[tyro.conf.Positional[str], shown("MODEL")]
Data = Annotated[tyro.conf.Positional[list[str]], _several("DATA...", list), shown()]
Pairs = Annotated[dict[str, Any], _several("KEY=VALUE...", read_pairs), shown()]
Seeds = Annotated[int | list[int], _several("N | SEED...", _one_or_several), shown()]
Device = Annotated[str, tyro.conf.arg(metavar="DEVICE")]
Columns = Annotated[list[str] | None, _several("COL...", list), shown()]
Words = Annotated[list[str] | None, _several("TEXT...", list), shown()]
Column = Annotated[str | None, shown("COL")]
Text = Annotated[str | None, shown("TEXT")]
Folder = Annotated[str | None, shown("DIR")]
Count = Annotated[int | None, shown("INT")]
Number = Annotated[float | None, shown("FLOAT")]
File = Annotated[str | None, shown("FILE")]
Flag = tyro.conf.FlagCreatePairsOff[bool]
Switch = Annotated[bool | None, shown()]
