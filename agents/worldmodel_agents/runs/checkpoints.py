"""A run's state after a round, as JSON and safetensors in a folder named after that round."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from worldmodel import Rollouts, WorldModel, load
from worldmodel.common import storage
from worldmodel.data.collecting import DeadEnd
from worldmodel.model import Goals
from worldmodel_agents.policy.loop import Loop, RunState
from worldmodel_agents.runs import trees
from worldmodel_agents.runs.resuming import RunCollector
from worldmodel_agents.sb3 import algorithm_state
from worldmodel_agents.sb3.agent import Agent

_KIND = "checkpoint"


def save(folder: Path, state: RunState, last: bool) -> None:
    """Add this round's checkpoint, and only then remove the one before."""
    header: dict[str, Any] = {"real_steps": state.rounds[-1]["real_steps"], "last": last}
    arrays: dict[str, np.ndarray] = {}
    models, parts = {}, {}
    for field in fields(state):
        match value := getattr(state, field.name):
            case Rollouts():
                parts[field.name] = {"kind": "rollouts"}
            case WorldModel():
                parts[field.name], models[field.name] = {"kind": "model"}, value
            case Agent():
                captured = algorithm_state.capture(value.algorithm)
                parts[field.name] = {"kind": "agent", "value": trees.split(captured, arrays)}
            case _:
                parts[field.name] = {"kind": "plain", "value": trees.split(value, arrays)}
    target = folder / f"round-{len(state.rounds)}"
    storage.remove(target)  # only one of format version 1 can have this name
    with storage.atomic(target) as draft:
        storage.write(draft, _KIND, header | {"state": parts}, arrays)
        for name, model in models.items():
            model.save(draft / name)
    for older in set(folder.iterdir()) - {target}:
        storage.remove(older)


def restore(folder: Path, loop: Loop, collector: RunCollector) -> tuple[RunState, bool]:
    """The newest state, and whether it ended a run. The collector is wound back to match it."""
    state = RunState()
    rounds = [int(path.name[6:]) for path in folder.glob("round-*") if path.name[6:].isdecimal()]
    if not rounds:
        collector.rewind(0)
        return state, False
    path = folder / f"round-{max(rounds)}"
    header, arrays = storage.read(path, _KIND)
    if "optimiser" not in header["state"]:  # format version 1: learn anew from its real steps
        collector.rewind(0)
        return state, header["last"]
    if collector.stored < header["real_steps"]:
        raise DeadEnd(
            f"{path} was trained on {header['real_steps']} real steps, but the run's rollouts hold "
            f"{collector.stored}. Restore them."
        )
    collector.rewind(header["real_steps"])
    parts = {field.name: header["state"][field.name] for field in fields(state)}
    for name, part in sorted(parts.items(), key=lambda item: item[1]["kind"] == "agent"):
        value = trees.join(part.get("value"), arrays)
        match part["kind"]:
            case "rollouts":
                value = collector.rollouts()
            case "model":
                value = load(path / name, loop.learning.device, loop.learning.encoder)
                value.goals = Goals.of(collector.rollouts())
            case "agent":  # it comes last, since its shape follows from the other fields
                captured, value = value, loop.untrained(state)
                algorithm_state.restore(value.algorithm, captured)
        setattr(state, name, value)
    return state, header["last"]
