"""The FitzHugh-Nagumo model of a nerve cell."""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

from worldmodel_envs.base import SystemEnv, SystemVectorEnv
from worldmodel_envs.canvas import BLACK, BLUE, GREY, ORANGE, Canvas
from worldmodel_envs.checks import check_choice, check_number
from worldmodel_envs.system import Array, Image, System, box, runge_kutta

A, B, EPSILON = 0.7, 0.8, 0.08
BIAS = {"oscillatory": 0.5, "excitable": 0.0}
STEP_TIME = 0.5
STIMULUS_COST = 0.1
# The flow points into this box for any current up to 11 in size: 9 deviations of the most noise.
LIMITS = (4.0, 6.0)


@dataclass(frozen=True)
class FitzHughNagumo(System):
    """The state is `(v, w)`. See `FitzHughNagumoEnv` for the options."""

    regime: str = "oscillatory"
    voltage_only: bool = False
    noise: float = 0.0

    def __post_init__(self) -> None:
        check_choice("regime", self.regime, BIAS)
        check_choice("voltage_only", self.voltage_only, [False, True])
        check_number("noise", self.noise, 0, 1)

    def spaces(self) -> tuple[Box, Box]:
        high = self.observe(np.array(LIMITS))
        return box(list(-high), list(high)), box([-1], [1])

    def sample_start(self, rng: np.random.Generator, batch: tuple[int, ...]) -> Array:
        return rng.uniform((-2.0, -0.7), (2.0, 1.5), (*batch, 2))

    def check_start(self, start: Array) -> None:
        if (abs(start) > 3).any():
            raise ValueError("start must be (v, w) with both from -3 to 3")

    def step(self, state: Array, action: Array, rng: np.random.Generator) -> Array:
        current = BIAS[self.regime] + action[..., 0]
        if self.noise:
            current = current + rng.normal(0, self.noise, current.shape)

        def rates(v: Array, w: Array) -> tuple[Array, Array]:
            return v - v * v * v / 3 - w + current, EPSILON * (v + A - B * w)

        # Paths that graze the firing threshold magnify any error several hundred times.
        return runge_kutta(rates, state, STEP_TIME, substeps=16)

    def reward(self, state: Array, action: Array) -> Array:
        return -(state[..., 0] ** 2) - STIMULUS_COST * action[..., 0] ** 2

    def observe(self, state: Array) -> Array:
        return state[..., :1] if self.voltage_only else state

    def draw(self, state: Array) -> Image:
        canvas = Canvas((-2.6, 2.6), (-1.5, 2.5))
        v = canvas.x
        canvas.vertical(0, GREY)
        canvas.curve(v - v**3 / 3 + BIAS[self.regime], BLUE)
        canvas.curve((v + A) / B, ORANGE)
        canvas.dot(state[0], state[1], BLACK)
        return canvas.pixels


class FitzHughNagumoEnv(SystemEnv[FitzHughNagumo]):
    """Hold a nerve cell's voltage at zero, where it is unstable, with little stimulus.

    ## Description
    `v' = v − v³/3 − w + I` and `w' = ε(v + a − b·w)`, with a = 0.7, b = 0.8 and ε = 0.08.
    `I` is the regime's bias plus the action. A step lasts 0.5 time units.

    ## Action Space
    `Box(-1, 1, (1,))`: the stimulus current, held over the step.

    ## Observation Space
    The voltage `v` in [-4, 4] and, unless `voltage_only`, the recovery variable `w` in [-6, 6].

    ## Rewards
    `−v² − 0.1·action²`, with `v` before the step.

    ## Starting State
    `v` is uniform in [-2, 2] and `w` in [-0.7, 1.5], or `reset(options={"start": (v, w)})`.

    ## Episode End
    Truncation after 200 steps. There is no termination.

    ## Arguments
    - `regime="oscillatory"`: a bias of 0.5, at which the cell fires with period 39.47. With
      `"excitable"` the bias is 0 and the cell rests at (−1.1994, −0.6243).
    - `voltage_only=False`: hide `w`.
    - `noise=0.0`: standard deviation, up to 1, of a Gaussian current drawn for each step.

    ## Version History
    - v0: first version.
    """

    system_type = FitzHughNagumo


class FitzHughNagumoVectorEnv(SystemVectorEnv[FitzHughNagumo]):
    """Many copies of `FitzHughNagumoEnv`, with the same options."""

    system_type = FitzHughNagumo
