"""From the words of a command line to a command."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Protocol

import tyro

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
    if name in ("-h", "--help"):
        rows = (f"  {key:15}{str(kind.__doc__).splitlines()[0]}" for key, kind in COMMANDS.items())
        print(_INTRODUCTION.format("\n".join(rows)))
        raise SystemExit(0)
    if name not in COMMANDS:
        raise UsageError(f"unknown command {name!r}; use one of {', '.join(COMMANDS)}")
    _refuse_repeats(rest)
    program, complaint = f"worldmodel {name}", io.StringIO()
    try:
        with redirect_stderr(complaint):
            return tyro.cli(
                COMMANDS[name],
                args=rest,
                prog=program,
                config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
            )
    except SystemExit as stop:
        if not stop.code:
            raise
        raise UsageError(f"{_gist(complaint.getvalue())}; see {program} --help") from None


def _refuse_repeats(arguments: Sequence[str]) -> None:
    """The parser would keep the last, and silently drop the columns or settings of the others."""
    flags = (word.split("=")[0].replace("_", "-") for word in arguments if word.startswith("--"))
    for flag, count in Counter(flags).items():
        if count > 1:
            raise UsageError(f"{flag} is given {count} times; give it once, with all its values")


def _gist(box: str) -> str:
    """The first section of tyro's boxed complaint, and any flag that it suggests."""
    first, *others = (one_line(part) for part in re.split("─{3,}", re.sub("╭.*|│", "", box)))
    gist = re.sub(r"Missing from [\w -]+: (\S+).*", r"\1 is required", first).rstrip(".")
    meant = re.search(r"Perhaps you meant: (--[\w-]+)", " ".join(others))
    return f"{gist} (did you mean {meant[1]}?)" if meant else gist
