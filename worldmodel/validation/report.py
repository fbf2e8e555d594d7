"""The stability report: its settings, its figures and its page."""

from dataclasses import InitVar, dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from worldmodel.analysis.claims import Certificate, Document, Figure, estimated, figure_table
from worldmodel.common.settings import Positive, Settings
from worldmodel.model.responses import StepResponse
from worldmodel.reports import Banner, Block, Section, Table, Text, Tile, Tiles, format_value
from worldmodel.reports.blocks import Tone
from worldmodel.validation import plots
from worldmodel.validation.accuracy import EARLY, Accuracy
from worldmodel.validation.film import Film
from worldmodel.validation.free_runs import COLLAPSE, FreeRuns
from worldmodel.validation.modes import ModeUse
from worldmodel.validation.outcomes import Outcomes
from worldmodel.validation.verdict import Evidence, Verdict

FULL_STEPS = 100_000

_ROWS = 24
_TONES: dict[str, Tone] = {"pass": "good", "caution": "warning", "fail": "bad"}


@dataclass(frozen=True)
class StabilitySettings(Settings):
    """How much a report measures."""

    steps: Annotated[int, Field(ge=10, le=10**8)] = FULL_STEPS
    """The length of each free run."""
    runs: Annotated[int, Field(ge=1, le=1024)] = 32
    """The number of free runs."""
    horizon: Annotated[int, Field(ge=1, le=10_000)] = 1000
    """How far ahead predictions are scored, if the data reach."""
    windows: Annotated[int, Field(ge=2, le=4096)] = 128
    """The number of predictions. Episodes shorter than `horizon` get up to 8 times as many."""
    tolerance: Positive = 0.3
    """The error, in standard deviations, up to which a prediction counts as valid."""


