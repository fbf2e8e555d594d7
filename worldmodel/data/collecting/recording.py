"""A rollouts folder that grows while steps are taken.

It holds the steps from before as usual, and the new ones in a log. When collection stops, the log
is folded in, so only a folder whose writer is at work or was killed has one.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.common.storage import PathLike
from worldmodel.data.collecting.journal import Journal
from worldmodel.data.folders import read_folder, with_log, write_folder
from worldmodel.data.step_log import StepLog, log_name
from worldmodel.data.step_rows import to_rows


class DeadEnd(InputError):
    """An error that a resumed run would only meet again."""


@contextmanager
def record(
    path: PathLike,
    journal: Journal,
    source: dict[str, Any],
    resume: bool,
    kept: Callable[[], int],
) -> Iterator[None]:
    """Fill an empty `journal` from the folder `path`, and write its new steps there as they come.

    `source` identifies the environment, and `kept` gives the number of steps to leave at the end.
    """
    if not storage.holds(path, "rollouts"):
        storage.require_free(path)
    with storage.locked(path, beside=True) as folder:
        if storage.holds(path, "rollouts"):
            _take_up(path, journal, source, resume)
        _save(path, journal, journal.steps, source, logging=True)
        journal.log = log = StepLog(folder / log_name(journal.steps))
        before = journal.steps
        try:
            with closing(log):
                yield
            _save(path, journal, kept(), source, logging=False)
        except BaseException as error:
            error.rollouts = journal.rollouts(kept())  # type: ignore[attr-defined]
            saved = min(kept(), before + log.steps)
            with suppress(InputError):  # the log then stays
                _save(path, journal, kept(), source, logging=False)
                saved = kept()
            advice = "" if isinstance(error, DeadEnd) else " To go on, repeat with resume=True."
            error.add_note(f"The {saved} real steps are saved in {path}.{advice}")
            raise


def _take_up(path: PathLike, journal: Journal, source: dict[str, Any], resume: bool) -> None:
    episodes, header = read_folder(path)
    if "source" not in header:
        raise InputError(f"{path} is in use; choose another path or remove it first")
    if not resume:
        raise InputError(f"{path} is in use; go on with it by resume=True, or choose another path")
    storage.require_same(path, header["source"], source)
    # By way of episodes, so that they are numbered as the next reader will find them.
    journal.extend(to_rows(*with_log(path, episodes, header)))


def _save(
    path: PathLike, journal: Journal, steps: int, source: dict[str, Any], logging: bool
) -> None:
    unfinished = np.flatnonzero(~journal.ended(steps)).tolist()
    extra = {"source": source, "unfinished": unfinished, "logging": logging}
    write_folder(journal.rollouts(steps), path, extra, overwrite=True)
    for log in Path(path).glob(log_name("*")):
        storage.remove(log)
