"""Small tasks whose best policy is known, in the spaces that users bring."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

BRIEF = {"rounds": 1, "imagined_steps": 128, "fit_kwargs": {"updates": 3, "lags": 0}}
"""Settings under which `train` runs through, and learns next to nothing."""

LINE = spaces.Box(-3, 3, (1,), np.float32)
PUSH = spaces.Box(-1, 1, (1,), np.float32)


class Homing(gym.Env):
    """Push a point to 0. `see` and `push` translate to the spaces, and every step is recorded."""

    def __init__(
        self,
        observation_space=LINE,
        see=lambda x: np.float32([x]),
        action_space=PUSH,
        push=lambda action: action[0],
        length=10,
        goal=None,
    ):
        self.observation_space, self.action_space = observation_space, action_space
        self.see, self.push, self.length, self.goal = see, push, length, goal
        self.actions, self.seeds, self.closed = [], [], False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.x, self.time = self.np_random.uniform(-2, 2), 0
        return self.see(self.x), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.x = float(np.clip(self.x + 0.5 * self.push(action), -3, 3))
        self.time += 1
        reached = self.goal is not None and self.x > self.goal
        reward = -abs(self.x) if self.goal is None else float(reached)
        return self.see(self.x), reward, reached, self.time == self.length, {}

    def close(self):
        self.closed = True


class Failing(Homing):
    """Calls `failure` in place of step number `at`, counted over all episodes."""

    def __init__(self, at, failure):
        super().__init__()
        self.at, self.failure = at, failure

    def step(self, action):
        return self.failure() if len(self.actions) + 1 == self.at else super().step(action)


def shifted():
    return Homing(action_space=spaces.Discrete(3, start=-1), push=lambda action: action)
