"""From the words of a command line, and any files of settings, to a command."""

import difflib
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol, get_args, get_origin, get_type_hints

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from worldmodel_cli import settings_file
from worldmodel_cli.commands import COMMANDS
from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import literal
from worldmodel_cli.inputs import names_code

_INTRODUCTION = """\
usage: worldmodel COMMAND ...

Learn a simulator from an environment or a log, and train agents in it.

commands:
{}

Each command explains itself: worldmodel COMMAND --help"""


_POSITIONAL = {"env": "ENV", "envs": "ENV", "data": "DATA", "model": "MODEL", "folder": "DIR"}

_LENIENT = ConstructorRegistry()


@_LENIENT.primitive_rule
def _any_word(wanted: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """Take numbers and choices unchecked, so that pydantic refuses them as it does in a file."""
    if wanted.type in (int, float):
        metavar = wanted.type.__name__.upper()
    elif get_origin(wanted.type) is Literal:
        metavar = "{" + ",".join(get_args(wanted.type)) + "}"
    else:
        return None
    return PrimitiveConstructorSpec(
        1, metavar, lambda words: literal(words[0]), lambda _: True, lambda value: [str(value)]
    )


class Command(Protocol):
    def run(self) -> None: ...


def parse(arguments: Sequence[str]) -> Command:
    """The command with its settings. A request for help prints it and raises SystemExit."""
    name, *rest = arguments or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(_version() if name == "--version" else _introduction())
        raise SystemExit(0)
    if name not in COMMANDS:
        raise UsageError(f"unknown command {name!r}; use one of {', '.join(COMMANDS)}")
    _refuse_repeats(rest)
    kind, program = COMMANDS[name], f"worldmodel {name}"
    options: dict[str, Any] = {
        "prog": program,
        "config": (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
    }
    if {"-h", "--help"} & set(rest):
        tyro.cli(kind, args=["--help"], **options)
    stored = _stored(kind, rest)
    try:
        with warnings.catch_warnings(action="ignore"):  # of None as a required setting's default
            command, unknown = tyro.cli(
                kind,
                args=rest,
                default=_defaults(kind, stored),
                registry=_LENIENT,
                return_unknown_args=True,
                console_outputs=False,
                **options,
            )
    except SystemExit:
        raise UsageError(f"a flag lacks its value; see {program} --help") from None
    if unknown:
        flags = [_flag(setting) for setting in settings_file.hints(kind)]
        close = difflib.get_close_matches(unknown[0].partition("=")[0], flags, 1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise UsageError(f"unrecognised {unknown[0]!r}{hint}; see {program} --help")
    command = _merged(command, stored)
    for field in fields(kind):
        if _required(field) and getattr(command, field.name) in (None, []):
            raise UsageError(f"{_spelling(field.name)} is required; see {program} --help")
    if getattr(command, "out", None) == "":
        raise UsageError("--out is empty; give a path")
    return command


def _spelling(setting: str) -> str:
    return _POSITIONAL.get(setting, _flag(setting))


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _required(field: Field[Any]) -> bool:
    return field.default is MISSING and field.default_factory is MISSING


def _introduction() -> str:
    rows = (f"  {name:15}{str(kind.__doc__).splitlines()[0]}" for name, kind in COMMANDS.items())
    return _INTRODUCTION.format("\n".join(rows))


def _version() -> str:
    from importlib.metadata import version

    return f"worldmodel {version('worldmodel')}"


def _refuse_repeats(arguments: Sequence[str]) -> None:
    """The parser would keep the last, and silently drop the columns or settings of the others."""
    flags = (word.split("=")[0].replace("_", "-") for word in arguments if word.startswith("--"))
    for flag, count in Counter(flags).items():
        if count > 1:
            raise UsageError(f"{flag} is given {count} times; give it once, with all its values")


def _stored(kind: type, arguments: Sequence[str]) -> dict[str, Any]:
    """The settings of the --config file, on top of those of the run that is resumed."""
    known = settings_file.hints(kind)
    file = _value("--config", arguments) if "config" in known else None
    given = {} if file is None else settings_file.read(Path(file), kind)
    out = _value("--out", arguments) or given.get("out")
    resumed = "resume" in known and ("--resume" in arguments or given.get("resume"))
    if not (resumed and out and (own := Path(out) / settings_file.NAME).is_file()):
        return given
    earlier = settings_file.read(own, kind, strict=False)  # another version may have written it
    if names_code(env := earlier.get("env", "")) and env not in (given.get("env"), *arguments):
        raise UsageError(
            f"{out} would import {env!r}; if you trust that code, type it after `worldmodel train`"
        )
    return earlier | {name: _on_top(value, earlier.get(name)) for name, value in given.items()}


def _value(flag: str, arguments: Sequence[str]) -> str | None:
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name == flag:
            return value if equals else following
    return None


def _defaults(kind: Any, stored: dict[str, Any]) -> Any:
    """A command with the stored settings, for the flags to override."""
    values: dict[str, Any] = {}
    for field in fields(kind):
        if is_dataclass(field.type):
            values[field.name] = _defaults(field.type, stored)
        elif field.name in stored:
            values[field.name] = stored[field.name]
        elif _required(field):
            values[field.name] = None
    return kind(**values)


def _merged(group: Any, stored: dict[str, Any]) -> Any:
    """The settings, checked. A KEY=VALUE flag overrides only the keys that it names."""
    values, hints = {}, get_type_hints(type(group))
    for name, value in vars(group).items():
        if is_dataclass(value):
            values[name] = _merged(value, stored)
        elif value is not None:
            value = _on_top(value, stored.get(name))
            values[name] = settings_file.checked(_spelling(name), value, hints[name])
    return replace(group, **values)


def _on_top(value: Any, earlier: Any) -> Any:
    return earlier | value if isinstance(earlier, dict) else value
