"""The limits on single columns past which episodes end, such as a pole's greatest angle.

Data holds nothing beyond such a limit, so a network alone may learn that episodes go on out there.
"""

import numpy as np

_EVIDENCE = 3
"""A limit counts if so many endings lie past it, and past no better one, or if all do."""


def find_limits(observations: np.ndarray, terminal: np.ndarray) -> np.ndarray:
    """`(2, D)`: each column's lower and upper limit, or an infinity.

    `terminal` numbers the rows of `observations` `(N, D)` that ended an episode. The limit that
    accounts for most endings is taken first, as in a greedy set cover.
    """
    going, ended = np.ones((len(observations), 1), bool), observations[terminal]
    going[terminal] = False
    least = observations.min(0, where=going, initial=np.inf)
    edges = np.r_[-least, observations.max(0, where=going, initial=-np.inf)].astype(np.float64)
    beyond, limits = np.c_[-ended, ended] - edges, np.full(len(edges), np.inf)
    unexplained = beyond > 0
    while (counts := unexplained.sum(0)).max() >= np.clip(len(ended), 1, _EVIDENCE):
        side = counts.argmax()
        limits[side] = edges[side] + beyond[beyond[:, side] > 0, side].min() / 2
        unexplained = unexplained[~unexplained[:, side]]
    return limits.reshape(2, -1) * [[-1], [1]]
