"""The susceptible-infected-recovered model of an epidemic."""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

from worldmodel_envs.base import SystemEnv, SystemVectorEnv
from worldmodel_envs.canvas import BLACK, BLUE, GREEN, ORANGE, RED, Canvas
from worldmodel_envs.checks import check_number
from worldmodel_envs.system import Array, Image, System, box, runge_kutta

RECOVERY = 1 / 14
TRANSMISSION = 3 * RECOVERY
MAX_REDUCTION = 0.8
CAPACITY = 0.1
OVERFLOW_COST = 5.0
OVERFLOW_SOFTNESS = 0.1


@dataclass(frozen=True)
class SIR(System):
    """The state is `(S, I, R)` for each of the last `delay + 1` days, oldest first.

    See `SIREnv` for the options.
    """

    waning: float = 0.0
    delay: int = 0
    noise: float = 0.0

    def __post_init__(self) -> None:
        check_number("waning (a rate per day)", self.waning, 0, 0.5)
        check_number("delay (in days)", self.delay, 0, 100, whole=True)
        check_number("noise", self.noise, 0, 0.5)

    def spaces(self) -> tuple[Box, Box]:
        return box([0, 0, 0], [1, 1, 1]), box([0], [1])

    def sample_start(self, rng: np.random.Generator, batch: tuple[int, ...]) -> Array:
        susceptible = rng.uniform(0.6, 1.0, batch)
        infected = np.exp(rng.uniform(np.log(0.002), np.log(CAPACITY), batch))
        # The start lies `delay` days back, so it is smaller by the growth that is to come.
        infected = infected * np.exp(-(TRANSMISSION * susceptible - RECOVERY) * self.delay)
        others = 1 - infected
        return np.array([others * susceptible, infected, others * (1 - susceptible)]).T

    def check_start(self, start: Array) -> None:
        if ((start < 0) | (start > 1)).any() or (abs(start.sum(-1) - 1) > 1e-6).any():
            raise ValueError("start must be shares (S, I, R) from 0 to 1 that sum to 1")

    def initial(self, start: Array, rng: np.random.Generator) -> Array:
        days = [start / start.sum(-1, keepdims=True)]
        for _ in range(self.delay):
            days.append(self._next_day(days[-1], np.zeros(start.shape[:-1]), rng))
        return np.concatenate(days, axis=-1)

    def step(self, state: Array, action: Array, rng: np.random.Generator) -> Array:
        today = self._next_day(state[..., -3:], action[..., 0], rng)
        return np.concatenate([state[..., 3:], today], axis=-1)

    def _next_day(self, shares: Array, effort: Array, rng: np.random.Generator) -> Array:
        transmission = TRANSMISSION * (1 - MAX_REDUCTION * effort)
        if self.noise:
            factor = rng.lognormal(-(self.noise**2) / 2, self.noise, effort.shape)
            transmission = transmission * factor

        def rates(s: Array, i: Array, r: Array) -> tuple[Array, Array, Array]:
            infections, recoveries, losses = transmission * s * i, RECOVERY * i, self.waning * r
            return losses - infections, infections - recoveries, recoveries - losses

        return runge_kutta(rates, shares, duration=1.0, substeps=2)

    def reward(self, state: Array, action: Array) -> Array:
        excess = state[..., -2] / CAPACITY - 1
        overflow = OVERFLOW_SOFTNESS * np.logaddexp(0, excess / OVERFLOW_SOFTNESS)
        return -OVERFLOW_COST * overflow - action[..., 0] ** 2

    def observe(self, state: Array) -> Array:
        return state[..., :3]

    def draw(self, state: Array) -> Image:
        canvas = Canvas((-0.6, 2.6), (-0.03, 1.03))
        colours = BLUE, RED if state[-2] > CAPACITY else ORANGE, GREEN
        for place, (share, colour) in enumerate(zip(state[-3:], colours, strict=True)):
            canvas.bar(place, 0.4, share, colour)
        canvas.curve(CAPACITY, BLACK)
        return canvas.pixels


class SIREnv(SystemEnv[SIR]):
    """Keep an epidemic under the hospitals' capacity, with little intervention.

    ## Description
    `S' = −βSI + ωR`, `I' = βSI − γI` and `R' = γI − ωR`, with γ = 1/14 a day and
    `β = 3γ·(1 − 0.8·action)`: R0 is 3 with no action and 0.6 with the most. A step lasts a day.

    ## Action Space
    `Box(0, 1, (1,))`: the strength of the intervention.

    ## Observation Space
    `Box(0, 1, (3,))`: the shares `(S, I, R)` of the population, as they were `delay` days ago.

    ## Rewards
    `−0.5·softplus(10·(I/0.1 − 1)) − action²`, with the true `I` before the step. The first term
    is a smooth hinge at the capacity of 0.1, which costs 5 a day at twice the capacity.

    ## Starting State
    `I` is log-uniform in [0.002, 0.1], and 60% to 100% of the others are susceptible. With a delay
    the outbreak starts smaller and has run unchecked for `delay` days.
    `reset(options={"start": (S, I, R)})` sets the first observation.

    ## Episode End
    Truncation after 200 steps. There is no termination.

    ## Arguments
    - `waning=0.0`: ω, the rate a day at which immunity is lost, up to 0.5. Immunity that lasts
      half a year is `1 / 180`.
    - `delay=0`: the reporting delay in days, up to 100.
    - `noise=0.0`: log standard deviation, up to 0.5, of a daily factor on β whose mean is 1.

    ## Version History
    - v0: first version.
    """

    system_type = SIR


class SIRVectorEnv(SystemVectorEnv[SIR]):
    """Many copies of `SIREnv`, with the same options."""

    system_type = SIR
