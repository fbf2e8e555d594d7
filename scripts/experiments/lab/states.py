"""A fitted core along held-out episodes."""

import numpy as np

import worldmodel as wm
from lab.systems import Episodes
from worldmodel.analysis import branches
from worldmodel.analysis.samples import Points
from worldmodel.analysis.sensitivity import perturbation_growth
from worldmodel.cores import RouterCore

WARM_UP = 20
PAIR_STEPS = 150


def along(model: wm.WorldModel, episodes: Episodes, steps: int) -> Points:
    """The core's inputs and states after the warm-up, each `(1, B, steps, ...)`."""
    end = WARM_UP + steps
    observations, actions = episodes.observations[:, : end + 1], episodes.actions[:, :end]
    wanted = np.tile(np.arange(end) >= WARM_UP, (len(actions), 1))
    points = model.core_points(observations, actions, wanted)
    return Points(*(part.unflatten(1, (-1, steps)) for part in points))


def router_of(model: wm.WorldModel) -> RouterCore:
    assert isinstance(model.network.core, RouterCore)
    return model.network.core


def largest_jacobian(model: wm.WorldModel, episodes: Episodes) -> float:
    """The largest norm of any branch's Jacobian, at 256 real states."""
    points = Points(*(part.flatten(1, 2) for part in along(model, episodes, 60)))
    return branches.jacobian_norms(router_of(model), points.sample(256)).max()


def pair_growth(model: wm.WorldModel, episodes: Episodes, forced: bool) -> np.ndarray:
    """`δₙ/δ₀` `(B, PAIR_STEPS + 1)` of one pair of core states in each episode."""
    inputs, states = along(model, episodes, PAIR_STEPS)
    return perturbation_growth(model.network.core, inputs, states[:, :, 0], forced)[0]
