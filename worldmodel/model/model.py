"""`WorldModel`: a fitted network, with everything that it needs to stand alone."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from worldmodel.analysis.certificate import Certificate, certify
from worldmodel.analysis.samples import Points
from worldmodel.common.devices import Device, require_device, threads_for
from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.common.randomness import numpy_generator, torch_generator
from worldmodel.common.settings import require_count
from worldmodel.common.storage import PathLike
from worldmodel.model.files import read_parts, write_parts
from worldmodel.model.forecast import Forecast, element_of
from worldmodel.model.network import Dynamics, time_major
from worldmodel.model.responses import StepResponse, step_response
from worldmodel.model.rollout import TensorModel
from worldmodel.model.support import BlindSpot, Support
from worldmodel.model.trace import Trace
from worldmodel.model.vision import Encoder, PictureCodec


@dataclass(eq=False, repr=False)
class WorldModel(TensorModel):
    """A learned simulator. `fit` makes one, and `load` opens a saved one.

    `observe` and `rollout` work on tensors. The other methods take and give NumPy arrays in the
    data's own units. For a Dict or Tuple space, an array is a dict or tuple of arrays.
    """

    @property
    def observation_space(self) -> spaces.Space:
        return self.observation_codec.space

    @property
    def action_space(self) -> spaces.Space:
        return self.action_codec.space

    @cached_property
    def plain(self) -> WorldModel:
        """This model, with its pictures' encoded columns as observations in place of pictures."""
        codec = self.observation_codec
        return (
            replace(self, observation_codec=codec.plain)
            if isinstance(codec, PictureCodec)
            else self
        )

    def to(self, device: Device) -> WorldModel:
        """This model if it is on `device`, such as "cuda", or else a copy there."""
        device = require_device(device)
        if device == self.device:
            return self
        network = copy.deepcopy(self.network).to(device)
        return replace(
            self, preprocessor=replace(self.preprocessor, device=device), network=network
        )

    def __repr__(self) -> str:
        return (
            f"WorldModel({self.core.name}, {self.network.members} members, "
            f"{self.preprocessor.lags} lags, "
            f"observations {self.observation_space}, actions {self.action_space})"
        )

    @torch.inference_mode()
    def simulate(
        self,
        observations: Any,
        actions: Any,
        sample: bool = False,
        seed: int | None = None,
        *,
        disturbances: Any = None,
    ) -> Any:
        """The H observations `(B, H, obs)` that follow a context, under the given actions.

        `observations` is `(B, C, obs)` and `actions` `(B, C - 1 + H, act)`, for any C ≥ 1. A model
        without actions takes the number H in their place. The result is the expected trajectory,
        or with `sample` one random trajectory for each row, each from one member of the ensemble.
        A model with disturbances needs a row of them for each action. NaN in the context marks a
        missing reading. A forecast that leaves what the data showed gets a `DataWarning`.
        """
        generator = torch_generator(numpy_generator(seed), self.device) if sample else None
        context, plan = self._encode(observations, actions, disturbances, missing=True)
        with threads_for(len(context)):
            forecast = self._forecast(context, plan)
            predicted = forecast.trajectory(generator)
        if self.on_box(predicted).any():
            warnings.warn("The prediction diverged, and was held at the output box.", stacklevel=3)
        elif causes := self.support.explain(forecast.departures(self.support, predicted)):
            warn(" ".join(["This forecast can't be trusted.", *causes]))
        return self.observation_codec.decode(predicted)

    @torch.inference_mode()
    def intervals(
        self,
        observations: Any,
        actions: Any,
        level: float = 0.9,
        samples: int = 100,
        seed: int | None = None,
        *,
        disturbances: Any = None,
    ) -> tuple[Any, Any]:
        """The lower and upper ends of the range that should hold `level` of the real values.

        They come from `samples` random trajectories, scaled to the errors on held-out data, and
        widened where the forecast leaves what the data showed. The first two arguments, and the
        shape of each end, are those of `simulate`.
        """
        if self.plain is not self:
            raise InputError("Pictures have no intervals. Draw some with simulate(sample=True).")
        interval = _interval(level, samples, seed, self.device)
        context, plan = self._encode(observations, actions, disturbances, missing=True)
        with threads_for(len(context) * samples):
            low, high = self._forecast(context, plan).intervals(self.support, *interval)
        return self.observation_codec.unpack(low), self.observation_codec.unpack(high)

    @torch.inference_mode()
    def step_response(
        self,
        steps: int = 100,
        inputs: dict[str, float] | Sequence[str] | None = None,
        level: float = 0.9,
        samples: int = 100,
        seed: int | None = 0,
        *,
        observations: Any = None,
        actions: Any = None,
        disturbances: Any = None,
    ) -> StepResponse:
        """How each output answers a step in each action and disturbance. Print it for a table.

        Args:
            steps: How long each response is followed.
            inputs: Those to step, by name, or a dict of their sizes. By default all, each by its
                standard deviation in the data.
            level: As in `intervals`, and so are `samples` and `seed`.
            observations: One history `(1, C, obs)` to start from, with its C - 1 `actions` and
                `disturbances`, the last of which are held. By default the start is near the data's
                mean, and the mean inputs are held.
        """
        require_count("steps", steps, 1, 100_000)
        history, interval = None, _interval(level, samples, seed, self.device)
        if observations is not None:
            taken = 0 if actions is None else actions
            history = context, plan = self._encode(observations, taken, disturbances, missing=True)
            if plan.shape[:2] != (1, context.shape[1] - 1):
                raise InputError("Give one history: (1, C) observations and (1, C - 1) actions.")
        with threads_for(samples):
            return step_response(self, self.support, history, steps, inputs, interval)

    @property
    def blind_spots(self) -> list[BlindSpot]:
        """The inputs whose effect the data could not show, and how to find it out."""
        return self.support.blind_spots

    @cached_property
    def support(self) -> Support:
        """The region that the data covers."""
        return Support(self)

    @torch.inference_mode()
    def log_likelihood(
        self, observations: Any, actions: Any = None, *, disturbances: Any = None
    ) -> np.ndarray:
        """The log-density `(B, T)` of each next observation given all before it, in nats.

        `observations` is `(B, T + 1, obs)` and `actions` `(B, T, act)`. The density is the
        ensemble's mean, in the data's units, over the columns that change within episodes.
        """
        network, scales, dynamics = self.network, self.preprocessor.scales, Dynamics(self.network)

        def log_density(trace: Trace, change: Tensor) -> Tensor:
            return dynamics.density(trace).log_density(change, network.moves).logsumexp(0)

        units = np.log(network.members) + np.log(scales.change[scales.moves]).sum()
        return self._along(dynamics, observations, actions, disturbances, log_density) - units

    @torch.inference_mode()
    def disagreement(
        self, observations: Any, actions: Any = None, *, disturbances: Any = None
    ) -> np.ndarray:
        """The spread `(B, T)` of the members' predictions, in units of a typical step's change.

        The arguments are those of `log_likelihood`.
        """
        dynamics = Dynamics(self.network)
        return self._along(
            dynamics, observations, actions, disturbances, lambda t, _: dynamics.disagreement(t)
        )

    def certificate(self) -> Certificate:
        """What is guaranteed about the core, and what is estimated at the start states."""
        model, starts = self.to("cpu"), self.starts
        points = model.core_points(starts.observations, starts.actions, starts.usable)
        return certify(model.network.core, points)

    @torch.no_grad()
    def core_points(
        self, observations: np.ndarray, actions: np.ndarray, real: np.ndarray
    ) -> Points:
        """The core along `(B, T + 1, D)` flat data, at the steps that `real` `(B, T)` marks."""
        sequences = self.preprocessor.sequences(observations, actions)
        _, inputs, states = Dynamics(self.network).observe(sequences)
        inputs = inputs.unflatten(1, (-1, len(real))).transpose(1, 2)
        return Points(inputs[:, real].double(), torch.stack(states[:-1], 2)[:, real].double())

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the folder `path`. `overwrite` replaces a model saved there, and nothing else."""
        write_parts(self.to("cpu"), path, overwrite)

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The sides of the output box that come from the data. The others are infinite.

        A side at exactly 0 is a quantity's natural floor, on which it may rest.
        """
        scales, codec = self.preprocessor.scales, self.observation_codec
        return (
            np.where((scales.low > codec.low) & (scales.low != 0), scales.low, -np.inf),
            np.where(scales.high < codec.high, scales.high, np.inf),
        )

    def on_box(self, flat: np.ndarray) -> np.ndarray:
        """Which `(..., D)` raw predictions have failed: they sit on a side of `box`."""
        (low, high), slack = self.box, 1e-3 * self.preprocessor.scales.spread
        return ~((flat > low + slack) & (flat < high - slack)).all(-1)

    def _forecast(self, context: np.ndarray, plan: np.ndarray) -> Forecast:
        known = context.shape[1] - 1
        if plan.shape[1] <= known:
            raise InputError(
                f"{known + 1} observations need more than {known} actions, not {plan.shape[1]}. "
                "Give the C - 1 actions between them, then one for each step to predict."
            )
        forecast = Forecast(self, context, plan)
        if self.on_box(forecast.last).any():
            raise InputError(
                "The context ends far outside the data that the model was fitted on. "
                "Check its units and column order, or fit on data that reaches there."
            )
        return forecast

    def _along(
        self,
        dynamics: Dynamics,
        observations: Any,
        actions: Any,
        disturbances: Any,
        measure: Callable[[Trace, Tensor], Tensor],
    ) -> np.ndarray:
        """`(B, T)`: a measure of the trace and the real change, at every step of real data."""
        context, plan = self._encode(observations, 0 if actions is None else actions, disturbances)
        if plan.shape[1] != context.shape[1] - 1 or not plan.shape[1]:
            raise InputError(
                f"Got {context.shape[1]} observations and {plan.shape[1]} actions for each row. "
                "Give T + 1 observations and T actions, with T at least 1."
            )
        pieces = dynamics.observe_in_pieces(self.preprocessor.sequences(context, plan))
        with threads_for(len(context)):
            values = torch.cat(
                [measure(trace, time_major(part.change)) for part, trace, _ in pieces]
            )
        return values.view(-1, len(context)).T.cpu().double().numpy()

    def _encode(
        self, observations: Any, actions: Any, disturbances: Any, missing: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Flat `(B, C, D)` observations and `(B, T, A)` inputs, checked."""
        codec = self.observation_codec
        packed = codec.pack(observations, 2, missing)
        unread = np.isnan(packed)
        context = codec.expand(np.where(unread, codec.packed_low, packed))
        context[unread[..., element_of(codec)]] = np.nan
        batch, length = context.shape[:2]
        if not batch or unread.all((1, 2)).any():
            raise InputError("A row has no observations, or only NaN. Give each at least one.")
        if not self.action_codec.size and isinstance(actions, int | np.integer):
            require_count("The number of steps", actions, 0)
            plan = np.zeros((batch, length - 1 + actions, 0))
        else:
            plan = self.action_codec.encode(actions, 2)
        if len(plan) != batch:
            raise InputError(
                f"Got {batch} rows of observations and {len(plan)} of actions. Make them equal."
            )
        if disturbances is None and not self.disturbance_codec.size:
            return context, plan
        measured = self._flat(self.disturbance_codec, disturbances, (batch, plan.shape[1]))
        return context, np.concatenate([plan, measured.numpy(force=True)], -1)


def _interval(
    level: float, samples: int, seed: int | None, device: torch.device
) -> tuple[float, int, torch.Generator]:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, not {level!r}.")
    require_count("samples", samples, 2, 100_000)
    return level, samples, torch_generator(numpy_generator(seed), device)


def load(path: PathLike, device: Device = "cpu", encoder: Encoder | None = None) -> WorldModel:
    """Open the model saved in the folder `path`. No stored code runs, and no name is imported.

    A model that was fitted with your own `encoder` for pictures needs it again.
    """
    return WorldModel(**vars(read_parts(path, encoder))).to(device)
