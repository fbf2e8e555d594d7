"""A run's deterministic policy as an ONNX graph, from real observations to real actions."""

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel import InputError
from worldmodel.common import PathLike
from worldmodel.export import Columns, Edge, columns_of, write_graph
from worldmodel.imagine import Tracker
from worldmodel.model import latent
from worldmodel_agents.control.tracking import Recall, Tracking
from worldmodel_agents.runs.run import Run
from worldmodel_agents.sb3.adapter import shaped
from worldmodel_agents.sb3.isolation import isolated


class _Policy(nn.Module):
    """SB3's `predict` and the adapter around it."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.policy, self.adapter = run.policy.policy, run.agent.adapter
        self.constraints = run.agent.constraints
        self.observations = Columns(self.adapter.observations)
        self.actions = Columns(self.adapter.actions)
        space = self.policy.action_space
        self._ends = None
        if isinstance(space, spaces.Box) and self.policy.squash_output:
            self._ends = [self.actions.constant(end.ravel()) for end in (space.low, space.high)]

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        packed = inputs["observation"]
        if self.adapter.keeps_observations:
            seen = shaped(packed, self.policy.observation_space)
        else:
            seen = self.observations.expand(packed).float()
        chosen = self.policy._predict(seen, deterministic=True)
        chosen = chosen.reshape(-1, self.actions.count).to(self.actions.dtype)
        if self._ends is not None:
            chosen = torch.lerp(self._ends[0], self._ends[1], (chosen + 1) / 2)
        elif not isinstance(self.policy.action_space, spaces.Box):
            chosen = chosen + self.actions.low
        if self.constraints:
            chosen = self.constraints.confine(chosen, inputs.get("last_action", chosen))
        return self.actions.confine(chosen)


class _Tracking(nn.Module):
    """A row of state holds a 1 once the loop has begun, and a `Recall` without its action."""

    def __init__(self, run: Run, task: Tracking) -> None:
        super().__init__()
        self.policy, self.task, model = _Policy(run), task, task.model
        self.outputs, self.measured = map(
            Columns, (model.observation_codec, model.disturbance_codec)
        )
        self._sizes = [1, *task.sizes[1:]]
        self.examples = {
            name: torch.zeros(2, size, dtype=self.outputs.dtype)
            for name, size in {
                "observation": self.outputs.count,
                "setpoint": len(task.plant.track),
                "disturbances": self.measured.count,
                "last_action": task.sizes[0],
                "state": sum(self._sizes),
            }.items()
            if size
        }

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        (begun, *kept), last = inputs["state"].split(self._sizes, 1), inputs["last_action"]
        outputs = self.outputs.expand(inputs["observation"])
        measured = self.measured.expand(inputs.get("disturbances", last[:, :0]))
        pairs = zip(self.task.begin(outputs, last, measured)[1:], kept, strict=True)
        recall = Recall(last, *(torch.where(begun == 0, new, old) for new, old in pairs))
        seen, recall = self.task.see(recall, outputs, inputs["setpoint"], measured)
        action, *kept = self.task.act(recall, self.policy({"observation": seen}))
        return action, torch.cat([torch.ones_like(begun), *kept], 1)


class _Remembering(nn.Module):
    """A row of state holds a 1 once its episode has begun, the last action and a `State`."""

    @torch.no_grad()
    def __init__(self, run: Run) -> None:
        super().__init__()
        tracker = Tracker(run.model.to("cpu"))
        # `follow` takes differences of normalised observations, so they must round as in NumPy.
        self.policy, self.edge = _Policy(run), Edge(tracker.model, tracker.dynamics, torch.float64)
        self._sizes = [1, self.edge.network.action_size, self.edge.state_size]
        self.blank = torch.zeros(2, sum(self._sizes))

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        edge, dynamics = self.edge, self.edge.dynamics
        begun, taken, rows = inputs["state"].split(self._sizes, 1)
        x = edge.normalise(edge.observations.expand(inputs["observation"]))
        alone = F.pad(x, (0, edge.history_size - edge.network.size))
        cold = dynamics.start(edge.fill(alone, torch.zeros_like(begun)))
        warm = dynamics.follow(edge.from_rows(rows), taken, x)
        rows = torch.where(begun == 0, edge.to_rows(cold), edge.to_rows(warm))
        action = self.policy(inputs | {"observation": latent(edge.network, edge.from_rows(rows))})
        return action, torch.cat([torch.ones_like(begun), edge.normalise_inputs(action), rows], 1)


def export_onnx(run: Run, path: PathLike, overwrite: bool = False) -> None:
    """Write a run's deterministic policy as an ONNX file, which runs without this package.

    It maps `observation` to `action`. A policy with memory also takes `state`, which is zeros at
    the start of an episode, and gives `next_state`. One with rate limits takes `last_action`,
    which is NaN at the start. The policy of a `Tracking` task takes `observation`, `setpoint`, any
    `disturbances`, `last_action` and `state`.
    """
    if not isinstance(run, Run):
        raise InputError(f"Can't export a {type(run).__name__}. Give a run from train or load_run.")
    policy, model, device = run.policy.policy, run.model, run.policy.device
    if type(policy).predict is not BasePolicy.predict:
        raise InputError(
            f"{type(run.policy).__name__} chooses its actions in a way of its own, which can't be "
            "exported. Train with one of SB3's own algorithms."
        )
    inputs, outputs = {"observation": columns_of(model.observation_codec).example()}, ["action"]
    module: nn.Module = _Policy(run) if run.agent.memory is None else _Remembering(run)
    if isinstance(module, _Remembering):
        inputs["state"], outputs = module.blank, ["action", "next_state"]
    if run.agent.constraints.has_rates:
        inputs["last_action"] = Columns(model.action_codec).example()
    if run.task is not None:
        module = _Tracking(run, run.task)
        inputs, outputs = module.examples, ["action", "next_state"]

    with isolated(0):  # it also switches off the distributions' checks, which can't be traced
        try:
            policy.cpu()
            write_graph(module, inputs, outputs, model, path, overwrite)
        finally:
            policy.to(device)
