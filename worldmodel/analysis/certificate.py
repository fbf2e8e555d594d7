"""What is proved about a core, and what is only measured."""

from collections.abc import Callable
from typing import Any

import numpy as np

from worldmodel.analysis import branches, companion, stack
from worldmodel.analysis.claims import Certificate, Figure, estimated, exact
from worldmodel.analysis.samples import Points, in_float64
from worldmodel.common.errors import InputError
from worldmodel.cores import Core, EmptyCore, GRUCore, RouterCore, SimplexCore
from worldmodel.cores.stack import Stack

__all__ = ["Certificate", "Figure", "certifies", "certify", "estimated", "exact"]

Certifier = Callable[[Any, Points], Certificate]

_CERTIFIERS: dict[type[Core], Certifier] = {}
_POWERS = 10_000
_FORGOTTEN = 0.01
_DECOMPOSITION_BUDGET = 4 * 10**6
"""The most work, as the sum of the cubes of their sizes, in one batch of decompositions."""


def certify(core: Core, points: Points) -> Certificate:
    """The certificate of a bare core. Estimates are taken at `points`."""
    if not all(weight.isfinite().all() for weight in core.parameters()):
        raise InputError("The core has weights that are not finite. Fit it again.")
    # The exact class, since a subclass may change the equations that a proof rests on.
    if type(core) not in _CERTIFIERS:
        return Certificate(type(core).__name__, False, "No guarantee: this core registers none.")
    return _CERTIFIERS[type(core)](in_float64(core), points)


def certifies(kind: type[Core]) -> Callable[[Certifier], Certifier]:
    """Register `function(core, points)` to certify cores of this class. It gets a float64 copy."""

    def register(function: Certifier) -> Certifier:
        _CERTIFIERS[kind] = function
        return function

    return register


@certifies(EmptyCore)
def _none(core: EmptyCore, points: Points) -> Certificate:
    return Certificate("none", False, "No guarantee: the model has no core.")


@certifies(GRUCore)
def _gru(core: GRUCore, points: Points) -> Certificate:
    bound = exact("Bound on the state, ‖h‖∞", 1.0, "Each step mixes the state with a tanh.")
    summary = "The core's state stays within ±1 for ever. Nothing bounds its sensitivity."
    return Certificate("gru", True, summary, {"state_bound": bound})


@certifies(SimplexCore)
def _simplex(core: SimplexCore, points: Points) -> Certificate:
    settings = core.settings
    alpha = companion.coefficients(core, points.sample(64))
    figures, arrays = _spectral_estimates(alpha, settings.adaptive)
    if not settings.constrained:
        summary = "No guarantee: the coefficients are free, so the state may grow without limit."
        return Certificate(settings.name, False, summary, figures, arrays)

    proved = {
        "on_simplex": exact("Coefficients on the simplex", True, "A softmax gives them."),
        "power_norm_bound": exact(
            "Bound on ‖Cᵏ‖∞", 1.0, "For every k, and for any product of adaptive steps."
        ),
    }
    if settings.input in ("convex", "autonomous"):
        summary = "The core's state stays within ±1 for ever, whatever its inputs."
        note = "For ever. From a state that you set, max(1, start)."
        proved["state_bound"] = exact("Bound on the state, ‖h‖∞", 1.0, note)
    else:
        growth = settings.limit
        if settings.input == "linear":
            growth = float(core.input.weight[..., : core.width].abs().sum(1).max())
        summary = f"The core's state grows by at most {growth:.3g} a step. It may drift for ever."
        note = "‖h‖∞ after n steps is at most its start plus n times this."
        proved["state_growth"] = exact("Bound on the state's growth a step", growth, note)
    return Certificate(settings.name, True, summary, proved | figures, arrays)


