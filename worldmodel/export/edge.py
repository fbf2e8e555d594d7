"""What lies between a graph's rows and the network: units, cold starts and the state's layout."""

from functools import partial

import torch
from torch import Tensor, nn

from worldmodel.export.columns import Columns, columns_of
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, State


class Edge(nn.Module):
    """A model's NumPy parts as tensors. `precision` is the type in which units are converted."""

    @torch.no_grad()
    def __init__(self, model: WorldModel, dynamics: Dynamics, precision: torch.dtype) -> None:
        super().__init__()
        preprocessor = model.preprocessor
        self.network, self.dynamics = model.network, dynamics
        self.observations = columns_of(model.observation_codec)
        self.actions = Columns(model.action_codec)
        self.disturbances = Columns(model.disturbance_codec)
        self.precision = precision
        self.scales = preprocessor.scales.converted(partial(torch.tensor, dtype=precision))
        self._backcast = preprocessor.floats(preprocessor.backcast)
        history, core = model.starts.cold(preprocessor, self.dynamics)
        self._core_shape = core[:, 0].shape
        self.history_size = history.shape[-1]
        self.state_size = self.history_size + core[:, 0].numel()

    def normalise(self, flat: Tensor) -> Tensor:
        return self.scales.normalise(flat.to(self.precision)).float()

    def normalise_inputs(self, action: Tensor, disturbances: Tensor | None = None) -> Tensor:
        """Packed actions and disturbances, as the network reads them. None takes their mean."""
        flat = self.actions.expand(action).to(self.precision)
        if disturbances is None:
            measured = self.scales.action_centre[flat.shape[1] :].expand(flat.shape[0], -1)
        else:
            measured = self.disturbances.expand(disturbances).to(self.precision)
        flat = torch.cat([flat, measured], 1) if self.disturbances.count else flat
        return self.scales.normalise_actions(flat).float()

    def fill(self, history: Tensor, age: Tensor) -> Tensor:
        """Guess the lags that lie before the start of episodes `age` `(B, 1)` steps old."""
        lags = self.network.lags
        if not lags:
            return history
        maps = self._backcast.index_select(0, age[:, 0].long().clamp(max=lags - 1))
        guessed = torch.baddbmm(maps[:, -1:], history[:, None], maps[:, :-1])[:, 0]
        return torch.where(age < lags, guessed, history)

    def to_rows(self, state: State) -> Tensor:
        """`(B, state_size)`: the history, which the members share, then each member's core."""
        return torch.cat([state.history[0], state.core.transpose(0, 1).flatten(1)], 1)

    def from_rows(self, rows: Tensor) -> State:
        history, core = rows.tensor_split([self.history_size], 1)
        core = core.unflatten(1, self._core_shape).transpose(0, 1)
        return State(history.expand(self.network.members, -1, -1), core)
