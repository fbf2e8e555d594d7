"""SIGTERM, made to wait until the work so far is saved."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class _Terminated(BaseException):
    pass


@contextmanager
def stoppable() -> Iterator[None]:
    """Let SIGTERM unwind the block and print its notes, and only then end the process.

    A handler of the caller's own stays in charge.
    """
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _unwind)
    try:
        yield
    except _Terminated as error:
        notes = [note for note in getattr(error, "__notes__", ()) if ".rollouts" not in note]
        print("Terminated.", *notes, file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # a container's first process gets here
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _unwind(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise _Terminated