def _spectral_estimates(
    alpha: np.ndarray, adaptive: bool
) -> tuple[dict[str, Figure], dict[str, np.ndarray]]:
    memory = alpha.shape[-1]
    every = alpha.reshape(-1, memory)
    some = every[:: -(-len(every) * memory**3 // _DECOMPOSITION_BUDGET)]
    scope = f" On {len(some)} of {len(every)} matrices." * (len(some) < len(every))
    scope += " At the mean coefficients: adaptive ones have no one spectrum." * adaptive

    powers = np.unique(np.geomspace(1, _POWERS, 48).round().astype(int))
    values, euclidean = companion.spectrum(some), companion.amplification(some, powers)
    norms, lives = companion.power_norms(some, _POWERS), companion.half_lives(values)
    from_one = np.abs(values - 1)
    others = lives[np.arange(memory) != from_one.argmin(-1, keepdims=True)]
    rows = {
        "simplex_error": (
            "Distance from the simplex",
            max(-some.min(), np.abs(some.sum(-1) - 1).max()),
            "The largest negative coefficient, or gap between their sum and 1.",
        ),
        "power_norm": ("Largest ‖Cᵏ‖∞", norms.max(), f"For every k up to {_POWERS:,}."),
        "spectral_radius": ("Spectral radius", np.abs(values).max(), "Above 1, a mode grows."),
        "unit_eigenvalue_error": (
            "Distance of the eigenvalue at 1",
            from_one.min(-1).max(),
            "This mode holds a constant, and adds up any bias in an additive input.",
        ),
        "transient_amplification": (
            "Transient amplification, max ‖Cᵏ‖₂",
            euclidean.max(),
            f"At {len(powers)} values of k. On the simplex it is at most √{memory}.",
        ),
        "slowest_half_life": (
            "Slowest other mode's half-life",
            others.max(initial=0),
            "In steps, for the linear recurrence alone.",
        ),
    }
    figures = {key: estimated(name, x, note + scope) for key, (name, x, note) in rows.items()}
    return figures, {
        "coefficients": alpha,
        "eigenvalues": values,
        "half_lives": lives,
        "powers": powers,
        "power_norms": norms[powers],
        "euclidean_norms": euclidean,
    }


@certifies(RouterCore)
def _router(core: RouterCore, points: Points) -> Certificate:
    settings, s = core.settings, core.settings.s
    figures, arrays = _branch_estimates(core, points)
    if settings.constraint != "construction":
        reason = "a penalty only encourages" if settings.constraint == "penalty" else "nothing asks"
        summary = f"No guarantee: {reason} the branches to contract."
        return Certificate(settings.name, False, summary, figures, arrays)

    arrays["jacobian_bounds"] = branches.lipschitz_bounds(core)
    proved = {
        "envelope": exact(
            "s in the envelope δₙ/δ₀ ≤ sⁿ", s, "For two states with the same inputs and routing."
        ),
        "jacobian_bound": exact(
            "Bound on every branch's Jacobian",
            arrays["jacobian_bounds"].max(),
            "From the SVD of these weights. It is at most s.",
        ),
    }
    if s >= 1:
        summary = f"No guarantee: s = {s:g} is not below 1, so the branches need not contract."
        return Certificate(settings.name, False, summary, proved | figures, arrays)
    bound = branches.state_bound(core)
    note = "For any inputs and routing. From a state that you set, add sⁿ‖h₀‖₂."
    proved["state_bound"] = exact("Bound on the state, ‖h‖₂", bound, note)
    summary = (
        f"The core's state stays within a radius of {bound:.3g} for ever. Under the same inputs "
        f"and routing, two states approach each other as {s:g}ⁿ."
    )
    return Certificate(settings.name, True, summary, proved | figures, arrays)


@certifies(Stack)
def _stack(core: Stack, points: Points) -> Certificate:
    bounds, (centre, spread, moves, input_spread) = stack.prediction_bounds(core), core.units
    if bounds is None:
        summary = "No guarantee: nothing bounds the state of these cores."
        return Certificate(core.name, False, summary)
    runs, bounds = stack.real_runs(core, points), np.where(moves, bounds * spread + centre, np.nan)
    bound = np.abs(bounds[:, moves]).max(initial=0)
    largest = np.abs(stack.predictions(core, runs).numpy() * spread + centre)[..., moves]
    note = (
        "For ever, from any context and under any inputs, with no clamp. Samples add noise to it."
    )
    figures = _beside("prediction_bound", "Bound on every prediction", bound, note, largest)
    arrays = {"prediction_bounds": bounds}
    summary = f"No prediction ever exceeds ±{bound:.3g}."
    if not stack.contracts(core):
        return Certificate(core.name, True, summary, figures, arrays)

    rate, gaps = stack.forgetting_rate(core), stack.measured_gaps(core, runs)
    envelopes = {  # a rate nearer 1 buys a smaller constant
        slower: stack.forgetting_envelope(core, slower)[moves].max(initial=0) + _FORGOTTEN
        for slower in rate + (1 - rate) * np.array([0.02, 0.1, 0.3])
    }
    steps = min(np.log(_FORGOTTEN / size) / np.log(slower) for slower, size in envelopes.items())
    late, ended = np.flatnonzero(gaps > 1e-11), gaps[-1] <= _FORGOTTEN
    span = len(late) // 2
    decay = (gaps[late[-1]] / gaps[late[-1] - span]) ** (1 / span) if span else np.nan
    note = "Under the same inputs, each layer's state forgets its start at least this fast a step."
    figures |= _beside("forgetting_rate", "Forgetting rate", rate, note, decay)
    note = "After this many, any two contexts give predictions within 0.01 standard deviations."
    taken = np.flatnonzero(gaps > _FORGOTTEN).max(initial=-1) + 2 if ended else np.nan
    figures |= _beside("forgetting_steps", "Steps to forget the start", np.ceil(steps), note, taken)

    units = spread * moves / input_spread[:, None]
    arrays["input_gains"] = stack.input_gains(core) * units
    gain, seen = arrays["input_gains"].sum(0).max(), stack.measured_gains(core, runs) * units
    note = "Inputs that never differ by more than d give predictions within this times d."
    figures |= _beside("input_gain", "Bound on the gain", gain, note, seen.sum(0))
    summary += (
        f" The start is forgotten at the rate {rate:.5g} a step, and a change of the inputs moves "
        f"the predictions by at most {gain:.3g} times its size."
    )
    return Certificate(core.name, True, summary, figures, arrays)


def _beside(key: str, label: str, bound: float, note: str, seen: Any) -> dict[str, Figure]:
    """An exact bound, and the largest value `seen` on real data."""
    value = float(np.max(seen, initial=0))
    scope = "Along the data that the model carries."
    if value > 0 and key != "forgetting_rate":
        scope += f" The bound is {bound / value:.3g} times this."
    return {
        key: exact(label, bound, note),
        f"measured_{key}": estimated(f"{label}: measured value", value, scope),
    }


def _branch_estimates(
    core: RouterCore, points: Points
) -> tuple[dict[str, Figure], dict[str, np.ndarray]]:
    count = int(core.active)
    # Ten times the budget, as this is one batch where the simplex core has dozens.
    affordable = 10 * _DECOMPOSITION_BUDGET // (core.members * count * core.width**3)
    few = points.sample(max(min(affordable, 256), 1))
    values, weights = branches.singular_values(core, few), branches.routing(core, points)
    arrays = {
        "jacobian_norms": values[..., 0].max(1),
        "least_singular_values": values[..., -1].min(1),
        "usage": weights.mean(1),
        "distortion_constants": branches.distortion(core, few),
    }
    scope = f"At {values.shape[1]} real states."
    return {
        "branches": exact("Branches", count, f"Growth stops at {core.capacity}."),
        "jacobian_norm": estimated("Largest branch Jacobian norm", values.max(), scope),
        "least_usage": estimated(
            "Least used branch's share", arrays["usage"].min(), "Its mean mixing weight."
        ),
        "most_usage": estimated(
            "Most used branch's share", arrays["usage"].max(), "Near 1, the routing has collapsed."
        ),
        "overflow_share": estimated(
            "Overflow bucket's share",
            branches.overflow_share(core, points),
            "Steps that the router marks as served by no branch.",
        ),
        "distortion": estimated(
            "Distortion constant L",
            arrays["distortion_constants"].max(),
            f"With α = {core.settings.distortion_exponent:g}. {scope}",
        ),
        "overlap": estimated(
            "Branch overlap",
            branches.overlap(core, points),
            "0 if a state shows which branch made it, 1 if not at all. "
            "Only near 0 does the routing read as a symbolic shift.",
        ),
        "least_singular_value": estimated(
            "Invertibility",
            values.min(),
            f"The Jacobians' least singular value: above 0, locally invertible. {scope}",
        ),
    }, arrays
