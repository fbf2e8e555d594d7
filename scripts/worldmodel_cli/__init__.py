"""The `worldmodel` command.

Torch and Gymnasium take seconds to import, so nothing here imports them until a command runs.
"""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from worldmodel_cli.errors import UsageError
from worldmodel_cli.messages import explain, show_warning
from worldmodel_cli.parsing import parse

__all__ = ["execute", "main"]


def main() -> int:
    """Set up the process, and run its command line."""
    # The networks are so small that a second thread costs more than it gives.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # A scheduler's or a container's stop request then saves the real steps, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return execute(sys.argv[1:])


def execute(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            parse(arguments).run()
        except (Exception, KeyboardInterrupt) as error:
            if os.environ.get("WORLDMODEL_TRACEBACK"):
                raise
            print(explain(error), file=sys.stderr)
            if isinstance(error, KeyboardInterrupt):
                return 130
            return 2 if isinstance(error, UsageError) else 1
    return 0
