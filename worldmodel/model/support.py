"""What a model's data could not show, and how far a forecast strays from what it did show."""

from typing import Any, Literal, NamedTuple

import numpy as np

from worldmodel.model.files import Parts

_FAR = 0.5
"""A value is far outside the data once it lies this many of its ranges beyond it."""
_TIED = 0.002
"""The variance of a mix of standardised inputs below which they moved only together."""
_DETERMINED = 0.02
"""The freedom below which feedback determined an input."""
_OWN_LAGS, _MAX_FEATURES = 8, 400


class BlindSpot(NamedTuple):
    """Inputs whose effect the data could not show."""

    kind: Literal["constant", "together", "feedback"]
    inputs: list[str]
    text: str
    """What happened, and the experiment that would settle it."""


class Support:
    """The region that a model's data covers, as read from the samples that the model carries."""

    def __init__(self, model: Parts) -> None:
        starts, scales = model.starts, model.preprocessor.scales
        codecs = model.observation_codec, model.action_codec, model.disturbance_codec
        self._names = [name for codec in codecs for name in codec.names]
        self._size, self._scales = len(scales.centre), scales
        rows = np.c_[starts.observations[:, 1:][starts.usable], starts.actions[starts.usable]]
        centre = np.r_[scales.centre, scales.action_centre]
        spread = np.r_[scales.spread, scales.action_spread]
        # The scales saw every row, so they know of a column that moved only outside the samples.
        self._varies = ~np.isclose(rows, centre, rtol=1e-6, atol=0).all(0)
        spread = spread * self._varies
        unseen = spread * (np.ptp(rows, axis=0) == 0)
        self.low = np.minimum(rows.min(0), centre - unseen)
        self.high = np.maximum(rows.max(0), centre + unseen)
        """The range of each observation column, and then of each input."""
        magnitude = np.maximum(np.abs(centre), spread)
        self.magnitude = np.where(magnitude > 0, magnitude, 1)
        # With no evidence, an input may change an output by twice its own relative change.
        self._unknown_gain = 2 * (self.magnitude + 5 * spread)[: self._size]

        inputs, free = scales.normalise_actions(rows[:, self._size :]), self._varies[self._size :]
        constant, apart = np.flatnonzero(~free), free.copy()
        for start, stop in model.action_codec.one_hot:  # a category's columns always sum to 1
            apart[start + free[start:stop].argmax()] = False
        self._ties = _ties(inputs, apart)
        along = inputs @ self._ties
        self._tie_centre, self._tie_reach = along.mean(0), np.ptp(along, axis=0) + 1e-4
        x, u = scales.normalise(starts.observations), scales.normalise_actions(starts.actions)
        self._controlled = np.flatnonzero(freedom(x, u, starts.usable) < _DETERMINED)
        self._spots = {self._size + i: self._spot("constant", [i]) for i in constant}
        spots = [self._spot("together", np.flatnonzero(abs(v) > 0.1)) for v in self._ties.T]
        spots += [self._spot("feedback", [i]) for i in self._controlled]
        self._spots |= dict(enumerate(spots, len(self._names)))

    @property
    def blind_spots(self) -> list[BlindSpot]:
        return list({spot.text: spot for spot in self._spots.values()}.values())

    def departures(self, before: np.ndarray, inputs: np.ndarray, path: np.ndarray) -> np.ndarray:
        """`(B, H, causes)`: how far each step strays, by each cause. It is 0 within the data.

        `path` `(B, H, D)` is the forecast under `inputs` `(B, H, A)`, which follow `before`
        `(B, 1, A)`. A column that varied strays in units of its range. Any other cause strays
        by a share of the input's magnitude.
        """
        values, width = np.concatenate([path, inputs], -1), self.high - self.low
        unit, slack = (
            np.where(self._varies, width, self.magnitude),
            np.where(self._varies, _FAR, 1e-5),
        )
        beyond = np.maximum(self.low - values, values - self.high) / unit - slack
        magnitude = self.magnitude[self._size :]
        along = self._scales.normalise_actions(inputs) @ self._ties - self._tie_centre
        share = np.abs(self._ties.T * self._scales.action_spread / magnitude).max(1, initial=0)
        moved = (np.abs(inputs - before) / magnitude)[..., self._controlled]
        parts = beyond, (np.abs(along) - self._tie_reach) * share, moved
        return np.concatenate(parts, -1).clip(0)

    def widening(self, departures: np.ndarray) -> np.ndarray:
        """`(B, H, D)`: what to add on each side of an interval. No later step takes it back."""
        so_far, far = np.fmax.accumulate(departures, 1), np.zeros(departures.shape[-1], bool)
        far[: len(self._varies)] = self._varies
        ranges, shares = (so_far.max(-1, keepdims=True, initial=0, where=w) for w in (far, ~far))
        return ranges * (self.high - self.low)[: self._size] + shares * self._unknown_gain

    def explain(self, departures: np.ndarray) -> list[str]:
        """A sentence or two for each of the three causes that stray furthest, if any do."""
        worst = departures.max((0, 1))
        causes = [cause for cause in np.argsort(-worst)[:3] if worst[cause] > 0]
        return list(dict.fromkeys(map(self._cause, causes)))

    def _cause(self, cause: int) -> str:
        if cause in self._spots:
            return self._spots[cause].text
        return (
            f"{self._names[cause]!r} goes far outside the model's data, where it lay between "
            f"{self.low[cause]:.4g} and {self.high[cause]:.4g}. Record the system out there, and "
            "fit again."
        )

    def _spot(self, kind: Literal["constant", "together", "feedback"], inputs: Any) -> BlindSpot:
        names = [self._names[self._size + i] for i in inputs]
        named = " and ".join(map(repr, names))
        texts = {
            "constant": f"{named} never moved from {self.low[self._size + inputs[0]]:.4g} in the "
            "model's data, so its effect is unknown. Record a few steps of it, up and down.",
            "together": f"{named} moved only together in the model's data, so their separate "
            "effects are unknown. Record steps of each while the others are held.",
            "feedback": f"Feedback determined {named} in the model's data, so its effect can't be "
            "told from what it reacted to. Record steps of the setpoint, or add a dither to it.",
        }
        return BlindSpot(kind, names, texts[kind])


