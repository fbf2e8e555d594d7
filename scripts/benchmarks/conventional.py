"""The baseline that a practitioner would write: `torch.nn.GRU`, trained with Adam."""

import math
import time

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel import Rollouts


class ConventionalGRU(nn.Module):
    """Reads the standardised observation and action, and predicts the observation's change.

    The defaults did best on validation data, over widths of 32 to 128, learning rates of 0.003 to
    0.03, and one-step against multi-step training.
    """

    def __init__(self, rollouts: Rollouts, width: int = 64) -> None:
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

    def fit(self, seconds: float, rate: float = 0.01, context: int = 32, horizon: int = 16) -> None:
        """Train for so much CPU time, with a learning rate that falls along a cosine."""
        optimiser, began = torch.optim.Adam(self.parameters(), fused=True), time.process_time()
        episodes, length = self.actions.shape[:2]
        while (progress := (time.process_time() - began) / seconds) < 1:
            rows = torch.randint(episodes, (32, 1))
            steps = torch.randint(length - context - horizon + 1, (32, 1))
            steps = steps + torch.arange(context + horizon)
            predicted = self(self.observations[rows, steps[:, :context]], self.actions[rows, steps])
            errors = predicted - self.observations[rows, steps + 1]
            optimiser.zero_grad()
            errors[:, context // 2 :].square().mean().log().backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimiser.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * progress)) / 2
            optimiser.step()

    @torch.no_grad()
    def simulate(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """As `WorldModel.simulate`."""
        predicted = self(*self._standardise(observations, actions))[:, observations.shape[1] - 1 :]
        mean, deviation = self.moments[0]
        return predicted.numpy() * deviation + mean

    def _standardise(self, *parts: np.ndarray) -> list[Tensor]:
        pairs = zip(parts, self.moments, strict=True)
        return [torch.tensor((part - mean) / std).float() for part, (mean, std) in pairs]
