"""The samples of real data that a model carries, to start imagined episodes from."""

from dataclasses import dataclass

import numpy as np
import torch

from worldmodel.model.network import Dynamics, State, time_major
from worldmodel.model.preprocessor import Preprocessor


@dataclass(frozen=True)
class Starts:
    """Short stretches of the data, flat and in its own units."""

    observations: np.ndarray  # (N, T + 1, D)
    actions: np.ndarray  # (N, T, A)
    usable: np.ndarray  # (N, T): real steps whose past is either known or warmed on
    first: np.ndarray  # (M, D): observations that began an episode

    @property
    def seen(self) -> np.ndarray:
        """The observation ahead of each usable step, as rows."""
        return self.observations[:, :-1][self.usable]

    @torch.no_grad()
    def warm(self, preprocessor: Preprocessor, dynamics: Dynamics) -> State:
        """The state ahead of each usable step, with the core warmed on the real steps before it."""
        sequences = preprocessor.sequences(self.observations, self.actions)
        pieces = dynamics.observe_in_pieces(sequences)
        cores = [core for _, _, states in pieces for core in states[:-1]]
        rows = self.usable.T.ravel()
        history = time_major(sequences.history[:, :-1])[rows]
        core = torch.cat(cores, 1)[:, rows]
        return State(history.expand(len(core), -1, -1), core)

    @torch.no_grad()
    def cold(self, preprocessor: Preprocessor, dynamics: Dynamics) -> State:
        """The state at the first observation of each episode."""
        no_actions = np.zeros((len(self.first), 0, self.actions.shape[-1]))
        return dynamics.start(preprocessor.sequences(self.first[:, None], no_actions).history[:, 0])
