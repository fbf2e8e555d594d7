import subprocess
import sys
from functools import partial
from itertools import groupby

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformObservation

from worldmodel.common.errors import InputError
from worldmodel.data.collecting.collector import Collector, collect
from worldmodel.data.collecting.environments import make_env, require_known


class Counter(gym.Env):
    """Observes (time, last action, a constant, 1e9 + time / 1000), always in the same array."""

    def __init__(self, ends=lambda episode: None, trouble=None, action_space=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.action_space = action_space or spaces.Discrete(3, start=-1)
        self.ends, self.trouble, self.state = ends, trouble, np.zeros(4)
        self.episode, self.calls, self.closed = -1, 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.state[:] = 0, 0, 7, 1e9
        return self.state, {"mode": -5}

    def step(self, action):
        assert action in self.action_space
        self.calls += 1
        time = self.state[0] + 1
        self.state[:] = time, np.ravel(action)[0], 7, 1e9 + time / 1000
        ended = time == self.ends(self.episode)
        reward = self.trouble(self) if self.trouble and self.calls == 8 else float(ended)
        return self.state, reward, ended, False, {"mode": int(time)}

    def close(self):
        self.closed = True


def short():
    return Counter(lambda episode: 1 + episode % 5)


def check_counting(rollouts):
    for observations, actions, rewards, terminations in rollouts:
        time = np.arange(len(observations))
        np.testing.assert_array_equal(observations[:, 0], time)
        np.testing.assert_array_equal(observations[1:, 1], actions)
        np.testing.assert_array_equal(observations[:, 2], 7)
        np.testing.assert_array_equal(observations[:, 3], 1e9 + time / 1000)
        np.testing.assert_array_equal(rewards, terminations)
    np.testing.assert_array_equal(
        rollouts.flat_modes, np.concatenate([np.arange(n) + 1 for n in rollouts.lengths])
    )


def test_short_episodes_of_a_reused_float64_array_with_a_reward_at_the_goal():
    env = short()
    rollouts = collect(env, 17, seed=0)
    check_counting(rollouts)
    assert rollouts.lengths.tolist() == [1, 2, 3, 4, 5, 1, 1]
    assert rollouts.terminated.tolist() == [True] * 6 + [False]
    assert set(rollouts.action_codec.decode(rollouts.flat_actions)) == {-1, 0, 1}
    assert (env.calls, env.closed) == (17, False)


def test_an_environment_that_never_ends():
    rollouts = collect(Counter, 3000, seed=0)
    check_counting(rollouts)
    assert (rollouts.lengths.tolist(), rollouts.terminated.tolist()) == ([3000], [False])


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_time_limit_is_a_termination_only_if_both_coincide(mode):
    def make():
        return TimeLimit(Counter(lambda episode: 3 + episode % 2), 3)

    rollouts = collect(make if mode is None else SyncVectorEnv([make], autoreset_mode=mode), 12)
    check_counting(rollouts)
    assert rollouts.terminated.tolist() == [True, False, True, False]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("copy", [True, False])
def test_no_autoreset_leaks_into_an_episode(mode, copy):
    env = SyncVectorEnv([short, Counter, partial(Counter, lambda _: 2)], copy, autoreset_mode=mode)
    collector = Collector(env, seed=0)
    for steps, total in ((50, 50), (1, 51), (50, 101)):
        collector.run(steps)
        assert collector.rollouts().steps == total
        check_counting(collector.rollouts())
    assert collector.rollouts().terminated.sum() > 15


def elsewhere(see, space):
    def make():
        return TransformObservation(Counter(lambda _: 3), see, space)

    return lambda: AsyncVectorEnv([make], autoreset_mode=AutoresetMode.SAME_STEP)


BOX = Counter().observation_space


@pytest.mark.parametrize(
    "env",
    [
        elsewhere(lambda state: state, BOX),
        elsewhere(lambda state: {"a": state.copy(), "b": state}, spaces.Dict(a=BOX, b=BOX)),
    ],
)
def test_a_final_observation_lost_in_another_process_is_refused_and_never_stored(env):
    with pytest.raises(InputError, match="may reuse its observation array") as caught:
        collect(env, 10)
    assert caught.value.rollouts.flat_observations[:, 0].tolist() == [0, 1, 2]


def test_final_observations_that_another_process_cannot_lose_are_accepted():
    check_counting(collect(elsewhere(np.copy, BOX), 10))
    rollouts = collect(elsewhere(lambda state: int(state[0]) % 3, spaces.Discrete(3)), 6)
    assert rollouts[1].observations.tolist() == [0, 1, 2, 0]


def test_a_native_vector_environment():
    rollouts = collect(gym.make_vec("CartPole-v1", 8, "vector_entry_point"), 500, seed=0)
    assert rollouts.terminated.any()
    for episode in rollouts:
        x, speed = episode.observations[:, :2].T
        np.testing.assert_allclose(np.diff(x), 0.02 * speed[:-1], atol=1e-6)


def test_instalments_equal_one_run_and_leave_global_randomness_alone():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    collector = Collector("Pendulum-v1", seed=np.int64(3))
    for steps in (130, 1, 469):
        collector.run(steps)
    np.testing.assert_equal(list(collector.rollouts()), list(collect("Pendulum-v1", 600, seed=3)))
    assert (
        collector.rollouts().flat_actions != collect("Pendulum-v1", 600, seed=4).flat_actions
    ).any()
    assert collector.rollouts().flat_modes is None
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_exploration_holds_actions_and_visits_the_bounds():
    actions = collect(Counter(action_space=spaces.Box(-2, 3, (1,))), 5000, seed=0).flat_actions[
        :, 0
    ]
    inner = [len(list(held)) for value, held in groupby(actions) if -2 < value < 3]
    assert np.median(inner) <= 2 and 16 <= max(inner) <= 24
    assert 0.03 < (actions == -2).mean() < 0.2 and 0.03 < (actions == 3).mean() < 0.2


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        spaces.MultiBinary(2),
        spaces.Box(-1, 1, (2, 2), np.int32),
    ],
)
def test_exploration_covers_whole_number_spaces(space):
    rollouts = collect(Counter(action_space=space), 300, seed=0)
    np.testing.assert_array_equal(rollouts.flat_actions.max(0), rollouts.action_codec.high)
    np.testing.assert_array_equal(rollouts.flat_actions.min(0), rollouts.action_codec.low)


