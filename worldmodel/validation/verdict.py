"""The plain conclusion that a stability report opens with."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from worldmodel.validation.accuracy import LEVEL, Accuracy
from worldmodel.validation.free_runs import FreeRuns

Level = Literal["pass", "caution", "fail"]
Finding = tuple[Level, str]

_LEAST_COVERAGE = 0.75
_MARGIN = 1.25
"""A baseline has beaten the model only if the model's error is this many times its own."""
_SHORT_HORIZON = 10
_FEW_STEPS = 100
_SETTLED_LENGTH, _SETTLED_DRIFT = 50, 0.25
_FAR_DISTRIBUTION, _FAR_SPECTRUM = 0.5, 0.5
_OPEN_LOOP = "This may be right: a controller seems to have chosen the actions, and here it is off."


@dataclass(frozen=True)
class Verdict:
    """Both horizons are estimated. They end before the first divergence of a free run."""

    level: Level
    headline: str
    reasons: list[str]
    """The worst first."""
    trusted_horizon: int
    """Up to here, the error stays within the tolerance."""
    calibrated_horizon: int
    """Up to here, the intervals hold and no baseline is clearly better, however large the noise."""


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


def judge(
    accuracy: Accuracy, runs: FreeRuns, evidence: Evidence, tolerance: float, free_steps: int
) -> Verdict:
    """Weigh the measurements."""
    reach, trusted = len(accuracy.model), leading(accuracy.model <= tolerance)
    error = np.fmin(*(_steadied(accuracy, x) for x in (accuracy.model, accuracy.sample_mean)))
    persistence, linear = (_steadied(accuracy, x) for x in (accuracy.persistence, accuracy.linear))
    # A gap that is tiny beside the system's own motion matters to no one.
    slack = 0.05 * persistence + 1e-5
    by_persistence, by_linear = (error > _MARGIN * other + slack for other in (persistence, linear))
    covered = accuracy.pooled(accuracy.coverage) >= _LEAST_COVERAGE
    sharp = _steadied(accuracy, accuracy.spread) <= 2 * error + slack
    calibrated = leading(covered & sharp & ~by_persistence & ~by_linear)

    h = min(trusted, reach - 1)
    worst = h if by_persistence[h] or by_linear[h] else int(accuracy.model[: h + 1].argmax())
    findings: list[Finding] = []
    if by_persistence[h]:
        findings += [("fail", "It predicts worse than repeating the last observation.")]
    elif by_linear[h]:
        early = trusted < min(_SHORT_HORIZON, reach)
        findings += [("fail" if early else "caution", "A linear model predicts clearly better.")]
    elif not trusted and not calibrated:
        findings += [("fail", "It misses from the first step, and its intervals don't say so.")]
    inaccurate = any(level == "fail" for level, _ in findings)
    findings += [_error_finding(accuracy, worst), _interval_finding(accuracy, trusted, calibrated)]
    findings += _run_findings(runs, evidence, free_steps)
    if evidence.steps < _FEW_STEPS:
        findings += [("caution", f"This rests on only {_steps(evidence.steps)} of data.")]
    if evidence.seen:
        text = "The model was fitted on some of these steps, so its errors here are optimistic."
        findings += [("pass", text)]

    findings.sort(key=lambda finding: ("fail", "caution", "pass").index(finding[0]))
    level, reasons = findings[0][0], [text for _, text in findings]
    if inaccurate:
        trusted = calibrated = 0
    if runs.diverged:
        trusted, calibrated = (min(n, int(runs.diverged_at[0]) - 1) for n in (trusted, calibrated))
    if not trusted and not calibrated:
        return Verdict("fail", "Do not trust this model on this data.", reasons, 0, 0)
    headline = _headline(trusted, calibrated, reach, evidence) + " Take care." * (level != "pass")
    if level == "fail":
        headline = f"Do not trust this model beyond {_steps(trusted or calibrated)}: it diverges."
    return Verdict(level, headline, reasons, trusted, calibrated)


def leading(good: np.ndarray) -> int:
    """How many entries are True before the first False."""
    return int(np.logical_and.accumulate(good).sum())


def _headline(trusted: int, calibrated: int, reach: int, evidence: Evidence) -> str:
    def span(horizon: int) -> str:
        limit = "the data go" if reach + evidence.context > evidence.longest else "was tested"
        return _steps(horizon) + f", as far as {limit}" * (horizon == reach)

    if not trusted:
        return f"Trust its intervals for {span(calibrated)}, but no single trajectory."
    if calibrated > 2 * trusted:
        return (
            f"Trust its trajectories for {span(trusted)} and its intervals for {span(calibrated)}."
        )
    return f"Trust this model for {span(trusted)}."


def _error_finding(accuracy: Accuracy, h: int) -> Finding:
    text = (
        f"At step {h + 1:,} its error is {accuracy.model[h]:.2g} standard deviations, against "
        f"{accuracy.persistence[h]:.2g} for repeating the last observation"
    )
    if np.isfinite(accuracy.linear[h]):
        text += f" and {accuracy.linear[h]:.2g} for a linear model"
    return "pass", text + "."


def _interval_finding(accuracy: Accuracy, trusted: int, calibrated: int) -> Finding:
    span = max(trusted, calibrated, 1)
    share = np.average(accuracy.coverage[:span], weights=accuracy.windows[:span])
    text = f"Over {_steps(span)}, its {LEVEL:.0%} intervals hold {share:.0%} of the real values."
    if calibrated > 2 * trusted:
        text += (
            " The model expects errors of this size and no baseline is clearly better, as happens "
            "when a system is noisy or chaotic. Use random trajectories."
        )
    return "pass", text + " They are too narrow." * bool(share < _LEAST_COVERAGE)


def _run_findings(runs: FreeRuns, evidence: Evidence, steps: int) -> list[Finding]:
    if runs.diverged:
        first = int(runs.diverged_at[0])
        text = f"{runs.diverged:.0%} of the free runs diverge, the first at step {first:,}."
        if evidence.feedback:
            return [("caution", f"{text} {_OPEN_LOOP}")]
        if runs.diverged >= 0.25 and np.median(runs.diverged_at) <= evidence.longest:
            return [("fail", f"{text} The real data stay in range for longer than most of them.")]
        return [("caution", f"{text} Keep runs shorter, unless the real system also drifts away.")]

    findings: list[Finding] = [("pass", f"No free run diverges in {_steps(steps)}.")]
    differences = []
    if runs.collapsed and runs.real_power.any():
        differences.append(f"{runs.collapsed:.0%} collapse to a point")
    if runs.distribution_distance > _FAR_DISTRIBUTION:
        differences.append(f"they lie {runs.distribution_distance:.2g} deviations from real states")
    if runs.spectrum_distance > _FAR_SPECTRUM:
        differences.append("their power spectrum differs")
    if differences:
        text = f"Free runs don't look like the data: {'; '.join(differences)}."
        if evidence.feedback:
            return [*findings, ("pass", f"{text} {_OPEN_LOOP}")]
        if evidence.usual_length >= _SETTLED_LENGTH and runs.data_drift <= _SETTLED_DRIFT:
            return [*findings, ("caution", text)]
        excuse = (
            "This may be right: the real episodes end before they show where the system settles."
        )
        findings.append(("pass", f"{text} {excuse}"))
    return findings


def _steadied(accuracy: Accuracy, errors: np.ndarray) -> np.ndarray:
    return np.sqrt(accuracy.pooled(np.square(errors)))


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"
