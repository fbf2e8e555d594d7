"""Pictures, goals, grids and a remembered cue, each beside what an SB3 user would do instead."""

import re
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
import tyro
from cue import Cue
from figures import Results, short, write_table
from other_tasks import PointMass, fetch_reach, filmed
from stable_baselines3 import PPO, SAC, HerReplayBuffer

import worldmodel as wm
import worldmodel_agents as wa

type Make = Callable[[], gym.Env]
type Peer = Callable[[Make, int, int, float], tuple[Any, Make]]
"""From a task, its budget, a seed and our CPU seconds, to a policy and the task as it sees it."""


def cnn(make: Make, steps: int, seed: int, seconds: float) -> tuple[Any, Make]:
    """`CnnPolicy` on three stacked frames, for our time and with any number of real steps."""

    def stacked() -> gym.Env:
        env = gym.wrappers.FrameStackObservation(make(), 3)
        space = gym.spaces.Box(0, 255, (9, 64, 64), np.uint8)
        return gym.wrappers.TransformObservation(
            env, lambda x: np.moveaxis(x, 3, 1).reshape(9, 64, 64), space
        )

    env, end = stacked(), time.process_time() + seconds
    if isinstance(env.action_space, gym.spaces.Box):
        agent: Any = SAC("CnnPolicy", env, buffer_size=20_000, batch_size=32, seed=seed)
    else:
        agent = PPO("CnnPolicy", env, n_steps=256, n_epochs=4, seed=seed)
    return agent.learn(10**9, lambda *_: time.process_time() < end), stacked


def her(make: Make, steps: int, seed: int, seconds: float) -> tuple[Any, Make]:
    """SAC with hindsight replay, tuned for few steps."""
    tuned: dict[str, Any] = {"learning_rate": 3e-3, "gamma": 0.95, "tau": 0.05, "gradient_steps": 2}
    tuned |= {"ent_coef": "auto_0.1", "policy_kwargs": {"net_arch": [64, 64]}, "seed": seed}
    agent = SAC("MultiInputPolicy", make(), replay_buffer_class=HerReplayBuffer, **tuned)
    return agent.learn(steps), make


def table(make: Make, steps: int, seed: int, seconds: float) -> tuple[Any, Make]:
    """Value iteration on a table of as many random steps. It avoids what it never tried."""
    env: Any = make()
    size, data = (env.observation_space.n, env.action_space.n), wm.collect(make, steps, seed=seed)
    tried, paid, onward = np.zeros(size), np.zeros(size), np.zeros((*size, size[0]))
    for states, actions, rewards, ends in data:
        np.add.at(tried, (states[:-1], actions), 1)
        np.add.at(paid, (states[:-1], actions), rewards)
        np.add.at(onward, (states[:-1], actions, states[1:]), ~ends)
    values = np.zeros(size)
    for _ in range(500):
        values = np.where(tried, (paid + 0.99 * onward @ values.max(1)) / tried.clip(1), -1e4)
    return SimpleNamespace(predict=lambda seen, **_: (values[seen].argmax(), None)), make


class Case(NamedTuple):
    make: Make
    steps: int
    episodes: int
    peer: Peer | None
    counts_goals: bool = False
    """Whether the score is the percentage of episodes that end at their goal."""


_CLIFF = partial(gym.make, "CliffWalking-v1", max_episode_steps=200)
CASES = {
    "Pendulum-v1, pictures": Case(partial(filmed, "Pendulum-v1"), 2000, 10, cnn),
    "CartPole-v1, pictures": Case(partial(filmed, "CartPole-v1"), 5000, 10, cnn),
    "Point mass, % at the goal": Case(PointMass, 1000, 50, her, True),
    "FetchReach, % at the goal": Case(fetch_reach, 2000, 50, her, True),
    "FrozenLake-v1": Case(partial(gym.make, "FrozenLake-v1"), 3000, 300, table),
    "CliffWalking-v1": Case(_CLIFF, 3000, 1, table),
    "Taxi": Case(partial(gym.make, "Taxi"), 10_000, 100, table),
    "Cue, 20 steps": Case(partial(Cue, 20), 200 * 21, 200, None),
    "Cue, 50 steps": Case(partial(Cue, 50), 200 * 51, 200, None),
}  # fmt: skip
PEERS: dict[Peer, str] = {cnn: "`CnnPolicy`", her: "SAC with HER", table: "A table"}


def score(case: Case, policy: Any, make: Make) -> float:
    found = wa.evaluate(policy, make, case.episodes)
    if not case.counts_goals:
        return short(found.mean)
    last = np.asarray(found.rollouts and found.rollouts.flat_rewards)[found.lengths.cumsum() - 1]
    return short(100 * (last == 0).mean())


def ours(case: Case, seed: int) -> dict[str, float]:
    began = time.process_time()
    run = wa.train(case.make, case.steps, seed, eval_episodes=0, progress=False)
    return {"seconds": short(time.process_time() - began), "score": score(case, run, case.make)}


def theirs(case: Case, peer: Peer, seed: int, seconds: float) -> float:
    return score(case, *peer(case.make, case.steps, seed, seconds))


def main(only: str = "", seeds: int = 3, peer_seeds: int = 3) -> None:
    """Measure what docs/results/other_spaces.json lacks, of the cases that match `only`."""
    torch.set_num_threads(1)
    results, rows = Results("other_spaces"), []
    for name, case in CASES.items():
        if not re.search(only, name):
            continue
        runs = [results.get(f"{name}/{seed}", ours, case, seed) for seed in range(seeds)]
        scores, seconds = [run["score"] for run in runs], median(run["seconds"] for run in runs)
        beside: list[Any] = ["", ""]
        if (peer := case.peer) is not None:
            found = (
                results.get(f"{name}/peer/{seed}", theirs, case, peer, seed, seconds)
                for seed in range(peer_seeds)
            )
            beside = [PEERS[peer], median(found)]
        rows.append([name, f"{case.steps:,}", median(scores), min(scores), round(seconds), *beside])
    head = ["Task", "Real steps", "Median", "Worst", "CPU seconds", "Beside", "Its median"]
    if not only:
        write_table("other spaces", head, rows)


if __name__ == "__main__":
    tyro.cli(main)
