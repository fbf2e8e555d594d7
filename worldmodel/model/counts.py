"""Where observations and actions are all categories, the steps that were seen are counted.

A count is exact where a network only comes close, so it takes the network's place for each state
and action that the data holds. The network guesses the rest.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.episodes import Episodes, ranges
from worldmodel.data.spaces import Codec
from worldmodel.model.network import Dynamics, Network, State
from worldmodel.model.outcome import Outcome
from worldmodel.model.scales import Scales
from worldmodel.model.trace import Trace

MAX_PAIRS = 2**18
_MAX_CELLS = 2**23


@dataclass(frozen=True)
class Counts:
    """For each of N pairs of a state and an action that were seen, up to M ways that it went."""

    pairs: np.ndarray  # (N,): state · actions + action
    successors: np.ndarray  # (N, M): the next state
    times: np.ndarray  # (N, M): how often, which is 0 for padding
    rewards: np.ndarray  # (N, M): the mean reward
    endings: np.ndarray  # (N, M): the share that terminated

    @classmethod
    def of(cls, data: Episodes) -> Counts | None:
        """None unless all columns are categories, with at most 262,144 combinations."""
        codecs = data.observation_codec, data.action_codec
        if data.flat_disturbances is not None or data.flat_missing is not None:
            return None
        if any(not c.size or len(c.one_hot) < len(c.elements) for c in codecs):
            return None
        states, actions = (codec.widths.prod(dtype=np.float64) for codec in codecs)
        if states * actions > MAX_PAIRS:
            return None
        numbers = (data.flat_observations @ place_values(codecs[0])).astype(int)
        taken = (data.flat_actions @ place_values(codecs[1])).astype(int)
        rows = ranges(data.starts + np.arange(len(data)), data.lengths)
        ways, way, times = np.unique(
            np.c_[numbers[rows] * int(actions) + taken, numbers[rows + 1]],
            axis=0,
            return_inverse=True,
            return_counts=True,
        )
        pairs, first, pair = np.unique(ways[:, 0], return_index=True, return_inverse=True)
        slot = np.arange(len(ways)) - first[pair]
        if len(pairs) * (slot.max() + 1) > _MAX_CELLS:
            return None
        ended = data.terminal.astype(float)
        paid = 0 * ended if data.flat_rewards is None else data.flat_rewards
        tables = np.zeros((4, len(pairs), slot.max() + 1))
        means = (np.bincount(way.ravel(), values) / times for values in (paid, ended))
        tables[:, pair, slot] = ways[:, 1], times, *means
        return cls(pairs.astype(np.float64), *tables)


def place_values(codec: Codec) -> np.ndarray:
    """What each one-hot column adds to the number of its combination of categories."""
    units = np.cumprod(codec.widths) // codec.widths
    return np.concatenate(
        [unit * np.arange(n) for unit, n in zip(units, codec.widths, strict=True)]
    )


class Counted(Dynamics):
    """Dynamics that follow the counts wherever there are any."""

    def __init__(
        self, network: Network, scales: Scales, counts: Counts, observations: Codec, actions: Codec
    ) -> None:
        super().__init__(network)
        floats, widths = network.moves.new_tensor, observations.widths
        choices = int(actions.widths.prod())
        self._places = floats(np.r_[choices * place_values(observations), place_values(actions)])
        self._centre = floats(np.r_[scales.centre, scales.action_centre])
        self._spread = floats(np.r_[scales.spread, scales.action_spread])
        self._per_change = floats(scales.normalise_change(np.ones(network.size)))
        self._change = floats(scales.change)

        rows = np.full(choices * int(widths.prod()), -1)
        rows[counts.pairs.astype(int)] = np.arange(len(counts.pairs))
        self._rows, self._successors = floats(rows).long(), floats(counts.successors)
        self._chances = floats(counts.times / counts.times.sum(1, keepdims=True))
        rewards = scales.normalise_rewards(counts.rewards) if len(scales.reward) else counts.rewards
        self._outcomes = floats(np.stack([rewards, counts.endings], -1))
        self._units = floats(np.repeat(np.cumprod(widths) // widths, widths))
        self._widths = floats(np.repeat(widths, widths))
        self._digits = floats(place_values(observations)) / self._units

    def predict(self, state: State, action: Tensor) -> tuple[Trace, Tensor]:
        trace, core = super().predict(state, action)
        now, row, known = self._look_up(trace)
        expected = (self._chances[row][..., None] * self._one_hot(self._successors[row])).sum(-2)
        return trace._replace(
            mean=((expected - now) * self._per_change).where(known, trace.mean)
        ), core

    def sample(self, trace: Trace, generator: torch.Generator) -> Tensor:
        now, row, known = self._look_up(trace)
        chance = torch.rand((*row.shape, 1), generator=generator, device=now.device)
        slot = (self._chances[row].cumsum(-1) < chance * (1 - 1e-6)).sum(-1)
        change = (self._one_hot(self._successors[row, slot]) - now) * self._per_change
        return change.where(known, super().sample(trace, generator))

    def outcome(self, trace: Trace, change: Tensor) -> Outcome:
        """Of the way that a step went, or of all ways if it followed their mean."""
        guessed, (now, row, known) = super().outcome(trace, change), self._look_up(trace)
        after = now + change * self._change
        matches = (self._one_hot(self._successors[row]) - after[..., None, :]).abs().amax(-1) < 0.01
        weights = self._chances[row] * (matches + 1e-12)
        weights = weights / weights.sum(-1, keepdim=True)
        reward, ending = (weights[..., None] * self._outcomes[row]).sum(-2).unbind(-1)
        counted = reward, ending.clamp(1e-9, 1 - 1e-7).logit(), reward
        return Outcome(*(a.where(known[..., 0], b) for a, b in zip(counted, guessed, strict=True)))

    def _look_up(self, trace: Trace) -> tuple[Tensor, Tensor, Tensor]:
        """The one-hot state, the row of the counts, and `(..., 1)` whether there is one."""
        network, features = self.network, trace.features
        read = torch.cat([features[..., : network.size], features[..., -network.action_size :]], -1)
        hot = torch.addcmul(self._centre, read, self._spread)
        whole = hot.nan_to_num().round().clamp(0, 1)
        row = self._rows[(whole @ self._places).long().clamp(max=len(self._rows) - 1)]
        known = (row >= 0) & ((hot - whole).abs().amax(-1) < 0.01)
        return whole[..., : network.size], row.clamp(min=0), known[..., None]

    def _one_hot(self, states: Tensor) -> Tensor:
        return ((states[..., None] / self._units).floor() % self._widths == self._digits).float()
