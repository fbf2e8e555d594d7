"""The plain conclusion that a stability report opens with. The worst finding sets its level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from worldmodel.model.support import BlindSpot
from worldmodel.validation.accuracy import EARLY, LEVEL, Accuracy
from worldmodel.validation.free_runs import COLLAPSE, FreeRuns
from worldmodel.validation.outcomes import Outcomes

Level = Literal["pass", "caution", "fail"]
Finding = tuple[Level, str]

_MARGIN = 1.25
"""A baseline has beaten the model only if the model's error is this many times its own."""
_NEGLIGIBLE = 0.1
"""An error below this share of the tolerance is no fault, whatever the intervals say."""
_NARROW, _FAR_TOO_NARROW = 0.85, 0.6
_UNPREDICTED, _DOUBT = 0.9, 0.3
_FEW_STEPS = 100
_SETTLED_LENGTH, _SETTLED_DRIFT, _FAR = 50, 0.25, 0.5
_OPEN_LOOP = "This may be right: a controller seems to have chosen the actions, and here it is off."


@dataclass(frozen=True)
class Verdict:
    """How far to trust the model, by its worst column."""

    level: Level
    headline: str
    reasons: list[str]
    """The worst first."""
    trusted_horizon: int
    """Up to here, each column is within the tolerance, its intervals hold, and no run diverges."""


@dataclass(frozen=True)
class Evidence:
    """What the report rests on."""

    steps: int
    episodes: int
    usual_length: int
    longest: int
    context: int
    """The number of real observations that each prediction starts from."""
    linear_lags: int
    feedback: bool
    """Whether the actions seem to react to the observations."""
    seen: bool
    """Whether the data include steps that the model was fitted on."""
    blind_spots: list[BlindSpot]
    """What the model's own data could not show."""


def judge(
    accuracy: Accuracy,
    columns: list[str],
    outcomes: Outcomes,
    runs: FreeRuns,
    evidence: Evidence,
    tolerance: float,
    others: Sequence[Finding] = (),
) -> Verdict:
    """Weigh the measurements, and any `others` that were judged already."""
    errors, spots, reach = accuracy.errors["model"], evidence.blind_spots, len(accuracy.model)
    # The worst of many columns falls this far short by chance alone.
    chance = np.sqrt(
        2 * np.log(20 * len(columns)) * LEVEL * (1 - LEVEL) / accuracy.readings.clip(1)
    )
    narrow = (accuracy.held < _NARROW - chance) & (errors > _NEGLIGIBLE * tolerance)
    trusted = int(np.logical_and.accumulate(((errors <= tolerance) & ~narrow).all(1)).sum())

    findings: list[Finding] = [
        *(("fail" if spot.kind == "feedback" else "caution", spot.text) for spot in spots),
        *_error_findings(accuracy, columns, trusted, tolerance),
        _interval_finding(accuracy, columns, trusted, narrow),
        *_outcome_findings(outcomes, tolerance),
        *(("caution", text) for text in accuracy.departures),
        *others,
    ]
    wrong = any(level == "fail" for level, _ in findings)
    findings += _run_findings(runs, evidence)
    if evidence.steps < _FEW_STEPS:
        findings += [("caution", f"This rests on only {_steps(evidence.steps)} of data.")]
    if evidence.seen:
        text = "The model was fitted on some of these steps, so its errors here are optimistic."
        findings += [("pass", text)]
    findings.sort(key=lambda finding: ("fail", "caution", "pass").index(finding[0]))
    level, reasons = findings[0][0], list(dict.fromkeys(text for _, text in findings))

    if runs.diverged:
        trusted = min(trusted, int(runs.diverged_at[0]) - 1)
    if wrong or (level == "fail" and not trusted):
        return Verdict("fail", "Do not trust this model on this data.", reasons, 0)
    if level == "fail":
        headline = f"Do not trust this model beyond {_steps(trusted)}: it diverges."
        return Verdict(level, headline, reasons, trusted)
    limit = "the data go" if reach + evidence.context > evidence.longest else "was tested"
    headline = f"Trust this model for {_steps(trusted)}" + f", as far as {limit}" * (
        trusted == reach
    )
    if not trusted:
        headline = "Trust no single trajectory" + ", only the intervals" * (
            not narrow[:EARLY].any()
        )
    if unknown := list(dict.fromkeys(name for spot in spots for name in spot.inputs)):
        rest = f" and {len(unknown) - 3} more" * (len(unknown) > 3)
        headline += (
            f". It can't say what a change of {', '.join(map(repr, unknown[:3]))}{rest} does"
        )
    return Verdict(level, headline + "." + " Take care." * (level != "pass"), reasons, trusted)


