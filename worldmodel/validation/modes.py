"""A router's use of its branches against the true modes, where the data record them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ModeUse:
    """Each member numbers its branches in its own way."""

    modes: np.ndarray  # (M,)
    steps: np.ndarray  # (M,) how many steps had each mode
    usage: np.ndarray  # (E, M, J) the mean mixing weights just after each mode
    information: np.ndarray  # (E,) the share of the modes' entropy that the routing explains


def measure_mode_use(routing: np.ndarray, labels: np.ndarray) -> ModeUse:
    """Compare the mixing weights `(E, N, J)` with the true modes `(N,)`."""
    modes, which, steps = np.unique(labels, return_inverse=True, return_counts=True)
    joint = np.zeros((len(routing), len(modes), routing.shape[-1]))
    np.add.at(joint.swapaxes(0, 1), which, routing.swapaxes(0, 1) / len(labels))
    shares = steps / len(labels)
    unknown = _entropy(shares)
    mutual = unknown + _entropy(joint.sum(1)) - _entropy(joint.reshape(len(joint), -1))
    information = np.clip(mutual / (unknown if len(modes) > 1 else np.nan), 0, 1)
    return ModeUse(modes, steps, joint / shares[:, None], information)


def _entropy(shares: np.ndarray) -> np.ndarray:
    return -(shares * np.log(np.maximum(shares, 1e-300))).sum(-1)