def test_nested_observations_reach_the_policy_and_the_rollouts():
    rollouts = collect("Blackjack-v1", 60, lambda observation: int(observation[0] < 17), seed=0)
    for episode in rollouts:
        np.testing.assert_array_equal(episode.actions, episode.observations[0][:-1] < 17)


def test_an_observation_outside_its_box_is_stored_as_it_is():
    env = Counter()
    env.observation_space = spaces.Box(0, 1, (4,), np.float64)
    check_counting(collect(env, 5))


def test_a_function_sees_one_observation_and_its_action_is_clipped():
    make = partial(Counter, action_space=spaces.Box(0, 2, (1,)))
    for env, steps in ((make, 4), (SyncVectorEnv([make] * 2), 8)):
        episode = collect(env, steps, lambda observation: observation[0])[0]
        assert (
            episode.actions[:, 0].tolist() == episode.observations[1:, 1].tolist() == [0, 1, 2, 2]
        )


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_predict_gets_its_state_and_the_episode_starts(mode):
    class Clock:
        def predict(self, observation, state=None, episode_start=None):
            state = np.where(episode_start, 0, 99 if state is None else state + 1)
            return np.reshape(state % 3 - 1, observation.shape[:-1]), state

    env = short if mode is None else SyncVectorEnv([short, Counter], autoreset_mode=mode)
    collector, clock = Collector(env), Clock()
    collector.run(14, clock)
    collector.run(30, clock)
    for episode in collector.rollouts():
        np.testing.assert_array_equal(episode.actions, np.arange(len(episode.actions)) % 3 - 1)


def test_sb3_actions_are_shifted_to_the_spaces_start():
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", Counter(), policy_kwargs={"net_arch": [4]}, seed=0, device="cpu")
    for policy in (agent, agent.predict):
        assert set(collect(Counter, 60, policy)[0].actions) == {-1, 0, 1}


