"""From the words of a command line, and any files of settings, to a command."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import tyro

from worldmodel_cli import settings_file
from worldmodel_cli.commands import COMMANDS
from worldmodel_cli.errors import UsageError
from worldmodel_cli.messages import one_line

_INTRODUCTION = """\
usage: worldmodel COMMAND ...

Learn a simulator from an environment or a log, and train agents in it.

commands:
{}

Each command explains itself: worldmodel COMMAND --help"""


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
    stored = _stored(COMMANDS[name], rest)
    program, complaint = f"worldmodel {name}", io.StringIO()
    try:
        with redirect_stderr(complaint):
            command = tyro.cli(
                COMMANDS[name],
                args=rest,
                prog=program,
                default=_defaults(COMMANDS[name], stored),
                config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
            )
    except SystemExit as stop:
        if not stop.code:
            raise
        gist = _gist(complaint.getvalue())
        if (name, gist) == ("train", "ENV is required") and "--resume" in rest:
            gist += ", since --out names no run to go on with"
        raise UsageError(f"{gist}; see {program} --help") from None
    command = _merged(command, stored)
    for setting, shown in (("data", "DATA"), ("envs", "ENV")):
        if getattr(command, setting, None) == []:
            raise UsageError(f"{shown} is required; give it ahead of the flags")
    if getattr(command, "out", None) == "":
        raise UsageError("--out is empty; give a path")
    return command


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
    earlier = settings_file.read(own, kind)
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
        elif field.default is MISSING and field.default_factory is MISSING:
            values[field.name] = tyro.MISSING
    return kind(**values)


def _merged(group: Any, stored: dict[str, Any]) -> Any:
    """A KEY=VALUE flag overrides only the keys that it names."""
    values = {
        name: _merged(value, stored) if is_dataclass(value) else _on_top(value, stored.get(name))
        for name, value in vars(group).items()
    }
    return replace(group, **values)


def _on_top(value: Any, earlier: Any) -> Any:
    return earlier | value if isinstance(earlier, dict) else value


def _gist(box: str) -> str:
    """The first section of tyro's boxed complaint, and any flag that it suggests."""
    inside = re.sub(r"\A.*(\n *-+)?|│", "", box.lstrip())  # the frame is ASCII without UTF-8
    first, *others = (one_line(part) for part in re.split("[─-]{4,}", inside))
    for pattern, plain in (
        (r"Missing from [\w -]+: (\S+).*", r"\1 is required"),
        (r"Error parsing (\S+):.* with base 10: (.*)", r"\1 takes a whole number, not \2"),
        (r"Error parsing (\S+):.* string to float: (.*)", r"\1 takes a number, not \2"),
        (r"'None', |, 'None'(?=\))", ""),  # tyro lists it among the choices of an optional flag
    ):
        first = re.sub(pattern, plain, first)
    meant = re.search(r"Perhaps you meant: (--[\w-]+)", " ".join(others))
    return first.rstrip(".") + (f" (did you mean {meant[1]}?)" if meant else "")
