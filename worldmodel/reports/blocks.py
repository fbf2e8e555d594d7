"""What a page is made of. Every string is shown as plain text, never as markup or mathtext."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Tone = Literal["good", "warning", "bad", "neutral"]


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str
    muted: bool = False


@dataclass(frozen=True)
class Banner:
    """A coloured box with a page's conclusion, and the points behind it."""

    headline: str
    points: Sequence[str] = ()
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Badge:
    """A short coloured label, as a table's cell or a chart's mark."""

    text: str
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Tile:
    """One headline figure."""

    label: str
    value: object
    note: str = ""


@dataclass(frozen=True)
class Tiles:
    """A row of headline figures."""

    tiles: Sequence[Tile]


@dataclass(frozen=True)
class Table:
    """Cells are badges, or anything that `format_value` takes. The header may be empty."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Chart:
    """One plot. Charts that follow each other stand side by side.

    `draw` gets styled axes when the page is rendered. Labelled artists get a legend.
    """

    title: str
    draw: Callable[[Axes], object]
    x_label: str = ""
    y_label: str = ""
    caption: str = ""
    badge: Badge | None = None
    log_x: bool = False
    log_y: bool = False
    wide: bool = False
    """Whether the chart takes a whole row."""


@dataclass(frozen=True)
class Section:
    """A heading over blocks, which may be sections themselves."""

    title: str
    blocks: Sequence[Block]


Block = Text | Banner | Tiles | Table | Chart | Section


def format_value(value: object) -> str:
    """A value as a page shows it: numbers to three significant digits, and a dash for none."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if not isinstance(value, Real):
        return "–" if value is None else str(value)
    number = float(value)
    if math.isnan(number):
        return "–"
    return f"{number:,.0f}" if 999.5 <= abs(number) < 1e7 else f"{number:.3g}".replace("inf", "∞")


def text_table(rows: Sequence[Sequence[object]]) -> str:
    """Values in aligned columns, for a console."""
    texts = [list(map(format_value, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in texts)
