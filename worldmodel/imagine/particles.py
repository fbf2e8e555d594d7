"""The tensors of N imagined environments, and the step that moves them all."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel.imagine.settings import Imagination, Start
from worldmodel.imagine.static_graph import StaticGraph
from worldmodel.model.latents import latent
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, State
from worldmodel.model.trace import Trace

_BLOCK = 384
"""On a CPU, the most columns that step at once. More would outgrow its cache."""


class Particles:
    """States, as members by columns. Use it in inference mode.

    Each environment has one cell, so its step costs one member. Where the settings need the other
    members' view of its steps, it has a whole column instead.
    """

    def __init__(self, model: WorldModel, num_envs: int, settings: Imagination) -> None:
        self._arguments = model, num_envs, settings
        self._network, self._device, self._settings = model.network, model.device, settings
        self._dynamics, self._members = model.dynamics(), model.network.members
        self.generator = torch.Generator(self._device)
        source = None if settings.sample in (False, "terminations") else self.generator
        self._own = model.propagation(self._dynamics, source, shared=None)
        self._pool, self._places = start_states(model, self._dynamics, settings.start)
        self._terminates = model.terminates
        self._has_outcome = model.terminates or (
            settings.reward is None and model.preprocessor.scales.rewards_vary
        )

        self.shared = settings.wary or settings.latent
        self._envs = torch.arange(num_envs, device=self._device)
        self._column = self._envs if self.shared else self._envs // self._members
        columns = int(self._column[-1]) + 1
        filler = self._pool.rows(self._envs.new_zeros(columns))
        self._state = State(*(part.contiguous() for part in filler))
        self._actions = filler.history.new_zeros(num_envs, model.network.action_size)
        self._member, self._cell = torch.zeros_like(self._envs), torch.zeros_like(self._envs)
        self._owner = self._envs.new_zeros(self._members * columns)

        on_cpu = self._device.type == "cpu"
        count = -(-columns // _BLOCK) if on_cpu else 1
        edges = pairwise(columns * number // count for number in range(count + 1))
        self._blocks = [(self._state.rows(slice(a, b)), slice(a, b)) for a, b in edges]
        self._move = StaticGraph(self._move_all) if on_cpu and count == 1 else self._move_all

    def __getstate__(self) -> Any:
        """Only what varies. A copy of the rest would lose its views into the state."""
        return (
            self._arguments,
            [part.numpy(force=True) for part in self._varying()],
            self.generator.get_state().numpy(),
        )

    @torch.inference_mode()
    def __setstate__(self, state: Any) -> None:
        arguments, varying, generator = state
        Particles.__init__(self, *arguments)
        for ours, theirs in zip(self._varying(), varying, strict=True):
            ours.copy_(torch.tensor(theirs))
        self.generator.set_state(torch.tensor(generator))

    def _varying(self) -> list[Tensor]:
        return [*self._state, self._member, self._cell, self._owner]

    def deal(self) -> None:
        """Give each environment a member. A fresh offset lets even a single one meet them all."""
        self._member.copy_((self._envs + self._random_below(self._members, ())) % self._members)
        self._cell.copy_(self._member * self._state.history.shape[1] + self._column)
        self._owner.zero_()
        self._owner[self._cell] = self._envs

    def reset(self, numbers: np.ndarray, start: State | None) -> tuple[np.ndarray, np.ndarray]:
        """Put M environments at random start states, or at the 1 or M rows of `start`.

        Gives their normalised observations, and a place for each among the logged steps.
        """
        envs = torch.from_numpy(numbers).to(self._device)
        picked = self._random_below(self._pool.core.shape[1], envs.shape)
        places, pool = self._places[picked.numpy(force=True)], self._pool
        if start is not None:
            pool, picked = start, torch.arange(len(envs)).to(envs) % start.core.shape[1]
        members = slice(None) if self.shared else self._member[envs]
        for part, source in zip(self._state, pool, strict=True):
            part[members, self._column[envs]] = source[members, picked]
        return pool.history[0, picked, : self._network.size].numpy(force=True), places

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Take normalised actions `(N, A)`. The result holds until the next step.

        Its rows are the normalised observation and reward, the termination and the disagreement.
        """
        self._actions.copy_(torch.from_numpy(actions))
        return self._move().numpy(force=True)

    def state(self) -> State:
        """A copy that can take gradients, with a row for each cell or, if shared, each column."""
        state = State(*(part.clone() for part in self._state))
        return state if self.shared else state.gathered()

    def owners(self) -> np.ndarray:
        """The environment that each row of `state` belongs to."""
        return (self._envs if self.shared else self._owner).numpy(force=True)

    def latent(self) -> np.ndarray:
        return latent(self._network, self._state).numpy(force=True)

    def _move_all(self) -> Tensor:
        if self.shared:
            action = self._actions.expand(self._members, -1, -1)
        else:
            action = self._actions.index_select(0, self._owner).unflatten(0, (self._members, -1))
        grids = [self._move_block(block, action[:, part], part) for block, part in self._blocks]
        grid = grids[0] if len(grids) == 1 else torch.cat(grids, 1)
        return grid.flatten(0, 1).index_select(0, self._cell)

    def _move_block(self, block: State, action: Tensor, columns: slice) -> Tensor:
        dynamics = self._dynamics
        after, trace, change = dynamics.step(block, action, partial(self._propagate, columns))
        block.history.copy_(after.history)
        block.core.copy_(after.core)

        reward = ended = disagreement = change.new_zeros(change.shape[:2])
        if self._has_outcome:
            reward, logit, final_reward = dynamics.outcome(trace, change)
            if self._terminates:
                ended = logit.sigmoid() > self._threshold(logit.shape)
                reward = torch.where(ended, final_reward, reward)
        if self._settings.wary:
            disagreement = dynamics.disagreement(trace).expand_as(reward)
        figures = (part.unsqueeze(-1) for part in (reward.nan_to_num(), ended, disagreement))
        return torch.cat([block.history[..., : self._network.size], *figures], -1)

    def _propagate(self, columns: slice, trace: Trace) -> Tensor:
        rule = replace(self._own, followed=self._member[columns]) if self.shared else self._own
        return rule(trace).nan_to_num(nan=1e30)  # a core with no guarantee may overflow

    def _threshold(self, shape: torch.Size) -> Tensor | float:
        if not self._settings.sample:
            return 0.5
        return torch.rand(shape, generator=self.generator, device=self._device)

    def _random_below(self, limit: int, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(limit, shape, generator=self.generator, device=self._device)


def start_states(model: WorldModel, dynamics: Dynamics, start: Start) -> tuple[State, np.ndarray]:
    """States to start from, and for each a flat index into the `(N, T)` steps of the starts."""
    starts = model.starts
    step, stretch = starts.usable.T.nonzero()
    places = stretch * starts.usable.shape[1] + step
    if start == "anywhere":
        return starts.warm(model.preprocessor, dynamics), places
    cold = starts.cold(model.preprocessor, dynamics)
    if start == "reset":
        return cold, places[np.linspace(0, len(places) - 1, len(starts.first)).astype(int)]
    rows = torch.arange(len(places), device=model.device) % len(starts.first)
    return starts.warm(model.preprocessor, dynamics).joined(cold.rows(rows)), np.tile(places, 2)
