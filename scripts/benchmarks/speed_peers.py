"""What the speed benchmark runs on, what it compares with, and how it times them."""

import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import worldmodel as wm
import worldmodel_agents as wa

Job = Callable[[], Any]


def seconds(job: Job, patience: float = 0.6) -> float:
    """The median time of as many calls as fit in `patience`, and at least one."""
    times: list[float] = []
    while sum(times) < patience:
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return median(times)


def stepping(env: Any, steps: int = 1) -> Job:
    """Steps of any of the three kinds of environment."""
    env.reset()
    action = env.action_space.sample()
    if isinstance(env, wa.ImaginedVecEnv):
        action = np.stack([env.action_space.sample() for _ in range(env.num_envs)])

    def job() -> None:
        for _ in range(steps):
            env.step(action)

    return job


class Chain(gym.Env):
    """A ring of leaky cells, each bent by its neighbour. A tenth of them are driven."""

    def __init__(self, size: int) -> None:
        self.observation_space = gym.spaces.Box(-5, 5, (size,))
        self.action_space = gym.spaces.Box(-1, 1, (len(range(0, size, 10)),))
        self.size, self.neighbours = size, np.arange(size) - 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.cells, self.steps = self.np_random.uniform(-2, 2, self.size).astype(np.float32), 0
        return self.cells, {}

    def step(self, action: Any) -> Any:
        self.cells = 0.9 * self.cells + 0.2 * np.sin(2 * self.cells[self.neighbours])
        self.cells[::10] += 0.2 * action
        self.steps += 1
        return self.cells, -float(self.cells @ self.cells), False, self.steps == 200, {}


class Ensemble:
    """Five 4×200 Gaussian networks of the change and the reward, as in PETS and MBPO."""

    def __init__(self, data: wm.Rollouts) -> None:
        inputs, targets = transitions(data)
        widths = [inputs.shape[1], 200, 200, 200, 200, 2 * targets.shape[1]]
        self.scales = [(part.mean(0), part.std(0).clamp(min=1e-6)) for part in (inputs, targets)]
        self.layers = [
            (torch.zeros(5, 1, b), torch.randn(5, a, b) / (2 * a**0.5)) for a, b in pairwise(widths)
        ]

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The standardised mean and log-variance, for `(5, N, ·)` inputs."""
        x = (inputs - self.scales[0][0]) / self.scales[0][1]
        for bias, weight in self.layers[:-1]:
            x = F.silu(torch.baddbmm(bias, x, weight))
        mean, raw = torch.baddbmm(self.layers[-1][0], x, self.layers[-1][1]).chunk(2, -1)
        return mean, -10 + F.softplus(10.5 - F.softplus(0.5 - raw))

    def fit(self, data: wm.Rollouts, budget: float) -> None:
        """Adam with a falling rate, for `budget` CPU seconds."""
        (inputs, targets), began = transitions(data), time.process_time()
        targets = (targets - self.scales[1][0]) / self.scales[1][1]
        weights = [part.requires_grad_() for layer in self.layers for part in layer]
        optimiser = torch.optim.AdamW(weights, fused=True)
        while (left := 1 - (time.process_time() - began) / budget) > 0:
            optimiser.param_groups[0]["lr"] = 2e-3 * left
            rows = torch.randint(len(inputs), (5, 128))
            mean, log_variance = self(inputs[rows])
            optimiser.zero_grad()
            ((mean - targets[rows]).square() / log_variance.exp() + log_variance).mean().backward()
            optimiser.step()

    @torch.inference_mode()
    def changes(self, inputs: torch.Tensor) -> torch.Tensor:
        centre, spread = self.scales[1]
        return (self(inputs.expand(5, -1, -1))[0].mean(0) * spread + centre)[:, :-1]

    @torch.inference_mode()
    def step(self, inputs: torch.Tensor) -> torch.Tensor:
        """A draw for each row, from a random member."""
        order = torch.randperm(len(inputs))
        mean, log_variance = (x.flatten(0, 1) for x in self(inputs[order].unflatten(0, (5, -1))))
        return torch.normal(mean, (log_variance / 2).exp())[order.argsort()]


def transitions(data: wm.Rollouts) -> tuple[torch.Tensor, torch.Tensor]:
    """Each step's observation and action, and its change and reward."""
    inputs = [np.c_[e.observations[:-1], e.actions] for e in data]
    targets = [np.c_[np.diff(e.observations, axis=0), e.rewards] for e in data]
    return torch.tensor(np.vstack(inputs)).float(), torch.tensor(np.vstack(targets)).float()


def matrix_products(step: Callable[[], Any]) -> Callable[[], Any]:
    """A function that does only the matrix products of `step`, on the same operands."""
    calls, aten = [], torch.ops.aten

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if op.overloadpacket in (aten.baddbmm, aten.bmm, aten.mm, aten.addmm, aten.matmul):
                calls.append([operand.detach() for operand in args[-2:]])
            return op(*args, **kwargs or {})

    with Recorder():
        step()

    @torch.inference_mode()
    def products() -> None:
        for operands in calls:
            torch.matmul(*operands)

    return products
