"""Shows a run's progress: as a bar on a terminal, and as a line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from worldmodel.common import progress_bar

_SHOWN = {
    "real_return": "real return",
    "imagined_return": "imagined return",
    "dynamics_error": "model error",
    "trusted_horizon": "trusted steps",
}
_LINE_SECONDS = 10


@contextmanager
def showing(progress: bool | None, done: int, total: int) -> Iterator[Callable[[Any], None]]:
    """A function to call with each round's figures. `done` and `total` count real steps."""
    latest: dict[str, str] = {}
    due = time.monotonic() + _LINE_SECONDS
    with progress_bar(progress, total=total, initial=done, unit="step") as bar:

        def show(record: dict[str, Any]) -> None:
            nonlocal due
            latest.update({word: f"{record[k]:.4g}" for k, word in _SHOWN.items() if k in record})
            figures = ", ".join(map(" ".join, latest.items()))
            bar.set_postfix_str(figures, refresh=False)
            bar.update(record["real_steps"] - bar.n)
            if bar.disable and progress is not False and time.monotonic() >= due:
                due = time.monotonic() + _LINE_SECONDS
                line = f"{record['real_steps']:,} of {total:,} real steps: {figures}"
                print(line, file=sys.stderr, flush=True)

        yield show
