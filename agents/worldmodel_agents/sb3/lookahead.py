"""SAC whose actor follows the gradient of a few imagined steps, and then of the critics."""

import math
from typing import Any, ClassVar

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
_CLIP = 2.0
"""No row's gradient exceeds the median row's by more than this factor."""


class LookaheadSAC(SAC):
    """Soft actor-critic with stochastic value gradients, on an `ImaginedVecEnv`.

    The critics learn from the replay buffer, as in SAC. After their `gradient_steps` updates the
    actor takes one, on a return that is imagined on from where the environments stand. The other
    arguments are SAC's, and `SAC.load` opens what `save` writes.

    Args:
        lookahead: The most imagined steps before the critics take over. It never exceeds the
            environment's horizon. It is 0, which is plain SAC, where no gradient leads through the
            model: with a reward function, or with categories in the observations or the actions.
        actor_rate: The actor's learning rate, as a multiple of the critics' `learning_rate`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "MultiInputPolicy"), LookaheadPolicy
    )
    policy: LookaheadPolicy

    def __init__(
        self, policy: Any, env: Any, lookahead: int = 5, actor_rate: float = 1.0, **kwargs: Any
    ) -> None:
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
        for _ in range(gradient_steps):
            assert self.replay_buffer is not None
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            critic_loss = self._train_critics(batch, alpha)

        returns, log_density = self._soft_returns(batch.observations, alpha)
        _descend(self.actor.optimizer, -returns.mean())
        if self.ent_coef_optimizer is not None and self.log_ent_coef is not None:
            update_learning_rate(self.ent_coef_optimizer, _ENTROPY_RATE)
            _descend(
                self.ent_coef_optimizer,
                -self.log_ent_coef * (log_density + float(self.target_entropy)),
            )
        figures = {"critic_loss": critic_loss, "actor_loss": -returns.mean(), "ent_coef": alpha}
        for name, value in (figures | {"entropy": -log_density}).items():
            self.logger.record_mean(f"train/{name}", value.item())

    def _train_critics(self, batch: Any, alpha: Tensor) -> Tensor:
        critic, target = self.policy.critic, self.policy.critic_target
        with torch.no_grad():
            action, log_density = self._act(batch.next_observations)
            values = target.values(batch.next_observations, action)
            onward = values.mean(0).lerp(values.amin(0), _PESSIMISM) - alpha * log_density
            discount = self.gamma if batch.discounts is None else batch.discounts
            wanted = batch.rewards + (1 - batch.dones) * discount * onward
        loss = (critic.values(batch.observations, batch.actions) - wanted).square().mean()
        _descend(critic.optimizer, loss)
        self._n_updates += 1
        if self._n_updates % self.target_update_interval == 0:
            for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
                slow.data.lerp_(fast.data, self.tau)
        return loss

    def _soft_returns(self, replayed: Any, alpha: Tensor) -> tuple[Tensor, Tensor]:
        """The returns that the actor is to raise, and the mean log-density of its first actions."""
        simulator = self._simulator()
        steps = min(self.lookahead, simulator.horizon) if simulator.differentiable else 0
        if not steps:
            action, log_density = self._act(replayed)
            values = self.policy.critic.values(replayed, action).mean(0)
            return values - alpha * log_density, log_density.detach().mean()

        space: Any = self.action_space
        low, high = (alpha.new_tensor(end.ravel()) for end in (space.low, space.high))
        middle, reach, taken = (low + high) / 2, (high - low) / 2, []

        def policy(seen: Tensor) -> Tensor:
            taken.append(self._act(shaped(seen, self.observation_space)))
            action = torch.addcmul(middle, taken[-1][0], reach)
            action.register_hook(_clipped)
            return action

        last, rewards, ends = simulator.look_ahead(policy, steps)
        policy(last)
        actions, log_densities = zip(*taken, strict=True)
        if self.env is not None and (scale := getattr(self.env, "scale", None)):
            rewards = scale(rewards, ends)
        weights = F.pad(self.gamma * (1 - ends), (1, 0), value=1).cumprod(1)
        values = self.policy.critic.values(shaped(last, self.observation_space), actions[-1])
        earned = torch.cat([rewards, values.mean(0)], 1) - alpha * torch.cat(log_densities, 1)
        return (weights * earned).sum(1), log_densities[0].detach().mean()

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


def _clipped(gradient: Tensor | None) -> Tensor | None:
    """Each row's gradient, cut to a few times the usual size.

    Through unstable dynamics or a contact, a few rows' gradients would drown all the others.
    """
    if gradient is None:
        return None
    sizes = gradient.norm(dim=1, keepdim=True).nan_to_num(torch.inf) + 1e-20
    return gradient.nan_to_num() * (_CLIP * sizes.median() / sizes).clamp(max=1)


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """One update of the optimiser's own parameters."""
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()
