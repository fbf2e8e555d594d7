"""Fine control, from the gradient of the imagined return through the model.

SB3's critics find what to do long before they know exactly how, and the model's gradient is exact.
"""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional as F

from worldmodel.common.randomness import torch_generator
from worldmodel.fitting.soap import Soap
from worldmodel.imagine.particles import start_states
from worldmodel.imagine.settings import FAR, Imagination
from worldmodel.model import latent
from worldmodel.model.model import WorldModel
from worldmodel.model.network import State
from worldmodel.model.trace import Trace
from worldmodel_agents.policy.schedule import Balancing
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.scaling import reward_scale

_BATCH, _CARRIED = 128, 0.25
"""Episodes in an update, and the share that may go on from where the last update's ended."""
_RATE, _WIDTH = 0.025, 64
"""The learning rate, for layers up to this wide. Wider ones get less, in proportion."""
_STEPS = 32
"""The length of an episode here. Where episodes can end, it is half as long again."""
_PULL = 2.0
"""How fast the pay for staying alive falls with the distance from where episodes begin."""
_CLIP = 3


def can_polish(agent: Agent, model: WorldModel, imagination: Imagination) -> bool:
    """Whether a gradient leads from the rewards to the policy's weights."""
    adapter, scales = agent.adapter, model.preprocessor.scales
    return bool(
        agent.algorithm.policy.squash_output
        and adapter.keeps_actions
        and isinstance(adapter.observation_space, spaces.Box)
        and not scales.discrete.any()
        and imagination.reward is None
        and (scales.rewards_vary or model.terminates)
    )


def polish(
    agent: Agent,
    model: WorldModel,
    imagination: Imagination,
    length: int,
    updates: int,
    balancing: Balancing,
    rng: np.random.Generator,
) -> None:
    """Raise the deterministic policy's return over the first steps of episodes `length` long."""
    policy = agent.algorithm.policy
    policy.set_training_mode(False)
    weights = [w for w in getattr(policy, "actor", policy).parameters() if w.requires_grad]
    optimiser = Soap(weights, momentum=0.7, memory=0.95, members=False)
    rate = _RATE * min(_WIDTH / max(weight.shape[-1] for weight in weights), 1)
    episodes = _Episodes(agent, model, imagination, length, rng)
    if episodes.living:
        updates, rate = updates * balancing.updates, rate * balancing.rate
    for update in range(updates):
        norm = optimiser.backward(-episodes.value())
        if 0 < norm < math.inf:
            # Every gradient gets the same length, so that no update undoes the others.
            optimiser.step(rate * min(1 - update / updates, (update + 1) / 5), scale=1 / norm)


