"""Fine control, from the gradient of the imagined return through the model.

SB3's critics find what to do long before they know exactly how, and the model's gradient is exact.
"""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from worldmodel.imagination.grid import start_states
from worldmodel.imagination.settings import FAR, Imagination
from worldmodel.imagination.tracking import latent
from worldmodel.model.model import WorldModel
from worldmodel.model.network import State
from worldmodel.model.trace import Trace
from worldmodel.randomness import torch_generator
from worldmodel_agents.agent import Agent
from worldmodel_agents.scaling import reward_scale

_BATCH, _CARRIED = 64, 16
"""Episodes in an update, and how many of them may go on from where the last update's ended."""
_RATE = 6e-3
_STEPS = 32
"""The length of an episode here. Where episodes can end, it is half as long again."""
_PULL = 2.0
"""How fast the pay for staying alive falls with the distance from where episodes begin."""
_CLIP = 3


def can_polish(agent: Agent, model: WorldModel, imagination: Imagination) -> bool:
    """Whether a gradient leads from the rewards to the policy's weights."""
    adapter, scales = agent.adapter, model.frame.scales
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
    rng: np.random.Generator,
) -> None:
    """Raise the deterministic policy's return over the first steps of episodes `length` long."""
    policy = agent.algorithm.policy
    policy.set_training_mode(False)
    weights = [weight for weight in policy.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, _RATE, (0.7, 0.95), fused=True)
    episodes = _Episodes(agent, model, imagination, length, rng)
    if episodes.living:  # a balance is of no use until it holds, and brings no good data either
        updates *= 2
    for update in range(updates):
        optimiser.zero_grad()
        (-episodes.value()).backward(inputs=weights)
        # Every gradient gets the same length, so that no update undoes the others.
        if torch.nn.utils.clip_grad_norm_(weights, 1e-3).isfinite():
            optimiser.param_groups[0]["lr"] = _RATE * min(1 - update / updates, (update + 1) / 5)
            optimiser.step()


class _Episodes:
    """Imagined episodes that keep their gradient. Each follows one member, and all judge it."""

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
        self.sampler = model.sampler(self.dynamics)
        self.pool = start_states(model, self.dynamics, "both")
        self.steps = min(length, _STEPS + _STEPS // 2 * model.terminates)
        self.long = length > 2 * self.steps
        self.rows = torch.arange(_BATCH, device=model.device)
        self.carried = self.pool.rows(slice(0))
        scales, floats, codec = model.frame.scales, model.frame.floats, model.action_codec
        self.centre, self.spread = floats(scales.centre), floats(scales.spread)
        self.ends = [floats(scales.normalise_actions(end)) for end in (codec.low, codec.high)]
        self.living = reward_scale(model, None, agent.gamma, rng).living
        self.home = floats(scales.normalise(model.starts.first.mean(0)))
        self.range = self.pool.history[0, :, : model.network.size].aminmax(dim=0)

    def value(self) -> Tensor:
        """The mean discounted return of a new batch, in units of the rewards' spread."""
        model, imagination, steps = self.model, self.imagination, self.steps
        state, trace, change, x = self._run(self._starts())
        outcome, (centre, spread) = (
            self.dynamics.outcome(trace, change),
            model.frame.scales.reward[:2],
        )
        rewards = (outcome.expected_reward if model.terminates else outcome.reward).mean(0)
        beyond = (x - x.clamp(*self.range)).abs().amax(-1).clamp(max=FAR)
        rewards = rewards * spread + centre - imagination.range_penalty * beyond
        if self.living:  # which has no gradient until it is too late, so pay more of it near home
            distance = _PULL * (x - self.home).square().mean(-1)
            rewards = rewards - self.living * distance / (1 + distance)
        if imagination.penalty:
            rewards = rewards - imagination.penalty * self.dynamics.disagreement(trace)
        chance = outcome.logit.sigmoid().mean(0).view(steps, -1) * model.terminates
        weights = torch.cat([torch.ones_like(chance[:1]), self.agent.gamma * (1 - chance[:-1])])
        if self.long:
            alive = (chance.amax(0) < 0.5).nonzero()[:, 0].cpu().numpy()
            rows = self.rng.permutation(alive)[:_CARRIED]
            self.carried = State(*(part.detach()[:, rows] for part in state))
        return (weights.cumprod(0) * rewards.view(steps, -1)).sum(0).mean() / spread

    def _starts(self) -> State:
        rows = self.rng.integers(self.pool.core.shape[1], size=_BATCH - self.carried.core.shape[1])
        return self.pool.rows(rows).joined(self.carried)

    def _run(self, state: State) -> tuple[State, Trace, Tensor, Tensor]:
        """The last state, and every step's trace, change and next observation, time-major."""
        network, dynamics = self.model.network, self.dynamics
        own, traces, changes, observations = self.rows % network.members, [], [], []
        for _ in range(self.steps):
            action = self._act(state).expand(network.members, -1, -1)
            trace, core = dynamics.predict(state, action)
            change = trace.mean
            if self.imagination.sample:
                with torch.no_grad():
                    noise = self.sampler.draw(trace, self.generator) - change
                change = change + noise
            change = change[own, self.rows].expand(network.members, -1, -1)
            state = State(dynamics.advance(state.history, action, change), core)
            state.history.register_hook(_tame)
            traces.append(trace)
            changes.append(change)
            observations.append(state.history[0, :, : network.size])
        trace = Trace.joined(traces)
        return state, trace, torch.cat(changes, 1), torch.cat(observations)

    def _act(self, state: State) -> Tensor:
        """The policy's normalised actions `(B, A)`."""
        agent, network = self.agent, self.model.network
        if agent.memory is None:
            seen = torch.addcmul(self.centre, state.history[0, :, : network.size], self.spread)
        else:
            seen = latent(network, state)
        seen = seen.view(-1, *agent.adapter.observation_space.shape or ())
        chosen = agent.algorithm.policy._predict(seen, deterministic=True).flatten(1)
        return self.ends[0].lerp(self.ends[1], (chosen + 1) / 2)


def _tame(gradient: Tensor) -> Tensor:
    """Keeps the few episodes that are on a knife's edge from drowning out the others."""
    sizes = gradient.sum(0).norm(dim=1, keepdim=True)
    return (gradient * (_CLIP * sizes.nanquantile(0.75) / sizes).clamp(max=1)).nan_to_num(0, 0, 0)
