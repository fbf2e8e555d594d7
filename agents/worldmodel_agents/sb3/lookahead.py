"""SAC whose actor follows the gradient of a few imagined steps, and then of the critics."""

import math
from typing import Any, ClassVar, NamedTuple

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import update_learning_rate
from torch import Tensor
from torch.nn import functional as F

from worldmodel import InputError
from worldmodel.common import require_count, require_number
from worldmodel.imagine import Simulator
from worldmodel_agents.sb3.adapter import shaped
from worldmodel_agents.sb3.policies import LookaheadPolicy

_ENTROPY_RATE = 0.01
_PESSIMISM = 0.5
"""Targets lie this share of the way from the critics' mean to the least of them."""
_NEAR, _FAR, _FAR_EVERY = 6, 32, 4
"""Near steps leave it to the critics to find the way, and far ones give a finer gradient."""
_LAMBDA = 0.9


class _Imagined(NamedTuple):
    """H steps of N rows. The lists have an entry for each step, and one for where the last led."""

    seen: list[Tensor]
    actions: list[Tensor]
    log_densities: Tensor  # (N, H + 1)
    rewards: Tensor  # (N, H)
    discounts: Tensor  # (N, H), which fall to 0 at a termination

    @property
    def weights(self) -> Tensor:
        """`(N, H + 1)`: by how much each step counts at the first."""
        return F.pad(self.discounts, (1, 0), value=1).cumprod(1)


