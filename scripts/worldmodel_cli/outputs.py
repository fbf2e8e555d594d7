"""Where commands write, and what they print. Nothing that exists is replaced."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worldmodel_agents import Evaluation, Run

RUNS = Path("runs")


@contextmanager
def chosen_or_new(out: str | None, name: str) -> Iterator[Path]:
    """`out`, or else the first unused `runs/<name>-<number>`, which is removed if left empty."""
    if out is not None:
        yield Path(out)
        return
    stem = re.sub(r"[^\w.-]+", "-", re.split("[:/]", name)[-1])[:100]
    made = not RUNS.exists()
    RUNS.mkdir(exist_ok=True)
    for number in count(1):
        folder = RUNS / f"{stem}-{number}"
        with suppress(FileExistsError):
            folder.mkdir()  # claims it, so that commands started together get one each
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
            if made:
                RUNS.rmdir()


def require_new_file(path: str | Path, *suffixes: str) -> None:
    """Refuse a path that is taken, or that has none of the endings."""
    from worldmodel import InputError
    from worldmodel.common import storage

    if Path(path).is_dir():
        raise InputError(f"{path} is a folder; name a new file")
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}; give a name that ends in {' or '.join(suffixes)}")
    storage.require_free(path)


def print_verdict(run: Run) -> None:
    report = run.stability
    words = f"none, since {report}" if isinstance(report, str) else report.verdict.headline
    print(f"Model's verdict: {words}")


def print_returns(real: Evaluation | None, imagined: Evaluation | None) -> None:
    print(f"Real return:     {real or 'not measured'}")
    print(f"Imagined return: {imagined or 'not measured'}")
    if real and imagined:
        print(f"Gap:             {imagined.gap(real):+.4g} (imagined minus real)")
