"""Predictions of one fixed shape from one state, for a control loop that needs them quickly."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.imagine.static_graph import StaticGraph
from worldmodel.model.model import WorldModel
from worldmodel.model.network import State
from worldmodel.model.trace import Trace


class Predictor:
    """The members' mean under `rows` plans of `steps` inputs. Arrays are in the data's units."""

    @torch.inference_mode()
    def __init__(self, model: WorldModel, rows: int, steps: int) -> None:
        self._arguments = model, rows, steps
        self._scales, self._dynamics = model.preprocessor.scales, model.dynamics()
        cold = model.starts.cold(model.preprocessor, self._dynamics)
        self._state = State(*(part.contiguous() for part in cold.rows([0] * rows)))
        self._inputs = torch.zeros(steps, rows, model.network.action_size)
        self._bias = torch.zeros(model.network.size)
        self._predict = StaticGraph(self._roll)

    def __reduce__(self) -> tuple[type, tuple[WorldModel, int, int]]:
        return Predictor, self._arguments

    @torch.inference_mode()
    def __call__(self, state: State, inputs: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """`(rows, steps, D)` under `(rows, steps, A)` inputs, with `bias` added to every change."""
        for ours, given in zip(self._state, state, strict=True):
            ours.copy_(given)
        self._inputs.copy_(torch.from_numpy(self._scales.normalise_actions(inputs)).transpose(0, 1))
        self._bias.copy_(torch.from_numpy(self._scales.normalise_change(bias)))
        return self._scales.denormalise(self._predict().numpy())

    def _roll(self) -> Tensor:
        state, seen = self._state, []
        for inputs in self._inputs.unbind():
            state = self._dynamics.step(state, inputs, self._biased).state
            seen.append(state.history[0, :, : len(self._bias)])
        return torch.stack(seen, 1)

    def _biased(self, trace: Trace) -> Tensor:
        return (trace.mean.mean(0) + self._bias).expand_as(trace.mean)
