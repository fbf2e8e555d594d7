"""The networks of `LookaheadSAC`."""

from itertools import pairwise
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.cores import Affine
from worldmodel_agents.sb3.optimiser import SoapOptimiser
from worldmodel_agents.scaling import Standardise

_VALUE_UNIT = 5.0
_FIRST_LOG_SPREAD = -1.0


class NormedCritics(ContinuousCritic):
    """Critics with layer normalisation, which keeps many updates on each step from diverging.

    One matrix product serves all of them.
    """

    def __init__(
        self, net_arch: list[int], n_critics: int, activation_fn: type[nn.Module], **given: Any
    ) -> None:
        super().__init__(net_arch=net_arch, n_critics=0, **given)
        self.n_critics, self.activation = n_critics, activation_fn()
        sizes = [given["features_dim"] + torch.Size(given["action_space"].shape).numel(), *net_arch]
        self.layers = nn.ModuleList(Affine(n_critics, *pair, None) for pair in pairwise(sizes))
        self.out = Affine(n_critics, sizes[-1], 1, None, gain=0.05)

    def values(self, obs: Any, actions: Tensor) -> Tensor:
        """`(critics, B, 1)`."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.share_features_extractor):
            features = self.extract_features(obs, self.features_extractor)
        x = torch.cat([features, actions], 1).expand(self.n_critics, -1, -1)
        for layer in self.layers:
            x = layer(x)
            x = self.activation(F.layer_norm(x, x.shape[-1:]))
        return _VALUE_UNIT * self.out(x)

    def forward(self, obs: Any, actions: Tensor) -> tuple[Tensor, ...]:
        return self.values(obs, actions).unbind()


class LookaheadPolicy(SACPolicy):
    """SAC's policy, with standardised observations, normalised critics and SOAP."""

    critic: NormedCritics
    critic_target: NormedCritics

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        net_arch: Any = None,
        features_extractor_class: type[BaseFeaturesExtractor] = Standardise,
        optimizer_class: type[torch.optim.Optimizer] = SoapOptimiser,
        **kwargs: Any,
    ) -> None:
        width = 64 if action_space.low.size == 1 else 96
        kwargs |= {
            "net_arch": [width, width] if net_arch is None else net_arch,
            "features_extractor_class": features_extractor_class,
            "optimizer_class": optimizer_class,
        }
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        """It begins with small actions, whatever it sees."""
        actor = super().make_actor(features_extractor)
        for head, bias in (actor.mu, 0.0), (actor.log_std, _FIRST_LOG_SPREAD):
            if isinstance(head, nn.Linear):  # gSDE has other heads
                head.weight.detach().mul_(0.01)
                head.bias.detach().fill_(bias)
        return actor

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> NormedCritics:
        given = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return NormedCritics(**given).to(self.device)
