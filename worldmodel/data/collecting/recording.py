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
from worldmodel.data.collecting.step_log import StepLog, read_log
from worldmodel.data.rollouts import Rollouts, read_folder, write_folder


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
        journal.log = log = StepLog(folder / _log_name(journal.steps))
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


def with_log(path: PathLike, rollouts: Rollouts, header: dict[str, Any]) -> Journal:
    """All steps of a recorded folder, from its `rollouts` and `header`."""
    journal = Journal(rollouts.observation_codec, rollouts.action_codec)
    _fill(journal, path, rollouts, header)
    return journal


def _take_up(path: PathLike, journal: Journal, source: dict[str, Any], resume: bool) -> None:
    rollouts, header = read_folder(path)
    if "source" not in header:
        raise InputError(f"{path} is in use; choose another path or remove it first")
    if not resume:
        raise InputError(f"{path} is in use; go on with it by resume=True, or choose another path")
    storage.require_same(path, header["source"], source)
    _fill(journal, path, rollouts, header)


def _fill(journal: Journal, path: PathLike, rollouts: Rollouts, header: dict[str, Any]) -> None:
    try:
        ended = np.ones(len(rollouts), bool)
        ended[np.array(header["unfinished"], np.int64)] = False
        if header["logging"]:
            whole = Journal(rollouts.observation_codec, rollouts.action_codec)
            whole.restore(rollouts, ended)
            whole.extend(read_log(storage.locate(path) / _log_name(rollouts.steps), whole.dtype))
            # By way of rollouts, so that episodes are numbered as the next reader will find them.
            rollouts, ended = whole.rollouts(whole.steps), whole.ended(whole.steps)
        journal.restore(rollouts, ended)
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}; restore it") from error


def _save(
    path: PathLike, journal: Journal, steps: int, source: dict[str, Any], logging: bool
) -> None:
    unfinished = np.flatnonzero(~journal.ended(steps)).tolist()
    extra = {"source": source, "unfinished": unfinished, "logging": logging}
    write_folder(journal.rollouts(steps), path, extra, overwrite=True)
    for log in Path(path).glob(_log_name("*")):
        storage.remove(log)


def _log_name(steps: int | str) -> str:
    """Named after the steps that it follows, so that a log once folded in is never read again."""
    return f"steps-after-{steps}.log"
