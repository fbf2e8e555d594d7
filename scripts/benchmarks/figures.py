"""Keeps a benchmark's measurements under docs/results, and its tables in the docs."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
RESULTS = DOCS / "results"

_EVERYTHING = ("worldmodel", "agents", "envs", "scripts")


class Results:
    """Measurements by key, in `docs/results/<name>.json`, with a hash of the code that took them.

    A benchmark that was stopped goes on from the stored ones, and several processes can share one
    out. Those of other code are dropped.

    Args:
        sources: The files and folders that the figures depend on. By default all of the source.
    """

    def __init__(self, name: str, sources: Sequence[str] = _EVERYTHING) -> None:
        self.name, self.code = name, _digest(sources)

    @property
    def values(self) -> dict[str, Any]:
        found = stored(self.name)
        return found if found.pop("code", None) == self.code else {}

    def get(self, key: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        """The figure under `key`. If this code has not taken it yet, `measure(*arguments)` does."""
        if key not in self.values:
            value = measure(*arguments)
            print(key, value, flush=True)
            entries = [("code", self.code), *sorted((self.values | {key: value}).items())]
            rows = (f" {json.dumps(k)}: {json.dumps(v)}" for k, v in entries)
            (RESULTS / f"{self.name}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
        return self.values[key]


def stored(name: str) -> dict[str, Any]:
    """A result file's measurements, and under `code` the hash of what took them."""
    file = RESULTS / f"{name}.json"
    return json.loads(file.read_bytes()) if file.exists() else {}


def _digest(sources: Sequence[str]) -> str:
    """A hash of the Python files in `sources`, and of the libraries' pinned versions."""
    digest = hashlib.sha256((ROOT / "constraints.txt").read_bytes())
    for path in (ROOT / source for source in sources):
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def short(value: float) -> float:
    """Three significant digits."""
    return float(f"{value:.3g}")


def write_table(name: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Replace the table that follows the comment `<!-- name -->` in the results, and print it."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{short(value):,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
        return str(value)

    lines = [head, ["---"] * len(head), *rows]
    table = "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)
    print(table)
    file, marker = DOCS / "results.md", f"<!-- {name} -->\n"
    table = marker + re.sub(r"(?<= )-(?=\d)", "−", table)
    file.write_text(
        re.sub(rf"{marker}(\|.*\n)*", lambda _: table, file.read_text("utf-8")), "utf-8"
    )
