"""Fits the edge for pictures, and turns rollouts with pictures into ones with columns."""

from dataclasses import replace

import numpy as np

from worldmodel.common.errors import InputError
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import Codec
from worldmodel.fitting.memory import random_features
from worldmodel.model.vision import MAX_DEGREE, Encoder, Features, PictureCodec

_ROWS, _MOST_COLUMNS = 4000, 32
_UNEXPLAINED = 0.05
"""A degree is enough if its moments leave less than this share of the next one's variance open."""
_FAINT, _SMALL = 1e-5, 0.05
"""Shares of the variance. Faint directions go, and small ones unless they can be predicted."""
_PREDICTABLE = 0.3
_EXAMPLES, _EXAMPLE_BYTES = 768, 2**23


def encoded(
    rollouts: Rollouts, like: Codec | None = None, encoder: Encoder | None = None
) -> Rollouts:
    """Rollouts whose flat observations end with their pictures' columns, if they have pictures.

    The encoder is that of a model's codec `like`, or else it is fitted to these rollouts. The
    decoder's examples are always theirs.
    """
    if rollouts.frames is None and encoder is not None:
        raise InputError("encoder is for pictures, and the observations have none. Leave it out.")
    if rollouts.frames is None or isinstance(rollouts.observation_codec, PictureCodec):
        return rollouts
    if isinstance(like, PictureCodec):
        like.require_like(rollouts.observation_codec)
        features, projection = like.features, like.projection
    else:
        features, projection = _fit_encoder(rollouts, rollouts.frames, encoder)
    columns = features.of(rollouts.frames) @ projection[:-1] + projection[-1]
    examples = _far_apart(columns, min(_EXAMPLES, _EXAMPLE_BYTES // rollouts.frames.shape[1]))
    codec, missing = (
        PictureCodec(features, projection, rollouts.frames[examples]),
        rollouts.flat_missing,
    )
    return replace(
        rollouts,
        observation_codec=codec,
        flat_observations=np.c_[rollouts.flat_observations, columns].astype(codec.dtype),
        flat_missing=None if missing is None else np.pad(missing, [(0, 0), (0, columns.shape[1])]),
    )


def _fit_encoder(
    rollouts: Rollouts, frames: np.ndarray, encoder: Encoder | None
) -> tuple[Features, np.ndarray]:
    """The moments of the least degree that tells the frames apart, decorrelated."""
    rng = np.random.default_rng(0)
    steps = rng.permutation(rollouts.steps)[:_ROWS]
    rows = steps + rollouts.episode_of(steps)
    earlier = rows - ~np.isin(steps, rollouts.starts)
    features = Features(rollouts.observation_codec, 1, encoder)
    while True:
        before, now, after = (features.of(frames[at]) for at in (earlier, rows, rows + 1))
        if not np.isfinite(now).all():
            raise InputError("The encoder gave a value that is not finite. Mend it.")
        projection = _whitening(before, now, after, rollouts.flat_inputs[steps], rng)
        if encoder is not None or features.degree == MAX_DEGREE:
            return features, projection
        finer = replace(features, degree=features.degree + 1)
        detail = finer.of(frames[rows])
        left = _residuals(now @ projection[:-1] + projection[-1], detail, rng)
        if left.var(0).sum() <= _UNEXPLAINED * detail.var(0).sum():
            return features, projection
        features = finer


def _whitening(
    before: np.ndarray,
    now: np.ndarray,
    after: np.ndarray,
    inputs: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """`(F + 1, L)`: to uncorrelated columns of unit variance, the most predictable first.

    Sorting them so parts the objects' motion from the flicker of their edges, which is left out.
    """
    centre = now.mean(0)
    _, sizes, directions = np.linalg.svd(now - centre, full_matrices=False)
    sizes = sizes[:_MOST_COLUMNS] / np.sqrt(len(now)) + 1e-9
    sizes = sizes[np.square(sizes / sizes[0]) > _FAINT]
    weights = directions[: len(sizes)].T / sizes
    inputs = (inputs - inputs.mean(0)) / np.maximum(inputs.std(0), 1e-12)
    known = np.c_[(before - centre) @ weights, (now - centre) @ weights, inputs]
    errors = _residuals(known, after @ weights, rng)
    left, turns = np.linalg.eigh(errors.T @ errors / len(errors))
    shares = np.square(sizes) @ np.square(turns) / np.square(sizes).sum()
    weights = weights @ turns[:, (left < _PREDICTABLE) | (shares > _SMALL) | (left == left[0])]
    return np.r_[weights, [-centre @ weights]]


def _residuals(seen: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The leave-one-out errors of a nonlinear regression."""
    features = np.c_[np.ones(len(seen)), seen, random_features(seen, rng)].astype(np.float64)
    solved = np.linalg.solve(features.T @ features + 0.01 * np.eye(features.shape[1]), features.T)
    targets, leverage = targets - targets.mean(0), np.einsum("nf,fn->n", features, solved)
    return (targets - features @ (solved @ targets)) / np.maximum(1 - leverage, 0.1)[:, None]


def _far_apart(columns: np.ndarray, count: int) -> list[int]:
    """Rows that each lie farthest from those before them."""
    chosen, distances = [0], np.full(len(columns), np.inf)
    while len(chosen) < count:
        distances = np.minimum(distances, np.square(columns - columns[chosen[-1]]).sum(1))
        if distances.max() < 1e-10:
            break
        chosen.append(int(distances.argmax()))
    return chosen
