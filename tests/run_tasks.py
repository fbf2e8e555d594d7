"""Small runs that are stopped on purpose, in this process or in one of their own."""

import os
import resource
import signal
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from tqdm import tqdm

import worldmodel as wm
import worldmodel_agents as wa

TINY = {
    "rounds": 3,
    "imagined_steps": 64,
    "num_envs": 16,
    "fit_kwargs": {"updates": 2, "lags": 0, "members": 2},
    "algo_kwargs": {"learning_starts": 0, "batch_size": 16},
    "eval_episodes": 0,
}
"""With 48 real steps, the rounds end after 16, 32 and 48, each within an episode of `Plant`."""


class Plant(gym.Env):
    """Episodes of 10 noisy steps. `trouble` is called ahead of step number `at`."""

    observation_space = spaces.Box(-9, 9, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, at=None, trouble=None, noise=None, start=None):
        self.at, self.trouble, self.noise, self.start = at, trouble or unplug, noise, start
        self.actions = []

    def draw(self):
        return self.noise() if self.noise else self.np_random.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.draw() if self.start is None else self.start, 0
        return np.array([self.x]), {}

    def step(self, action):
        if len(self.actions) + 1 == self.at:
            self.trouble()
        self.actions.append(action[0])
        self.x, self.time = self.x + 0.5 * action[0] + 0.1 * self.draw(), self.time + 1
        return np.array([self.x]), -abs(self.x), False, self.time == 10, {}


def unplug():
    raise OSError("unplugged")


def collect(env, out, **options):
    return wm.collect(env, 48, seed=0, out=out, **options)


def train(env, out, **options):
    return wa.train(env, **{"real_steps": 48, "out": out} | TINY | options)


def signalled(job, out, number, messages):
    """The job, which sends itself a signal ahead of step 27."""
    tqdm.set_lock(threading.RLock())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stderr = Path(messages).open("w", buffering=1)  # noqa: SIM115
    env = Plant(27, lambda: signal.raise_signal(number))
    env.close = lambda: print("closed", file=sys.stderr)
    job(lambda: env, out)


def with_full_disk(job, out, size):
    """The job's error, if no file can grow beyond `size` bytes from step 27 on."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        job(Plant(27, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))), out)
    except wm.InputError as error:
        return error
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def refusal(job, out, unprivileged=False):
    """The error of going on in `out`, and the steps that were taken first."""
    env, user = Plant(), os.getuid()
    try:
        if unprivileged and user == 0:  # root may write anywhere
            os.setreuid(65534, 0)
        job(env, out, resume=True)
    except wm.InputError as error:
        return str(error), len(env.actions)
    finally:
        os.setreuid(user, -1)
