"""The order of training: the dynamics, then the density, then the reward and termination."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from worldmodel.fitting.checkpoint import Checkpoint
from worldmodel.fitting.closed_loop import ClosedLoop
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.effort import FitSettings
from worldmodel.fitting.free_run import FreeRun
from worldmodel.fitting.missing import impute
from worldmodel.fitting.monitor import Report
from worldmodel.fitting.readout import Cache, DensityReadout, OutcomeReadout, cache_traces
from worldmodel.fitting.trainer import Trainer
from worldmodel.model.network import Network
from worldmodel.model.preprocessor import Preprocessor

_READOUT_UPDATES = 1000


def train(
    network: Network,
    preprocessor: Preprocessor,
    dataset: Dataset,
    settings: FitSettings,
    memory: int,
    checkpoint: Checkpoint,
    monitor: Callable[[str, int], AbstractContextManager[Report]],
) -> None:
    """Run the stages that the checkpoint lacks. The data needs `memory` steps of its past."""

    @lru_cache(maxsize=1)
    def traces(number: int) -> Cache:
        """What the dynamics of pass `number` make of the data, for both of its readouts."""
        rng = np.random.default_rng([checkpoint.seed, 2, number])
        return cache_traces(network, preprocessor, dataset, rng, memory)

    def prepare(name: str, updates: int, rng: np.random.Generator) -> Trainer:
        if name == "dynamics":
            network.density.widening.zero_()
            network.outcome.usual_bonus.fill_(dataset.terminal_bonus(preprocessor))
            given = network, preprocessor, dataset, settings, rng
            loop = ClosedLoop(*given, memory) if network.feedback else FreeRun(*given)
            return Trainer(network, loop, replace(settings, updates=updates))
        brief = replace(settings, updates=min(updates // 3 + 1, _READOUT_UPDATES))
        readout = DensityReadout if name == "density" else OutcomeReadout
        objective = readout(
            network, preprocessor, dataset, traces(checkpoint.stage // len(names)), rng
        )
        return Trainer(getattr(network, name), objective, brief)

    names = ["dynamics", "density"]
    if dataset.terminates or preprocessor.scales.rewards_vary:
        names.append("outcome")
    stages = [(name, b - a) for a, b in pairwise([0, *checkpoint.budgets]) for name in names]
    checkpoint.restore_network(network)
    network.train()
    for name, updates in stages[checkpoint.stage :]:
        trainer = prepare(
            name, updates, np.random.default_rng([checkpoint.seed, 1, checkpoint.stage])
        )
        checkpoint.restore(network, trainer)
        if name == "dynamics":
            impute(network, preprocessor, dataset)
        with monitor(name, trainer.settings.updates) as report:
            while trainer.progress.done < trainer.progress.end:
                loss, score = trainer.update()
                if score is not None:
                    checkpoint.save(network, trainer)
                report(trainer.progress.done, loss, score)
        trainer.finish()
        checkpoint.stage += 1
        checkpoint.save(network)
    impute(network.eval(), preprocessor, dataset)
