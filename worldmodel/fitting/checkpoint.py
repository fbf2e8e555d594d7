"""A fit's state on disk, from which it goes on exactly as if it had not stopped.

A resumed fit repeats its set-up from the same seed, and then overwrites whatever training changes.
"""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.common.storage import PathLike
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.trainer import Progress, Trainer

_KIND = "checkpoint"


class Checkpoint:
    """Knows which stage a fit is in. With no `path`, it stores nothing."""

    def __init__(
        self, path: PathLike | None, resume: bool, settings: dict[str, Any], updates: int
    ) -> None:
        self.path = None if path is None else Path(path) / "state"
        self.settings = json.loads(json.dumps(settings, default=np.generic.item))
        self.seed: int = self.settings["seed"]
        if self.seed is None:
            self.seed = int(np.random.default_rng().integers(2**62))
        self.budgets = [int(updates)]
        """The total updates by the end of each pass. A larger budget adds a pass."""
        self.stage = 0
        self._trainer: dict[str, Any] | None = None
        self._arrays: dict[str, np.ndarray] = {}
        if self.path is None:
            if resume:
                raise InputError("resume needs the checkpoint folder of the fit to go on with.")
        elif resume and storage.holds(self.path, _KIND):
            self._read(self.path, updates)
        elif storage.holds(self.path, _KIND):
            raise InputError(f"{path} holds an earlier fit. Use resume=True, or another folder.")
        elif not storage.vacant(self.path.parent):
            raise InputError(f"{path} is in use. Choose a new or empty folder for the checkpoint.")

    def restore_network(self, network: nn.Module) -> None:
        if self._arrays:
            self._fill("network", _tensors(network))

    def restore(self, network: nn.Module, trainer: Trainer) -> None:
        """Bring the stage that was interrupted to where it was, whatever its set-up changed."""
        stored, self._trainer = self._trainer, None
        if stored is not None:
            self.restore_network(network)
            self._fill("descent", trainer.state())
            trainer.progress = Progress(**stored["progress"])
            trainer.objective.rng.bit_generator.state = stored["rng"]

    def save(self, network: nn.Module, trainer: Trainer | None = None) -> None:
        """Store a stage under way, or without `trainer` the start of one."""
        if self.path is None or not all(p.isfinite().all() for p in network.parameters()):
            return
        groups = {"network": _tensors(network), "descent": trainer.state() if trainer else []}
        header = {name: getattr(self, name) for name in ("settings", "seed", "budgets", "stage")}
        header["descent"] = trainer and {
            "progress": asdict(trainer.progress),
            "rng": trainer.objective.rng.bit_generator.state,
        }
        arrays = {
            f"{group}.{number}": tensor.numpy(force=True)
            for group, tensors in groups.items()
            for number, tensor in enumerate(tensors)
        }
        storage.write(self.path, _KIND, header, arrays, overwrite=True)

    def _read(self, path: Path, updates: int) -> None:
        header, self._arrays = storage.read(path, _KIND)
        self.seed, self.budgets, self.stage = header["seed"], header["budgets"], header["stage"]
        self._trainer, budget = header["descent"], self.budgets[-1]
        storage.require_same(
            path.parent,
            header["settings"] | {"updates": budget},
            self.settings | {"updates": min(int(updates), budget)},
        )
        if updates > self.budgets[-1]:
            self.budgets.append(int(updates))

    @torch.no_grad()
    def _fill(self, group: str, tensors: list[Tensor]) -> None:
        for number, tensor in enumerate(tensors):
            tensor.copy_(torch.from_numpy(self._arrays[f"{group}.{number}"]))


def fingerprint(rollouts: Rollouts) -> str:
    """A hash of all that a fit reads."""
    digest = hashlib.sha256()
    for name in (
        "lengths",
        "flat_observations",
        "flat_missing",
        "frames",
        "flat_inputs",
        "flat_rewards",
        "terminated",
    ):
        if (array := getattr(rollouts, name)) is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]
