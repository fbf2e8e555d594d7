"""Small tasks whose best policy is known, in the spaces that users bring."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import worldmodel as wm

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


def with_actions(space):
    return Homing(action_space=space, push=lambda action: np.ravel(action)[0])


def fitted(env, updates=120, steps=400):
    return wm.fit(wm.collect(env, steps, seed=0), updates=updates, horizon=2, lags=0)


def point(x):
    return np.float32([x])


OBSERVATIONS = {
    "dict": (
        spaces.Dict(x=LINE, side=spaces.Discrete(2), bits=spaces.MultiDiscrete([2, 3])),
        lambda x: {"x": point(x), "side": int(x > 0), "bits": np.array([x > 1, 2])},
    ),
    "nested": (
        spaces.Dict(a=spaces.Dict(x=LINE), b=spaces.MultiBinary(1)),
        lambda x: {"a": {"x": point(x)}, "b": np.int8([x > 0])},
    ),
    "tuple": (
        spaces.Tuple([spaces.Discrete(2), spaces.Dict(x=LINE)]),
        lambda x: (int(x > 0), {"x": point(x)}),
    ),
    "discrete": (spaces.Discrete(7), lambda x: round(x) + 3),
    "discrete from -3": (spaces.Discrete(7, start=-3), round),
    "matrix": (spaces.Box(-3, 3, (2, 2)), lambda x: np.full((2, 2), x, np.float32)),
    "scalar": (spaces.Box(-3, 3, ()), lambda x: np.array(x, np.float32)),
    "integers": (spaces.Box(-30, 30, (1,), np.int16), lambda x: np.int16([10 * x])),
}
ACTIONS = {
    "multi-discrete": spaces.MultiDiscrete([2, 3], start=[-1, 5]),
    "multi-discrete grid": spaces.MultiDiscrete([[2, 3], [2, 2]]),
    "multi-binary": spaces.MultiBinary(2),
    "multi-binary grid": spaces.MultiBinary((2, 2)),
    "matrix": spaces.Box(-1, 1, (2, 2)),
    "scalar": spaces.Box(-1, 1, ()),
    "integers": spaces.Box(-1, 1, (1,), np.int64),
    "fixed column": spaces.Box(np.float32([-1, 2]), np.float32([1, 2])),
}