def freedom(x: np.ndarray, u: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """`(A,)`: of what its own past leaves open about each input, the share that isn't a reaction.

    It is near 0 for the output of a PID controller, and near 1 or more for an input that was
    chosen blindly. The arguments are normalised `(N, T + 1, D)`, `(N, T, A)` and `(N, T)`.
    """
    run, step = np.nonzero(usable[:, _OWN_LAGS:])

    def past(values: np.ndarray, lags: range) -> np.ndarray:
        return np.hstack([values[run, step + _OWN_LAGS - lag] for lag in lags])

    def variance(*parts: np.ndarray) -> np.ndarray:
        features = np.hstack([*parts, np.ones((len(run), 1))])
        errors = now - features @ np.linalg.lstsq(features, now)[0]
        return np.square(errors).sum(0) / (len(run) - features.shape[1]) + 1e-10

    count = max(3 * x.shape[-1] + 2 * u.shape[-1], _OWN_LAGS * u.shape[-1])
    if not u.shape[-1] or count > min(_MAX_FEATURES, len(run) / 4):
        return np.ones(u.shape[-1])
    now = past(u, range(1))
    # The blind guess gets more lags, since the observations also echo a smooth input's past.
    seeing = variance(past(x, range(3)), past(u, range(1, 3)))
    return seeing / variance(past(u, range(1, _OWN_LAGS + 1)))


def _ties(inputs: np.ndarray, among: np.ndarray) -> np.ndarray:
    """`(A, ties)`: the unit mixes of the `among` inputs that hardly varied."""
    among = among & (np.ptp(inputs, axis=0) > 0)
    if not 1 < among.sum() <= len(inputs) / 4:
        return np.zeros((len(among), 0))
    variances, mixes = np.linalg.eigh(np.corrcoef(inputs[:, among].T))
    ties = np.zeros((len(among), (variances < _TIED).sum()))
    ties[among] = mixes[:, variances < _TIED] / inputs[:, among].std(0)[:, None]
    return ties / np.linalg.norm(ties, axis=0)