class LookaheadSAC(SAC):
    """Soft actor-critic with stochastic value gradients, on an `ImaginedVecEnv`.

    The actor learns from a return that is imagined on from where the environments stand. The
    critics learn from the replay buffer, as in SAC, and take one of their `gradient_steps` on the
    λ-returns of those imagined steps. The other arguments are SAC's, and `SAC.load` opens what
    `save` writes.

    Args:
        lookahead: The imagined steps before the critics take over, up to the environment's horizon.
            None takes 6, and up to 32 at every fourth update, unless episodes can terminate: no
            gradient sees past that jump. It is 0, which is plain SAC, with a reward function, or
            with categories in the observations or the actions.
        actor_rate: The actor's learning rate, as a multiple of the critics' `learning_rate`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "MultiInputPolicy"), LookaheadPolicy
    )
    policy: LookaheadPolicy

    def __init__(
        self,
        policy: Any,
        env: Any,
        lookahead: int | None = None,
        actor_rate: float = 1.0,
        **kwargs: Any,
    ) -> None:
        if lookahead is not None:
            require_count("lookahead", lookahead, 0, 1000)
        require_number("actor_rate", actor_rate)
        self.lookahead, self.actor_rate = lookahead, actor_rate
        super().__init__(policy, env, **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.critic.optimizer)
        rate = self.lr_schedule(self._current_progress_remaining)
        update_learning_rate(self.actor.optimizer, self.actor_rate * rate)
        alpha = self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.exp()
        alpha = alpha.detach()
        steps = self._reach()
        for _ in range(max(gradient_steps - bool(steps), 1)):
            assert self.replay_buffer is not None
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            self._learn_replayed(batch, alpha)

        if steps:
            imagined = self._imagine(steps)
            last = shaped(imagined.seen[-1], self.observation_space)
            values = self.policy.critic.values(last, imagined.actions[-1]).mean(0)
            earned = torch.cat([imagined.rewards, values], 1) - alpha * imagined.log_densities
            returns, log_densities = (
                (imagined.weights * earned).sum(1),
                imagined.log_densities[:, 0],
            )
        else:
            action, log_densities = self._act(batch.observations)
            values = self.policy.critic.values(batch.observations, action).mean(0)
            returns = values - alpha * log_densities
        _descend(self.actor.optimizer, -returns.mean())
        if steps:
            self._learn_imagined(imagined, alpha)
        entropy = -log_densities.detach().mean()
        if self.ent_coef_optimizer is not None and self.log_ent_coef is not None:
            update_learning_rate(self.ent_coef_optimizer, _ENTROPY_RATE)
            surplus = entropy - float(self.target_entropy)
            _descend(self.ent_coef_optimizer, self.log_ent_coef * surplus)
        figures = {"actor_loss": -returns.mean(), "ent_coef": alpha, "entropy": entropy}
        for name, value in figures.items():
            self.logger.record_mean(f"train/{name}", value.item())

    def _reach(self) -> int:
        """How many steps the actor looks ahead in this update."""
        simulator, steps = self._simulator(), self.lookahead
        if steps is None:
            due = self.num_timesteps // self.n_envs % _FAR_EVERY == 0
            steps = _FAR if due and not simulator.model.terminates else _NEAR
        return min(steps, simulator.horizon) if simulator.differentiable else 0

    def _imagine(self, steps: int) -> _Imagined:
        space: Any = self.action_space
        low, high = (
            torch.tensor(end.ravel(), dtype=torch.float32, device=self.device)
            for end in (space.low, space.high)
        )
        middle, reach, taken = (low + high) / 2, (high - low) / 2, []

        def policy(seen: Tensor) -> Tensor:
            taken.append((seen, *self._act(shaped(seen, self.observation_space))))
            return torch.addcmul(middle, taken[-1][1], reach)

        last, rewards, ends = self._simulator().look_ahead(policy, steps)
        policy(last)
        seen, actions, log_densities = map(list, zip(*taken, strict=True))
        if scale := getattr(self.env, "scale", None):
            rewards = scale(rewards, ends)
        return _Imagined(
            seen, actions, torch.cat(log_densities, 1), rewards, self.gamma * (1 - ends)
        )

    def _learn_replayed(self, batch: Any, alpha: Tensor) -> None:
        with torch.no_grad():
            action, log_density = self._act(batch.next_observations)
            onward = self._target_values(batch.next_observations, action) - alpha * log_density
            discount = self.gamma if batch.discounts is None else batch.discounts
            wanted = batch.rewards + (1 - batch.dones) * discount * onward
        self._fit_critics(batch.observations, batch.actions, wanted)

    def _learn_imagined(self, imagined: _Imagined, alpha: Tensor) -> None:
        """These targets carry a late reward or a fall back several steps in one update."""
        with torch.no_grad():
            before, after = (
                (
                    shaped(torch.cat(imagined.seen[part]), self.observation_space),
                    torch.cat(imagined.actions[part]),
                )
                for part in (slice(-1), slice(1, None))
            )
            values = self._target_values(*after).view(-1, len(imagined.rewards))
            returns = [values[-1]]
            for h in reversed(range(len(values))):
                onward = (
                    values[h].lerp(returns[0], _LAMBDA) - alpha * imagined.log_densities[:, h + 1]
                )
                returns.insert(0, imagined.rewards[:, h] + imagined.discounts[:, h] * onward)
            weights = imagined.weights[:, :-1].T.reshape(-1, 1)
        self._fit_critics(*before, torch.cat(returns[:-1])[:, None], weights)

    def _target_values(self, observations: Any, actions: Tensor) -> Tensor:
        values = self.policy.critic_target.values(observations, actions)
        return values.mean(0).lerp(values.amin(0), _PESSIMISM)

    def _fit_critics(
        self, observations: Any, actions: Tensor, wanted: Tensor, weights: Tensor | float = 1.0
    ) -> None:
        critic, target = self.policy.critic, self.policy.critic_target
        loss = (weights * (critic.values(observations, actions) - wanted).square()).mean()
        _descend(critic.optimizer, loss)
        self.logger.record_mean("train/critic_loss", loss.item())
        self._n_updates += 1
        if self._n_updates % self.target_update_interval == 0:
            for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
                slow.data.lerp_(fast.data, self.tau)

    def _act(self, observations: Any) -> tuple[Tensor, Tensor]:
        """Random actions `(B, A)` in [-1, 1], and their log-densities `(B, 1)`."""
        if self.use_sde:
            self.actor.reset_noise()
            action, log_density = self.actor.action_log_prob(observations)
            return action, log_density[:, None]
        mean, log_spread, _ = self.actor.get_action_dist_params(observations)
        noise = torch.randn_like(mean)
        raw = torch.addcmul(mean, log_spread.exp(), noise)
        squeeze = raw + F.softplus(-2 * raw)  # log 2 − log(1 − tanh² raw) / 2
        constant = math.log(4 * math.sqrt(2 * math.pi))
        terms = torch.add(-0.5 * noise.square() - constant - log_spread, squeeze, alpha=2)
        return raw.tanh(), terms.sum(1, keepdim=True)

    def _simulator(self) -> Simulator:
        simulator: Any = self.env and getattr(self.env.unwrapped, "simulator", None)
        if simulator is None or self._vec_normalize_env is not None:
            raise InputError(
                "LookaheadSAC needs an ImaginedVecEnv, without VecNormalize. Otherwise use SAC."
            )
        return simulator


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """One update of the optimiser's own parameters."""
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()
