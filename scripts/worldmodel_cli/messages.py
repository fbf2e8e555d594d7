"""Errors and warnings, as the user sees them."""

import re
import sys
import sysconfig
import traceback
from types import TracebackType
from typing import Any

from worldmodel_cli.commands import COMMANDS
from worldmodel_cli.errors import UsageError
from worldmodel_cli.settings_file import hints

_PACKAGES = ("worldmodel", "worldmodel_agents", "worldmodel_cli", "worldmodel_envs")
_LIBRARIES = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_SETTING = "`({})`".format("|".join(name for kind in COMMANDS.values() for name in hints(kind)))


def one_line(text: object) -> str:
    """Without colours or line breaks, and with settings spelt as flags."""
    plain = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(text)).split())
    plain = re.sub("`?resume=True`?", "--resume", plain)
    plain = plain.replace("reward=function", "--reward-function")
    return re.sub(_SETTING, lambda setting: "--" + setting[1].replace("_", "-"), plain)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", one_line(message).removeprefix("WARN: "), file=sys.stderr)


def explain(error: BaseException) -> str:
    """One line. If the user's own code raised the error, its traceback comes first."""
    # The library's notes about `.rollouts` are for callers in Python.
    notes = [note for note in getattr(error, "__notes__", ()) if ".rollouts" not in note]
    trace = ""
    if isinstance(error, UsageError):
        line = f"error: {error}"
    elif isinstance(error, KeyboardInterrupt):
        line = "interrupted"
    elif _is_input_error(error):
        own = _own_frames(getattr(error.__cause__, "__traceback__", None))
        line = f"error: {error}{_place(own)}"
    else:
        line = f"error: {type(error).__name__}: {error}"
        if own := _own_frames(error.__traceback__):
            trace = "".join(["Traceback (most recent call last):\n", *own.format()])
        elif isinstance(error, OSError) and error.filename:
            line = f"error: cannot use {error.filename}: {error.strerror}; check the path and disk"
        else:
            line += _place(traceback.extract_tb(error.__traceback__))
    return trace + one_line(" ".join([line.rstrip(".") + ".", *notes]) if notes else line)


def _is_input_error(error: BaseException) -> bool:
    # Importing the class here would take seconds, or fail again if the import is what failed.
    errors = sys.modules.get("worldmodel.common.errors")
    return errors is not None and isinstance(error, errors.InputError)


def _own_frames(trace: TracebackType | None) -> traceback.StackSummary:
    """The frames that are neither ours nor an installed library's."""
    return traceback.StackSummary.extract(
        (frame, line)
        for frame, line in traceback.walk_tb(trace)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PACKAGES
        and not frame.f_code.co_filename.startswith(_LIBRARIES)
    )


def _place(frames: traceback.StackSummary) -> str:
    return f" (at {frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
