"""The switching systems as environments."""

from numpy.typing import ArrayLike

from worldmodel_envs.base import Copies, SystemEnv, SystemVectorEnv
from worldmodel_envs.switching_system import Switching, Switching1D, Switching2D
from worldmodel_envs.system import Array


class ExactFilter(Copies[Switching]):
    """Gives a switching environment the best likelihood that any model can reach on average."""

    def log_likelihood(self, observations: ArrayLike, actions: ArrayLike) -> Array:
        """The exact log-density, in nats, of each next observation given all that came before.

        `(B, T+1, obs)` and `(B, T, act)` give `(B, T)`. Each row is taken to begin at a reset.
        The filter knows the system's laws, but not its modes.
        """
        return self.system.log_likelihood(observations, actions)


class Switching1DEnv(ExactFilter, SystemEnv[Switching]):
    """Hold a point on a line at the origin while a hidden mode changes its dynamics.

    ## Description
    Each step draws a mode, then moves `x ← a·x + b·action + c + noise`. The common modes'
    `(a, b, c)` are spread evenly from (0.9, 0.4, −0.2) to (0.7, 0.5, 0.25). The last mode,
    (0.5, 0.2, 1.2), is rare: it takes 2% of steps, in visits of 5 steps on average.
    `info["mode"]` is the mode that produced the step. `log_likelihood` is the exact filter.

    ## Action Space
    `Box(-1, 1, (1,))`: a push.

    ## Observation Space
    The position `x`. It is never clipped: the bounds are wide enough to hold it.

    ## Rewards
    `−log(1 + ‖x‖²) − 0.05·‖action‖²`, with `x` before the step.

    ## Starting State
    Each coordinate is uniform in [-2, 2], or `reset(options={"start": x})`. The mode is the rare
    one with probability 0.02, and otherwise any common one.

    ## Episode End
    Truncation after 200 steps. There is no termination.

    ## Arguments
    - `modes=3`: the number of modes, the rare one included, from 2 to 8.
    - `switching="markov"`: a common mode is redrawn evenly with probability 0.1 a step. With
      `"state"` the draw favours modes that drift back to the origin, and the rare mode is entered
      0.5 to 1.5 times as often, more so on the right.
    - `noise=0.02`: standard deviation, up to 1, of the Gaussian noise on each coordinate.

    ## Version History
    - v0: first version.
    """

    system_type = Switching1D


class Switching2DEnv(ExactFilter, SystemEnv[Switching]):
    """Hold a point in a plane at the origin while a hidden mode changes its dynamics.

    ## Description
    Each step draws a mode, then moves `x ← ρ·R(θ)·x + b·action + c + noise`, where `R` rotates.
    The common modes have ρ = 0.9, b = 0.5, θ spread evenly from 0.25 to −0.35, and drifts `c` of
    length 0.3 spread evenly round the circle from (0.3, 0). The last mode is rare, with ρ = 0.7,
    b = 0.2, θ = 0.8 and c = (0, −1.5): it takes 2% of steps, in visits of 5 steps on average.
    `info["mode"]` is the mode that produced the step. `log_likelihood` is the exact filter.

    ## Action Space
    `Box(-1, 1, (2,))`: a push along each axis.

    ## Observation Space
    The position `x`, of shape `(2,)`. It is never clipped: the bounds are wide enough to hold it.

    ## Rewards, Starting State, Episode End and Arguments
    As in `Switching1DEnv`.

    ## Version History
    - v0: first version.
    """

    system_type = Switching2D


class Switching1DVectorEnv(ExactFilter, SystemVectorEnv[Switching]):
    """Many copies of `Switching1DEnv`, with the same options."""

    system_type = Switching1D


class Switching2DVectorEnv(ExactFilter, SystemVectorEnv[Switching]):
    """Many copies of `Switching2DEnv`, with the same options."""

    system_type = Switching2D
