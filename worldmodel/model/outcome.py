"""The reward and the termination, which never feed back into the mean prediction."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.cores.layers import Affine, narrow_layer, without_bias


class Outcome(NamedTuple):
    """What N steps bring. Each entry is `(E, N)`, and the rewards are normalised."""

    reward: Tensor
    """If the episode goes on."""
    logit: Tensor
    """The log-odds of a termination."""
    final_reward: Tensor
    """If the step terminates. Kept apart, so that a goal's bonus is never paid short of it."""

    def expected_reward(self, terminates: bool) -> Tensor:
        """`terminates` says whether the model has learned terminations."""
        if not terminates:
            return self.reward
        return self.reward.lerp(self.final_reward, self.logit.sigmoid())


class OutcomeHead(nn.Module):
    """The reward and the chance of termination, given where the step led."""

    usual_bonus: Tensor
    """By how much a terminating step's reward exceeds the one before it, on average."""

    def __init__(
        self, members: int, inputs: int, width: int, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        self.first = Affine(members, inputs, width, generator, gain=1.5)
        self.second = Affine(members, width, width, generator, gain=1.5)
        self.out = Affine(members, width, 3, generator, gain=0.01)
        self.register_buffer("usual_bonus", torch.zeros(()))

    def bind(self, mixing: Tensor) -> Callable[[Tensor], Outcome]:
        """The head as a function of inputs that are first multiplied by the matrix `mixing`."""
        first, second = self.first.bind(mixing), self.second.bind()
        matrix, bias = without_bias(self.out.weight * self.usual_bonus.new_tensor([1, 4, 1]))
        offset = torch.cat([bias.new_tensor([0, -4]), self.usual_bonus.view(1)])
        out = narrow_layer(matrix, bias + offset)

        def outcome(inputs: Tensor) -> Outcome:
            reward, logit, bonus = out(F.silu(second(F.silu(first(inputs))))).unbind(1)
            return Outcome(reward, logit, reward.detach() + bonus)

        return outcome
