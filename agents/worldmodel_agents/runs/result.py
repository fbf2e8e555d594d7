"""What training found, as data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from worldmodel import InputError, Rollouts, WorldModel, stability
from worldmodel.validation import StabilityReport
from worldmodel_agents.control.tracking import Tracking
from worldmodel_agents.evaluation import Evaluation
from worldmodel_agents.sb3.agent import Agent


@dataclass(eq=False, repr=False)
class Result:
    """The fields of a `Run`."""

    agent: Agent
    model: WorldModel
    rollouts: Rollouts | None
    """None if the policy was trained from a model alone."""
    metrics: dict[str, Any]
    """The content of `metrics.json`."""
    evaluation: Evaluation | None = None
    """The real episodes at the end, if there were any."""
    imagined: Evaluation | None = None
    """The same policy's episodes in imagination."""
    held_out: Rollouts | None = None
    """Real steps that the model was not fitted on. They are not saved."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """The environment's arguments. They may be secret, so only their names are saved."""
    task: Tracking | None = None
    """The task that the policy learned, if it was one of tracking."""

    @cached_property
    def stability(self) -> StabilityReport | str:
        """A quick report on the model, from steps that it has not seen, or why there is none."""
        if self.held_out is None:
            return "no real steps were held out"
        try:
            return stability(self.model, self.held_out, "quick", progress=False)
        except InputError as error:  # data that defeats a measurement must not end the run
            return str(error)
