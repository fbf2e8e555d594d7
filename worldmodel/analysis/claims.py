"""A certificate's contents, and their forms as JSON and as a page."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from worldmodel.common.storage import PathLike
from worldmodel.reports import (
    COLOURS,
    GREY,
    Badge,
    Banner,
    Block,
    Chart,
    Table,
    Text,
    format_value,
    json_text,
    render_page,
    write_text,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BADGES = {"exact": Badge("exact", "good"), "estimated": Badge("estimated")}

_SCOPE = (
    "Exact figures hold by construction, up to rounding. Estimated ones were computed or sampled "
    "in float64. A guarantee says nothing about accuracy. With feedback it covers only the core's "
    "state, and not the loop through the predicted observation."
)


@dataclass(frozen=True)
class Figure:
    """One reported value. It is exact only if it holds by construction."""

    label: str
    value: float
    status: Literal["exact", "estimated"]
    note: str = ""


def exact(label: str, value: float, note: str = "") -> Figure:
    """A figure that holds by construction."""
    return Figure(label, np.asarray(value).item(), "exact", note)


def estimated(label: str, value: float, note: str = "") -> Figure:
    """A figure that was measured. NaN says that it could not be."""
    return Figure(label, np.asarray(value).item(), "estimated", note)


def figure_table(figures: list[Figure]) -> Table:
    rows = [(x.label, x.value, BADGES[x.status], x.note) for x in figures]
    return Table(("Figure", "Value", "Status", "Meaning"), rows)


class Document(ABC):
    """Figures by key, which can be written as JSON or as a page."""

    figures: dict[str, Figure]

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The page's contents, for use in another page."""

    @abstractmethod
    def heading(self) -> tuple[str, str]:
        """The page's title and subtitle."""

    def __getitem__(self, key: str) -> float:
        return self.figures[key].value

    def __contains__(self, key: str) -> bool:
        return key in self.figures

    def to_json(self, path: PathLike | None = None, overwrite: bool = False) -> str:
        """Strict JSON, which is also written to `path` if one is given."""
        return _written(json_text(self), path, overwrite)

    def to_html(self, path: PathLike | None = None, overwrite: bool = False) -> str:
        """A self-contained page, which is also written to `path` if one is given."""
        title, subtitle = self.heading()
        return _written(render_page(title, self.blocks(), subtitle), path, overwrite)


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Document):
    """What is proved about a core and what is measured. `certificate[key]` is a figure's value."""

    core: str
    guaranteed: bool
    """Whether the core's state, its growth a step or the prediction is bounded by construction."""
    summary: str
    figures: dict[str, Figure] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The values behind the figures: for each mode, power or branch."""

    def __repr__(self) -> str:
        lines = (
            f"  {key}: {format_value(x.value)} ({x.status})" for key, x in self.figures.items()
        )
        return "\n".join([f"{self.core}: {self.summary}", *lines])

    def heading(self) -> tuple[str, str]:
        return "Certificate", f"{self.core} core"

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [Banner(self.summary, tone="good" if self.guaranteed else "warning")]
        if self.figures:
            blocks += [Text(_SCOPE, muted=True), figure_table(list(self.figures.values()))]
        if "eigenvalues" in self.arrays:
            blocks += self._spectral_charts()
        if "usage" in self.arrays:
            blocks += self._branch_charts()
        return blocks

    def _spectral_charts(self) -> list[Chart]:
        values, powers = self.arrays["eigenvalues"].ravel(), self.arrays["powers"]

        def spectrum(axes: Axes) -> None:
            circle = np.exp(np.linspace(0, 2j * np.pi, 121))
            axes.plot(circle.real, circle.imag, color=GREY, linewidth=1)
            axes.plot(values.real, values.imag, ".", markersize=3, alpha=0.6, color=COLOURS[0])
            axes.set_aspect("equal", "datalim")

        def norms(axes: Axes) -> None:
            for key, label in (("power_norms", "‖Cᵏ‖∞"), ("euclidean_norms", "‖Cᵏ‖₂")):
                shown = self.arrays[key] < 1e12
                axes.plot(powers[shown], self.arrays[key][shown], label=label)
            if self.arrays["euclidean_norms"].max() > 100:
                axes.set_ylim(top=100)
            axes.set_ylim(bottom=0)

        badge = BADGES["estimated"]
        caption = "Each dot is a mode. Inside the circle it decays, and outside it grows."
        worst = "The largest over channels and members."
        return [
            Chart("Spectrum on the unit circle", spectrum, "real", "imaginary", caption, badge),
            Chart("Powers of the companion matrix", norms, "k", "norm", worst, badge, log_x=True),
        ]

    def _branch_charts(self) -> list[Chart]:
        def by_branch(title: str, key: str, unit: str, line: str = "") -> Chart:
            def draw(axes: Axes) -> None:
                for member in self.arrays[key]:
                    axes.plot(np.arange(len(member)) + 1, member, "o", alpha=0.7, color=COLOURS[0])
                if line in self:
                    axes.axhline(self[line], color=GREY, linestyle="--", label="s (exact bound)")
                axes.locator_params("x", integer=True, nbins=8)
                axes.set_ylim(0, 1.08 * axes.get_ylim()[1])

            caption = "One dot for each member of the ensemble."
            return Chart(title, draw, "branch", unit, caption, BADGES["estimated"])

        return [
            by_branch("Branch Jacobian norms", "jacobian_norms", "largest norm", "envelope"),
            by_branch("Branch use", "usage", "mean mixing weight"),
        ]


def _written(text: str, path: PathLike | None, overwrite: bool) -> str:
    if path is not None:
        write_text(path, text, overwrite)
    return text