def _error_findings(
    accuracy: Accuracy, columns: list[str], trusted: int, tolerance: float
) -> Iterator[Finding]:
    errors, early = accuracy.errors["model"], accuracy.early("model")
    span = _steps(min(EARLY, len(errors)))
    for method, rival in ("linear", "a linear model"), ("persistence", "repeating the last value"):
        beaten = (early > _MARGIN * accuracy.early(method)) & (early > tolerance / 3)
        if beaten.any():
            d = np.where(beaten, early, 0).argmax()
            text = (
                f"On {columns[d]!r} it is worse than {rival}: over {span}, its error is "
                f"{early[d]:.2g}σ against {accuracy.early(method)[d]:.2g}σ."
            )
            yield "fail" if early[d] > tolerance else "caution", text

    h = min(trusted, len(errors) - 1)
    d = errors[h].argmax()
    text = f"At step {h + 1:,} the worst column, {columns[d]!r}, is off by {errors[h, d]:.2g}σ."
    yield "pass", f"{text} The tolerance is {tolerance:g}σ."
    # Noise leaves the members in agreement. What they have not learned, they disagree on.
    unlearned = (errors[:EARLY] > tolerance).any(0) & (accuracy.doubt > _DOUBT * early)
    if (useless := errors[0] > max(_UNPREDICTED, tolerance)).any():
        yield "caution", f"It predicts next to nothing of {columns[useless.argmax()]!r}."
    elif unlearned.any():
        name = columns[unlearned.argmax()]
        yield "caution", f"Its members disagree on {name!r} within {span}. More data should help."


def _interval_finding(
    accuracy: Accuracy, columns: list[str], trusted: int, narrow: np.ndarray
) -> Finding:
    held = np.nan_to_num(accuracy.held, nan=1)
    gross = narrow & (held < _FAR_TOO_NARROW)
    last = np.zeros_like(narrow[: max(trusted, 1)])
    last[-1] = True
    grades: list[tuple[Level, np.ndarray]] = [
        ("fail", gross[:EARLY]),
        ("caution", gross),
        ("caution", narrow[:EARLY]),
        ("pass", narrow[: trusted + 1]),
        ("pass", last),
    ]
    level, among = next(grade for grade in grades if grade[1].any())
    h, d = np.unravel_index(np.where(among, held[: len(among)], 2).argmin(), among.shape)
    text = f"At step {h + 1:,} its {LEVEL:.0%} intervals hold {held[h, d]:.0%} of the values of "
    return level, f"{text}{columns[d]!r}, the worst column." + " That is too few." * int(
        narrow[h, d]
    )


def _outcome_findings(outcomes: Outcomes, tolerance: float) -> Iterator[Finding]:
    error, deviation = outcomes.reward_error, outcomes.reward_deviation
    if error is not None and deviation is not None:
        text = f"Its rewards are off by {error:.2g}, where the real ones vary by {deviation:.2g}."
        if error <= tolerance * max(deviation, outcomes.reward_scale) + 1e-6:
            yield "pass", text
        elif error <= _MARGIN * deviation:
            yield "caution", f"{text} Unless they are that noisy, a policy will be misled."
        else:
            yield "fail", f"{text} Do not train a policy on them."
    real, expected = outcomes.endings, outcomes.expected_endings
    if real or expected >= 1:
        text = f"It expects {expected:,.0f} terminations where there were {real:,}."
        most = max(real, expected)
        # By chance a count varies by its square root.
        if abs(real - expected) > max(3 * most**0.5, most / 2):
            yield "fail", text
        elif outcomes.ending_error > real + 3 * most**0.5:
            yield "fail", f"{text} They fall on the wrong steps."
        else:
            yield "caution" if abs(real - expected) > max(most**0.5, most / 2) else "pass", text


def _run_findings(runs: FreeRuns, evidence: Evidence) -> list[Finding]:
    if runs.diverged:
        first = int(runs.diverged_at[0])
        text = f"{runs.diverged:.0%} of the free runs diverge, the first at step {first:,}."
        if evidence.feedback:
            return [("caution", f"{text} {_OPEN_LOOP}")]
        if runs.diverged >= 0.25 and np.median(runs.diverged_at) <= evidence.longest:
            return [("fail", f"{text} The real data stay in range for longer than most of them.")]
        return [("caution", f"{text} Keep runs shorter, unless the real system also drifts away.")]

    differences, lively = [], runs.real_power.sum() > COLLAPSE**2
    if runs.collapsed and lively:
        differences.append(f"{runs.collapsed:.0%} collapse to a point")
    if runs.distribution_distance > _FAR:
        differences.append(f"they lie {runs.distribution_distance:.2g} deviations from real states")
    if runs.spectrum_distance > _FAR and lively:
        differences.append("their power spectrum differs")
    # Under a controller, or before the real system settles, a right model's runs differ too.
    settled = evidence.usual_length >= _SETTLED_LENGTH and runs.data_drift <= _SETTLED_DRIFT
    if differences and settled and not evidence.feedback:
        return [("caution", f"Free runs don't look like the data: {'; '.join(differences)}.")]
    return [("pass", "No free run diverges.")]


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"