def nan_observation(env):
    env.state[2] = np.nan
    return 0.0


def fail(error):
    def trouble(env):
        raise error

    return trouble


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    ("trouble", "kind", "message"),
    [
        (nan_observation, InputError, "step 8 .*'observation_2' is NaN"),
        (lambda env: np.nan, InputError, "step 8 .*reward is NaN"),
        (fail(RuntimeError("motor")), RuntimeError, "motor\n.*step 8"),
        (fail(KeyboardInterrupt()), KeyboardInterrupt, "step 8"),
    ],
)
def test_steps_survive_trouble(vector, trouble, kind, message):
    env = Counter(lambda _: 5, trouble)
    with pytest.raises(kind, match=message) as caught:
        collect(lambda: SyncVectorEnv([lambda: env]) if vector else env, 100)
    assert caught.value.rollouts.lengths.tolist() == [5, 2]
    check_counting(caught.value.rollouts)
    assert env.closed


def test_a_collector_starts_a_new_episode_after_trouble():
    collector = Collector(Counter(trouble=nan_observation))
    with pytest.raises(InputError):
        collector.run(20)
    collector.run(3)
    assert collector.rollouts().lengths.tolist() == [7, 3]


@pytest.mark.parametrize(
    ("spaces_", "arguments", "message"),
    [
        ({"action_space": spaces.Box(-np.inf, np.inf, (1,))}, {}, "unbounded"),
        ({"observation_space": spaces.Box(0, 1, (64, 64, 3))}, {}, "image"),
        ({}, {"steps": 0}, "steps is 0"),
        ({}, {"steps": 10**12}, "steps is"),
        ({}, {"seed": -1}, "seed must be .* not -1"),
        ({}, {"policy": "random"}, "cannot act"),
        ({}, {"policy": lambda _: 2}, "from -1 to 1"),
        ({}, {"policy": lambda _: np.nan}, "'action' is NaN"),
        ({}, {"env_kwargs": {"g": 1}}, "instance"),
    ],
)
def test_refusals_cost_no_step(spaces_, arguments, message):
    env = Counter()
    vars(env).update(spaces_)
    with pytest.raises(InputError, match=message):
        collect(env, **{"steps": 5} | arguments)
    assert env.calls == 0


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Pendulm-v1", {}, "did you mean Pendulum-v1"),
        ("worldmodel/SIRR-v0", {}, "did you mean worldmodel/SIR-v0"),
        ("no_such_module:Thing-v0", {}, "cannot import 'no_such_module'"),
        ("my_env.py:Thing-v0", {}, "not a module name"),
        ("Pendulum-v1", {"gravity": 1}, "gravity"),
        (lambda: 3, {}, "int is not a Gymnasium environment"),
    ],
)
def test_a_bad_environment_gets_one_line(env, kwargs, message, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(InputError, match=message) as caught:
        make_env(env, **kwargs)
    assert "\n" not in str(caught.value)


def test_a_name_is_checked_without_making_the_environment():
    require_known("Pendulum")
    require_known("worldmodel/SIR-v0")
    with pytest.raises(InputError, match="did you mean Pendulum-v1"):
        require_known("Pendulm-v1")


def test_ids_need_no_import_by_the_user(tmp_path):
    (tmp_path / "plant.py").write_text(
        "import gymnasium as gym\n"
        "from gymnasium.envs.classic_control import PendulumEnv as Swing\n"
        "gym.register('Plant-v0', Swing)\n"
    )
    script = (
        "from worldmodel.data.collecting.environments import make_env, require_known\n"
        "make_env('worldmodel/SIR-v0')\n"
        "print(make_env('plant:Plant-v0', g=2).unwrapped.g, make_env('plant:Swing', g=3).g)"
    )
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "2 3\n", done.stderr


def test_vectors_with_nearby_seeds_share_no_episode():
    def firsts(seed):
        rollouts = collect(gym.make_vec("Pendulum-v1", 4, "sync"), 4, seed=seed)
        return {tuple(episode.observations[0]) for episode in rollouts}

    assert len(firsts(0) | firsts(1) | firsts(2) | firsts(0)) == 12
