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
        self.action_space = gym.spaces.Box(-1, 1, (max(size // 10, 1),))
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


def mlp_ensemble(size: int, actions: int, rows: int) -> Callable[[], torch.Tensor]:
    """One step of five 4×200 Gaussian networks, with a random member for each row."""
    widths = [size + actions, 200, 200, 200, 200, 2 * (size + 1)]
    layers = [(torch.zeros(5, 1, b), torch.randn(5, a, b) / a**0.5) for a, b in pairwise(widths)]
    inputs = torch.randn(rows - rows % 5, size + actions)

    @torch.inference_mode()
    def step() -> torch.Tensor:
        order = torch.randperm(len(inputs))
        x = inputs[order].unflatten(0, (5, -1))
        for bias, weight in layers[:-1]:
            x = F.silu(torch.baddbmm(bias, x, weight))
        mean, log_variance = (
            torch.baddbmm(layers[-1][0], x, layers[-1][1]).flatten(0, 1).chunk(2, 1)
        )
        log_variance = -10 + F.softplus(10.5 - F.softplus(0.5 - log_variance))
        return torch.normal(mean, (log_variance / 2).exp())[order.argsort()]

    return step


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