@dataclass(eq=False, repr=False)
class StabilityReport(Document):
    """How far a model can be trusted. `report[key]` is the value of one of `figures`.

    Everything outside `certificate` is estimated.
    """

    verdict: Verdict
    figures: dict[str, Figure] = field(init=False)
    settings: StabilitySettings
    evidence: Evidence
    columns: list[str]
    """The scored columns: those that change within episodes, the worst first."""
    accuracy: Accuracy
    outcomes: Outcomes
    step_response: StepResponse | None
    """None if the model has no inputs."""
    free_runs: FreeRuns
    lyapunov_exponent: float
    growth: dict[str, dict[str, np.ndarray]]
    """For each kind of perturbation, the "worst" and the "median" `δₙ/δ₀` from n = 0."""
    mode_use: ModeUse | None
    certificate: Certificate
    film: Film | None
    """None unless the observations have pictures."""
    strips: InitVar[Section | None]

    def __post_init__(self, strips: Section | None) -> None:
        self._strips = [strips] if strips else []
        self.figures = self._accuracy_figures() | self._run_figures() | self._growth_figures()
        self.figures |= self._mode_figures()

    def __repr__(self) -> str:
        reasons = [*self.verdict.reasons, self.certificate.summary]
        return "\n- ".join([self.verdict.headline, *reasons])

    def heading(self) -> tuple[str, str]:
        episodes = f"{self.evidence.episodes:,} episode{'s' * (self.evidence.episodes != 1)}"
        data = f"{self.evidence.steps:,} real steps in {episodes}"
        return "Stability report", f"{self.certificate.core} core, against {data}"

    def blocks(self) -> list[Block]:
        verdict, proved = self.verdict, self.certificate
        blocks: list[Block] = [
            Banner(verdict.headline, [*verdict.reasons, proved.summary], _TONES[verdict.level]),
            self._tiles(),
            *self._strips,
            Section("Error against horizon", self._accuracy_blocks()),
            *self._response_section(),
            Section("Free runs", self._run_blocks()),
            Section("Perturbation growth", self._growth_blocks()),
        ]
        if self.mode_use is not None:
            table = figure_table(list(self._mode_figures().values()))
            blocks += [Section("Branches and true modes", [plots.modes(self.mode_use), table])]
        return [*blocks, Section("Certificate of the core", proved.blocks())]

    def _tiles(self) -> Tiles:
        settings, diverged = self.settings, len(self.free_runs.diverged_at)
        within = f"steps within ±{settings.tolerance:g}σ in every column, estimated"
        length = f"in {settings.steps:,} steps, estimated"
        return Tiles(
            [
                Tile("Trusted horizon", self.verdict.trusted_horizon, within),
                Tile("90% intervals hold", f"{self['coverage']:.0%}", "of real values, estimated"),
                Tile("Free runs that diverge", f"{diverged} of {settings.runs}", length),
                Tile("Lyapunov exponent", self.lyapunov_exponent, "nats a step, estimated"),
            ]
        )

    def _accuracy_figures(self) -> dict[str, Figure]:
        outcomes, note = self.outcomes, "Over all columns and horizons. It should be near 0.9."
        coverage = self.accuracy.overall_coverage
        figures = {"coverage": estimated("Coverage of the 90% intervals", coverage, note)}
        if outcomes.reward_error is not None:
            note = f"RMSE. The real rewards vary by {format_value(outcomes.reward_deviation)}."
            figures["reward_error"] = estimated("Reward error", outcomes.reward_error, note)
        return figures

    def _accuracy_blocks(self) -> list[Block]:
        accuracy, evidence, reach = self.accuracy, self.evidence, len(self.accuracy.model)
        source = "the other half of these data" if evidence.seen else "rows that are not scored"
        method = (
            f"Each prediction reads a real context of length {evidence.context}, then follows the "
            "real actions. Errors are RMSE, in standard deviations (σ) of the training data. The "
            f"linear model chose {evidence.linear_lags} lags, and was fitted on {source}."
        )
        horizons = sorted({h for h in (1, 10, 50, 100, 1000) if h < reach} | {reach})
        curves = accuracy.model, accuracy.linear, accuracy.persistence, accuracy.coverage
        rows = [(h, *(c[h - 1] for c in (*curves, accuracy.windows))) for h in horizons]
        header = "Model", "Linear model", "Persistence"
        early = map(accuracy.early, ("model", "linear", "persistence"))
        by_column = zip(self.columns[:_ROWS], *early, accuracy.held[:EARLY][-1], strict=False)
        return [
            Text(method, muted=True),
            *plots.example(accuracy.example, self.columns),
            *plots.accuracy(accuracy, self.columns, self.settings.tolerance),
            Text("The worst column at each horizon:"),
            Table(("Steps ahead", *header, "Coverage", "Predictions"), rows),
            Text(f"The worst columns, over the first {min(EARLY, reach)} steps:"),
            Table(("Column", *header, "Coverage"), list(by_column)),
            figure_table(list(self._accuracy_figures().values())),
        ]

    def _response_section(self) -> list[Section]:
        """For the pairs of an input and an output that answer most strongly."""
        if (response := self.step_response) is None or not response.outputs:
            return []
        pairs = response.strongest()[:_ROWS]
        method = (
            "From near the data's mean, one input steps and the others are held. The band is the "
            "90% interval of a real step test. Figures are estimated, and times are in the unit "
            "of a table's time column (seconds for stamps), or else in steps. A response with no "
            "settling time was still moving at the end, so its gain is not yet the steady one."
        )
        table = Table(response.HEADER, [response.row(*pair) for pair in sorted(pairs)])
        charts = [plots.response(response, *pair) for pair in sorted(pairs[:4])]
        return [Section("Step responses", [Text(method, muted=True), *charts, table])]

    def _run_figures(self) -> dict[str, Figure]:
        runs = self.free_runs
        return {
            "diverged": estimated(
                "Share that diverge", runs.diverged, "They reach the output box, or overflow."
            ),
            "on_box": estimated("Share on the output box", runs.on_box, "At the last step."),
            "collapsed": estimated(
                "Share that collapse to a point",
                runs.collapsed,
                f"In their second half, they vary by less than {COLLAPSE} deviations.",
            ),
            "distribution_distance": estimated(
                "Distance from the real states",
                runs.distribution_distance,
                "Sliced Wasserstein, in deviations. Between the early and late halves of the real "
                f"episodes it is {format_value(runs.data_drift)}.",
            ),
            "spectrum_distance": estimated(
                "Distance from the real power spectrum",
                runs.spectrum_distance,
                "Hellinger: 0 if equal, 1 if nothing is shared."
                + " Episodes or runs ended too soon." * bool(np.isnan(runs.spectrum_distance)),
            ),
            "lyapunov_exponent": estimated(
                "Largest Lyapunov exponent",
                self.lyapunov_exponent,
                "In nats a step. Below 0 the loop forgets errors, and above 0 it magnifies them.",
            ),
        }

    def _run_blocks(self) -> list[Block]:
        settings, restarts = self.settings, self.free_runs.restarts
        method = (
            f"{settings.runs} runs of {settings.steps:,} steps, in which the model reads its own "
            "random output and the data's actions repeat."
        )
        if restarts:
            method += f" After each of {restarts:,} predicted terminations, the run restarted."
        if settings.steps < FULL_STEPS:
            method += (
                f" These are short runs. The full report, from the stability command, runs "
                f"{FULL_STEPS:,} steps."
            )
        return [
            Text(method, muted=True),
            *plots.free_runs(self.free_runs, self.columns),
            figure_table(list(self._run_figures().values())),
        ]

    def _growth_figures(self) -> dict[str, Figure]:
        return {
            f"{kind}_growth": estimated(
                f"Largest δₙ/δ₀, {plots.GROWTH_NAMES[kind]}",
                np.fmax.reduce(np.r_[np.nan, curves["worst"][1:]]),
                f"For n from 1 to {len(curves['worst']) - 1}, where the worst pair is at "
                f"{format_value(curves['worst'][-1])}.",
            )
            for kind, curves in self.growth.items()
        }

    def _growth_blocks(self) -> list[Block]:
        envelope = self.certificate.figures.get("envelope")
        charts = plots.growth(self.growth, envelope.value if envelope else None)
        return [*charts, figure_table(list(self._growth_figures().values()))]

    def _mode_figures(self) -> dict[str, Figure]:
        if self.mode_use is None:
            return {}
        note = "The share of the modes' entropy that the routing explains, averaged over members."
        value = self.mode_use.information.mean()
        return {"mode_information": estimated("Information about the mode", value, note)}
