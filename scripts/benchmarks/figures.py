"""Keeps a benchmark's measurements under docs/results, and its tables in the docs."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[2] / "docs"
RESULTS = DOCS / "results"


class Results:
    """Measurements by key. One that is stored is not taken again: delete the file to start anew."""

    def __init__(self, name: str) -> None:
        self.file = RESULTS / f"{name}.json"
        self.values: dict[str, Any] = {}
        if self.file.exists():
            self.values = json.loads(self.file.read_text())

    def get(self, key: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self.values:
            self.values[key] = measure(*arguments)
            print(key, self.values[key], flush=True)
            rows = (f" {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(self.values.items()))
            self.file.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        return self.values[key]


def short(value: float) -> float:
    """Three significant digits."""
    return float(f"{value:.3g}")


def write_table(
    name: str, head: Sequence[str], rows: Iterable[Sequence[object]], page: str = "results.md"
) -> None:
    """Replace the table that follows the comment `<!-- name -->`."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{short(value):,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
        return str(value)

    lines = [head, ["---"] * len(head), *rows]
    table = "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)
    file, marker = DOCS / page, f"<!-- {name} -->\n"
    table = marker + re.sub(r"(?<= )-(?=\d)", "−", table)
    file.write_text(
        re.sub(rf"{marker}(\|.*\n)*", lambda _: table, file.read_text("utf-8")), "utf-8"
    )
