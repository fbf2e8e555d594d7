"""A model's step in the data's units, with its whole state in one row that starts as zeros."""

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.common.errors import InputError
from worldmodel.common.storage import PathLike
from worldmodel.export.columns import Columns
from worldmodel.export.edge import Edge
from worldmodel.export.graph import write_graph
from worldmodel.model.model import WorldModel
from worldmodel.model.network import State


class _Step(nn.Module):
    """A row of state holds the episode's age, the last flat observation and the network's state."""

    @torch.no_grad()
    def __init__(self, model: WorldModel) -> None:
        super().__init__()
        columns, size = Columns(model.observation_codec), model.network.size
        self.edge, self._run = Edge(model, model.dynamics(), columns.dtype), model.run
        self._per_change = columns.constant(
            model.preprocessor.scales.normalise_change(np.ones(size))
        )
        self._sizes = [1, size, self.edge.state_size]
        self.blank = torch.zeros(2, sum(self._sizes), dtype=columns.dtype)
        optional = {
            "reward": model.has_rewards,
            "termination": model.terminates,
            "final_reward": model.has_rewards and model.terminates,
        }
        self.outputs = ["next_observation", *filter(optional.get, optional), "next_state"]

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        edge, columns = self.edge, self.edge.observations
        age, before, rows = inputs["state"].split(self._sizes, 1)
        expected, first = edge.from_rows(rows.float()), age == 0
        given, seen = inputs["measured"][:, None] | first, columns.expand(inputs["observation"])
        now = torch.where(given, seen, self._observation(expected, before))
        history = edge.fill(self._corrected(expected, before, seen), age)
        cold = edge.dynamics.start(torch.where(given, history, expected.history[0]))
        anew = (
            first if edge.network.feedback else given
        )  # without feedback, a reading sets the state
        rows = torch.where(
            anew, edge.to_rows(cold), edge.to_rows(cold._replace(core=expected.core))
        )

        action = edge.normalise_inputs(inputs.get("action", age[:, :0]), inputs.get("disturbances"))
        state, trace, change = next(self._run(edge.dynamics, edge.from_rows(rows), [action], None))
        outcome, older = edge.dynamics.outcome(trace, change), age.clamp(max=edge.network.lags) + 1
        results = {
            "next_observation": columns.confine(columns.contract(self._observation(state, now))),
            "termination": outcome.logit.sigmoid().mean(0),
            "next_state": torch.cat([older, now, edge.to_rows(state).to(now.dtype)], 1),
        }
        for name in ("reward", "final_reward"):
            if name in self.outputs:
                results[name] = edge.scales.denormalise_rewards(getattr(outcome, name)).mean(0)
        return [results[name] for name in self.outputs]

    def _corrected(self, expected: State, before: Tensor, seen: Tensor) -> Tensor:
        """The history, with what was `seen` in place of the predicted observation and change."""
        network, x = self.edge.network, self.edge.normalise(seen)
        if not network.lags:
            return x
        change = ((seen - before) * self._per_change).float()
        return torch.cat([x, change, expected.history[0, :, 2 * network.size :]], 1)

    def _observation(self, state: State, before: Tensor) -> Tensor:
        """The state's flat observation. Columns that never move keep their exact value."""
        network = self.edge.network
        x = state.history[0, :, : network.size].to(before.dtype)
        return torch.where(network.moves > 0, self.edge.scales.denormalise(x), before)


def export_onnx(model: WorldModel, path: PathLike, overwrite: bool = False) -> None:
    """Write the model's expected step as an ONNX file, which runs without this package.

    Its inputs are `observation`, `action`, `disturbances`, `measured` and `state`, which is zeros
    at the start of an episode. Its outputs are `next_observation`, `reward`, `termination`,
    `final_reward` and `next_state`. Those that the data lacks are left out.
    """
    if not isinstance(model, WorldModel):
        raise InputError(f"Can't export a {type(model).__name__}. Give a model from fit or load.")
    step = _Step(model.to("cpu"))
    inputs = {
        "observation": step.edge.observations.example(),
        "action": step.edge.actions.example(),
    }
    if not model.action_codec.size:
        del inputs["action"]
    if model.disturbance_codec.size:
        inputs["disturbances"] = step.edge.disturbances.example()
    inputs |= {"measured": torch.ones(2, dtype=torch.bool), "state": step.blank}
    write_graph(step, inputs, step.outputs, model, path, overwrite)