class _Episodes:
    """Imagined episodes that keep their gradient, in a grid of members by columns.

    Each follows one member. Where a penalty or the policy's memory needs the others' view of its
    steps, it has a whole column, and all the members judge it.
    """

    @torch.no_grad()
    def __init__(
        self,
        agent: Agent,
        model: WorldModel,
        imagination: Imagination,
        length: int,
        rng: np.random.Generator,
    ) -> None:
        self.agent, self.model, self.imagination, self.rng = agent, model, imagination, rng
        self.dynamics, self.generator = model.dynamics(), torch_generator(rng)
        self.sampler, self.members = (
            model.propagation(self.dynamics, self.generator, None),
            model.network.members,
        )
        self.pool = start_states(model, self.dynamics, "both")[0]
        self.steps = min(length, _STEPS + _STEPS // 2 * model.terminates)
        self.long = length > 2 * self.steps
        self.shared = bool(imagination.penalty or agent.memory)
        # A whole column costs more, so there are fewer episodes then.
        self.columns = _BATCH // 2 if self.shared else -(-_BATCH // self.members)
        self.own = torch.arange(self.columns, device=model.device)[None, :, None] % self.members
        self.carried = self.pool.rows(slice(0))
        scales, floats, codec = (
            model.preprocessor.scales,
            model.preprocessor.floats,
            model.action_codec,
        )
        self.centre, self.spread = floats(scales.centre), floats(scales.spread)
        low, high = (scales.normalise_actions(end) for end in (codec.low, codec.high))
        self.middle, self.reach = floats((low + high) / 2), floats((high - low) / 2)
        self.living = reward_scale(model, None, agent.gamma, rng).living
        self.home = floats(scales.normalise(model.starts.first.mean(0)))
        self.range = self.pool.history[0, :, : model.network.size].aminmax(dim=0)

    def value(self) -> Tensor:
        """The mean discounted return of a new batch, in units of the rewards' spread."""
        model, imagination = self.model, self.imagination
        state, trace, change, x = self._run(self._starts())
        outcome = self.dynamics.outcome(trace, change)
        centre, spread = model.preprocessor.scales.reward[:2]
        rewards = outcome.expected_reward(model.terminates)
        beyond = (x - x.clamp(*self.range)).abs().amax(-1).clamp(max=FAR)
        rewards = rewards * spread + centre - imagination.range_penalty * beyond
        if self.living:  # which has no gradient until it is too late, so pay more of it near home
            distance = _PULL * (x - self.home).square().mean(-1)
            rewards = rewards - self.living * distance / (1 + distance)
        if imagination.penalty:
            rewards = rewards - imagination.penalty * self.dynamics.disagreement(trace)
        chance = self._by_step(outcome.logit.sigmoid()) * model.terminates
        going = self.agent.gamma * (1 - chance[:, :-1])
        weights = F.pad(going, (0, 0, 1, 0), value=1).cumprod(1)
        if self.long:
            self._carry(state, chance.amax(1) < 0.5)
        return (weights * self._by_step(rewards)).sum(1).mean() / spread

    def _by_step(self, values: Tensor) -> Tensor:
        """`(E, steps · columns)` to `(E or 1, steps, columns)`, which has each episode once."""
        return (values.mean(0, True) if self.shared else values).unflatten(1, (self.steps, -1))

    def _starts(self) -> State:
        count = self.columns - self.carried.core.shape[1]
        shape = 1 if self.shared else self.members, count
        rows = torch.from_numpy(self.rng.integers(self.pool.core.shape[1], size=shape))
        return self.pool.own_rows(rows).joined(self.carried)

    @torch.no_grad()
    def _carry(self, state: State, alive: Tensor) -> None:
        """Keep the last states of some episodes, out of those that are `alive`."""
        alive = alive.cpu()
        order = (alive + torch.rand(alive.shape, generator=self.generator)).argsort(1, True)
        count = min(int(alive.sum(1).min()), round(_CARRIED * self.columns))
        self.carried = state.own_rows(order[:, :count])

    def _run(self, state: State) -> tuple[State, Trace, Tensor, Tensor]:
        """The last state, and every step's trace, change and next observation, time-major."""
        dynamics, traces, changes, histories = self.dynamics, [], [], []
        for _ in range(self.steps):
            action = self._act(state)
            trace, core = dynamics.predict(state, action)
            change = trace.mean
            if self.imagination.sample:
                with torch.no_grad():
                    noise = self.sampler(trace) - change
                change = change + noise
            if self.shared:
                change = change.take_along_dim(self.own, 0).expand_as(change)
            state = State(dynamics.advance(state.history, action, change), core)
            state.history.register_hook(self._tame)
            traces.append(trace)
            changes.append(change)
            histories.append(state.history)
        x = torch.cat(histories, 1)[..., : self.model.network.size]
        return state, Trace.joined(traces), torch.cat(changes, 1), x

    def _act(self, state: State) -> Tensor:
        """The policy's normalised actions `(E, columns, A)`."""
        agent, network = self.agent, self.model.network
        if agent.memory is None:
            history = state.history[0] if self.shared else state.history
            seen = torch.addcmul(self.centre, history[..., : network.size], self.spread)
        else:
            seen = latent(network, state)
        seen = seen.reshape(-1, *agent.adapter.observation_space.shape or ())
        chosen = agent.algorithm.policy._predict(seen, deterministic=True)
        chosen = chosen.view(-1, self.columns, network.action_size)
        return torch.addcmul(self.middle, chosen, self.reach).expand(self.members, -1, -1)

    def _tame(self, gradient: Tensor) -> Tensor:
        """Keeps the few episodes that are on a knife's edge from drowning out the others."""
        sizes = (gradient.sum(0) if self.shared else gradient).norm(dim=-1, keepdim=True)
        usual = sizes.flatten().kthvalue(3 * sizes.numel() // 4).values
        return (gradient * (_CLIP * usual / sizes).clamp(max=1)).nan_to_num(0, 0, 0)
