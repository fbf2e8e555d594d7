"""The baseline that a practitioner would write: `torch.nn.GRU`, trained with Adam."""

import copy
import math
import time

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel import Rollouts

_CONTEXT, _CHECKS = 32, 20


class ConventionalGRU(nn.Module):
    """Reads the standardised observation and action, and predicts the observation's change.

    The defaults did best on validation data, over widths of 32 to 128, learning rates of 0.003 to
    0.03, and one-step against multi-step training.
    """

    def __init__(self, rollouts: Rollouts, width: int = 32) -> None:
        super().__init__()
        observations = np.stack([episode.observations for episode in rollouts])
        actions = np.stack([episode.actions for episode in rollouts])
        self.moments = [(part.mean((0, 1)), part.std((0, 1))) for part in (observations, actions)]
        self.observations, self.actions = self._standardise(observations, actions)
        self.step_size = self.observations.diff(dim=1).std((0, 1))
        size = observations.shape[-1]
        self.gru = nn.GRU(size + actions.shape[-1], width, batch_first=True)
        self.head = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, size))

    def forward(self, context: Tensor, actions: Tensor) -> Tensor:
        """The next observation at every step: from real ones first, and then from its own."""
        known = context.shape[1]
        output, state = self.gru(torch.cat([context, actions[:, :known]], -1))
        predicted = [context + self.step_size * self.head(output)]
        for action in actions[:, known:].unbind(1):
            last = predicted[-1][:, -1:]
            output, state = self.gru(torch.cat([last, action.unsqueeze(1)], -1), state)
            predicted.append(last + self.step_size * self.head(output))
        return torch.cat(predicted, 1)

    def fit(self, seconds: float, rate: float = 0.03, horizon: int = 1) -> None:
        """Train for so much CPU time, and keep the weights that did best on held-out episodes."""
        optimiser, began = torch.optim.Adam(self.parameters(), fused=True), time.process_time()
        episodes = torch.arange(len(self.actions))
        held = self._windows(episodes[episodes % 10 == 0], 64, 50)
        best, kept, checks, progress = math.inf, None, 0, 0.0
        while progress < 1:
            loss = self._error(*self._windows(episodes[episodes % 10 > 0], 32, horizon)).log()
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimiser.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * progress)) / 2
            optimiser.step()
            progress = (time.process_time() - began) / seconds
            if progress >= (checks + 1) / _CHECKS:
                with torch.no_grad():
                    score, checks = float(self._error(*held)), checks + 1
                if score < best:
                    best, kept = score, copy.deepcopy(self.state_dict())
        self.load_state_dict(kept or self.state_dict())

    @torch.no_grad()
    def simulate(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """As `WorldModel.simulate`."""
        predicted = self(*self._standardise(observations, actions))[:, observations.shape[1] - 1 :]
        mean, deviation = self.moments[0]
        return predicted.numpy() * deviation + mean

    def _windows(self, episodes: Tensor, count: int, horizon: int) -> tuple[Tensor, Tensor]:
        rows, length = episodes[torch.randint(len(episodes), (count, 1))], _CONTEXT + horizon
        steps = torch.randint(self.actions.shape[1] - length + 1, (count, 1)) + torch.arange(length)
        return self.observations[rows, steps], self.actions[rows, steps[:, :-1]]

    def _error(self, observations: Tensor, actions: Tensor) -> Tensor:
        errors = self(observations[:, :_CONTEXT], actions) - observations[:, 1:]
        return errors[:, _CONTEXT // 2 :].square().mean()

    def _standardise(self, *parts: np.ndarray) -> list[Tensor]:
        pairs = zip(parts, self.moments, strict=True)
        return [torch.tensor((part - mean) / std).float() for part, (mean, std) in pairs]
