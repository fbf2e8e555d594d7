"""The measured disturbances that act on imagined episodes."""

from typing import Any

import numpy as np

from worldmodel.common.errors import InputError
from worldmodel.model.model import WorldModel


class Disturbances:
    """A user's forecast, or else stretches of the logged values."""

    def __init__(self, model: WorldModel, num_envs: int, forecast: Any) -> None:
        codec, starts = model.disturbance_codec, model.starts
        self._logged = starts.actions[..., model.action_codec.size :]
        self._lengths = starts.usable.shape[1] - starts.usable[:, ::-1].argmax(1)
        self.places = np.zeros(num_envs, int)
        """Where each episode began, as a flat index into the logged `(stretches, steps)`."""
        if forecast is not None and not codec.size:
            raise InputError("The model was fitted without disturbances. Leave out the forecast.")
        self._forecast = None if forecast is None else codec.encode(forecast, 1)
        if self._forecast is not None and not len(self._forecast):
            raise InputError("The forecast of disturbances is empty. Give at least one row.")

    def at(self, elapsed: np.ndarray) -> np.ndarray:
        """The flat values `(N, columns)` in episodes that are `elapsed` `(N,)` steps old."""
        if self._forecast is not None:
            return self._forecast.take(elapsed, 0, mode="clip")
        stretch, first = np.divmod(self.places, self._logged.shape[1])
        # At its end a stretch is played backwards, since a jump to another would be a false step.
        period = 2 * self._lengths[stretch]
        step = (first + elapsed) % period
        return self._logged[stretch, np.minimum(step, period - 1 - step)]
