"""Turns raw observations and actions into what the network reads.

At each step the network reads a *history*: the observation `x`, then one block for each of the
last `lags` steps, newest first. A block holds that step's change in `x`, its action, and a flag
that is 1 if the step lies before the start of what is known.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldmodel.common.devices import CPU
from worldmodel.model.scales import Array, Scales


class Sequences(NamedTuple):
    """B normalised sequences of T steps."""

    history: Tensor  # (B, T + 1, history size)
    actions: Tensor  # (B, T, A)
    change: Tensor  # (B, T, D)

    def between(self, start: int, stop: int) -> Sequences:
        """Steps `start` to `stop - 1`."""
        history, actions, change = self
        return Sequences(
            history[:, start : stop + 1], actions[:, start:stop], change[:, start:stop]
        )


@dataclass(frozen=True)
class Preprocessor:
    """The scales, and how to fill in lags that lie before the start of what is known."""

    scales: Scales
    backcast: np.ndarray
    """`(lags, history size + 1, history size)`. Entry `k` is the affine map from a history with
    `k` known blocks to the best linear guess of a full one."""
    device: torch.device = CPU
    """Where the network is, and so where its inputs go."""

    @property
    def lags(self) -> int:
        return len(self.backcast)

    def sequences(
        self, observations: Array, actions: Array, age: np.ndarray | None = None
    ) -> Sequences:
        """Normalise `(B, T + 1, D)` observations and `(B, T, A)` actions that have no past.

        With `age` `(B,)`, both are `resident`, and lead with `lags` more steps, of which the last
        `age` count.
        """
        if age is None:
            age = np.zeros(len(observations), int)
            observations, actions = self.resident(observations), self.resident(actions)
            library: Any = torch if isinstance(observations, Tensor) else np
            before = [observations[:, :1]] * self.lags
            observations = library.concatenate([*before, observations], 1)
            unknown = library.zeros_like(observations[:, : self.lags][..., [0] * actions.shape[-1]])
            actions = library.concatenate([unknown, actions], 1)
        scales, backcast = self.scales_for(observations), self._backcast_for(observations)
        history, actions, change = stack_lags(scales, self.lags, observations, actions)
        early = history[:, : self.lags]
        known = age[:, None] + np.arange(early.shape[1])
        for count in np.unique(known[known < self.lags]):
            fill, rows = backcast[count], known == count
            early[rows] = early[rows] @ fill[:-1] + fill[-1]
        return Sequences(self.floats(history), self.floats(actions), self.floats(change))

    @property
    def precision(self) -> torch.dtype:
        """The type in which tensors change units: float64, where the device has it."""
        return torch.float32 if self.device.type == "mps" else torch.float64

    def resident(self, values: Array) -> Array:
        """The values on the device. A CPU keeps an array, since NumPy has less overhead."""
        return values if self.device == CPU or isinstance(values, Tensor) else self._tensor(values)

    def scales_for(self, values: Array) -> Scales:
        """The scales, as the same kind of array as `values`."""
        return self._tensors[0] if isinstance(values, Tensor) else self.scales

    def floats(self, values: Array) -> Tensor:
        """A copy in the network's type, on its device."""
        if isinstance(values, Tensor):
            return values.to(torch.float32, copy=True)
        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def _backcast_for(self, values: Array) -> Array:
        return self._tensors[1] if isinstance(values, Tensor) else self.backcast

    def _tensor(self, values: np.ndarray) -> Tensor:
        dtype = self.precision if values.dtype == np.float64 else None
        return torch.tensor(values, dtype=dtype, device=self.device)

    @cached_property
    @torch.inference_mode(False)
    def _tensors(self) -> tuple[Scales, Tensor]:
        return self.scales.converted(self._tensor), self._tensor(self.backcast)


def stack_lags(
    scales: Scales, lags: int, observations: Array, actions: Array
) -> tuple[Array, Array, Array]:
    """The histories, actions and changes of T steps, in float64, from `lags + T` raw steps."""
    library: Any = torch if isinstance(observations, Tensor) else np
    observations = observations + library.zeros_like(scales.centre)  # as precise as the scales
    change = scales.normalise_change(observations[:, 1:] - observations[:, :-1])
    actions = scales.normalise_actions(actions)
    history = scales.normalise(observations[:, lags:])
    if lags:
        blocks = library.concatenate([change, actions, library.zeros_like(change[..., :1])], -1)
        past = blocks[:, np.arange(history.shape[1])[:, None] + np.arange(lags - 1, -1, -1)]
        history = library.concatenate([history, past.reshape(*history.shape[:2], -1)], -1)
    return history, actions[:, lags:], change[:, lags:]


def history_size(observation_size: int, action_size: int, lags: int) -> int:
    """The number of entries in a history, which is also where block number `lags` would begin."""
    return observation_size + lags * (observation_size + action_size + 1)
