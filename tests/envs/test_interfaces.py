import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

from env_runs import FITZHUGH_NAGUMO, SIR, SWITCHING_1D, SWITCHING_2D, run
from worldmodel_envs import ENV_IDS

VARIANTS = [
    *[(env_id, {}) for env_id in ENV_IDS],
    (FITZHUGH_NAGUMO, {"regime": "excitable", "voltage_only": True, "noise": 1}),
    (SIR, {"waning": 0.5, "delay": 100, "noise": 0.5}),
    (SWITCHING_1D, {"modes": 2, "switching": "state", "noise": 1}),
    (SWITCHING_2D, {"modes": 8, "switching": "state", "noise": 0}),
]
variants = pytest.mark.parametrize(("env_id", "options"), VARIANTS)


@variants
@pytest.mark.filterwarnings("error")
def test_gymnasium_checker_passes(env_id, options):
    check_env(gymnasium.make(env_id, **options).unwrapped)


def test_importing_registers_without_torch():
    code = (
        f"import sys, gymnasium; gymnasium.make('worldmodel_envs:{SIR}');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@variants
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_one_native_copy_matches_sync_vector_env_across_episodes(env_id, options, mode):
    options = options | {"max_episode_steps": 4}
    native = gymnasium.make_vec(env_id, 1, autoreset_mode=mode, **options)
    sync = gymnasium.make_vec(env_id, 1, "sync", {"autoreset_mode": mode}, **options)
    assert native.metadata["autoreset_mode"] is mode
    assert native.observation_space == sync.observation_space
    assert data_equivalence(native.reset(seed=3), sync.reset(seed=3))
    sync.action_space.seed(0)
    for _ in range(12):
        action = sync.action_space.sample()
        expected = sync.step(action)
        assert data_equivalence(native.step(action), expected)
        if mode is AutoresetMode.DISABLED and expected[3].any():
            restarts = [env.reset(options={"reset_mask": expected[3]}) for env in (native, sync)]
            assert data_equivalence(*restarts)


@pytest.mark.parametrize(("env_id", "options"), [(FITZHUGH_NAGUMO, {}), (SIR, {"delay": 2})])
def test_each_row_of_a_batch_follows_the_single_environment(env_id, options):
    batch = run(env_id, 20, "random", copies=3, **options)
    env = gymnasium.make(env_id, **options)
    for observations, actions, rewards, _ in zip(*batch, strict=True):
        env.reset(options={"start": observations[0]})
        steps = [env.step(action) for action in actions]
        np.testing.assert_allclose([step[0] for step in steps], observations[1:], atol=1e-4)
        np.testing.assert_allclose([step[1] for step in steps], rewards, atol=1e-4)


@variants
def test_long_runs_stay_in_the_observation_space(env_id, options):
    space = gymnasium.make(env_id, **options).observation_space
    extremes = np.resize([-1.0, 1.0, 1.0], (30, gymnasium.make(env_id).action_space.shape[0]))
    for policy in "held", extremes:
        observations = run(env_id, 500, policy, copies=30, **options).observations
        assert observations.dtype == space.dtype
        assert ((space.low <= observations) & (observations <= space.high)).all()


def test_a_masked_reset_restarts_only_those_copies_and_their_clocks():
    envs = gymnasium.make_vec(FITZHUGH_NAGUMO, 2, max_episode_steps=3)
    action = np.zeros((2, 1))
    envs.reset(seed=0)
    before = envs.step(action)[0]
    after, _ = envs.reset(options={"reset_mask": np.array([True, False]), "start": (1, 0.5)})
    np.testing.assert_array_equal(after, [(1, 0.5), before[1]])
    steps = [envs.step(action) for _ in range(3)]
    assert [step[3].tolist() for step in steps] == [[False, False], [False, True], [True, False]]
    assert (steps[2][1] == 0).tolist() == [False, True]


@pytest.mark.parametrize(("options", "ends"), [({}, [200]), ({"max_episode_steps": -1}, [])])
def test_time_limit(options, ends):
    envs = gymnasium.make_vec(SIR, 1, **options)
    envs.reset(seed=0)
    assert [step for step in range(1, 250) if envs.step([[0]])[3].any()] == ends


def test_returned_arrays_and_start_points_are_not_shared_with_the_state():
    envs = gymnasium.make_vec(FITZHUGH_NAGUMO, 2)
    start = np.ones((2, 2))
    observations, _ = envs.reset(options={"start": start})
    observations[:] = start[:] = 0
    np.testing.assert_array_equal(envs.state, 1)


@variants
def test_a_pickled_environment_continues_identically(env_id, options):
    env = gymnasium.make(env_id, **options)
    env.reset(seed=0)
    twin, action = pickle.loads(pickle.dumps(env)), env.action_space.high
    assert data_equivalence(env.step(action), twin.step(action), exact=True)


@variants
def test_frames_show_the_state(env_id, options):
    envs = gymnasium.make_vec(env_id, 2, render_mode="rgb_array", **options)
    envs.reset(seed=0)
    first, second = envs.render()
    assert first.shape == (256, 256, 3)
    assert first.dtype == np.uint8
    assert (first != second).any()


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_actions_are_clipped(env_id):
    np.testing.assert_equal(run(env_id, 5, 1e300).observations, run(env_id, 5, 1.0).observations)
    np.testing.assert_equal(run(env_id, 5, 1e300).rewards, run(env_id, 5, 1.0).rewards)


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (FITZHUGH_NAGUMO, {"regime": "calm"}, "regime must be one of 'oscillatory', 'excitable'"),
        (FITZHUGH_NAGUMO, {"voltage_only": "no"}, "voltage_only must be one of False, True"),
        (FITZHUGH_NAGUMO, {"noise": float("nan")}, "noise must be a number from 0 to 1"),
        (FITZHUGH_NAGUMO, {"delay": 1}, "one of 'regime', 'voltage_only', 'noise', not 'delay'"),
        (SIR, {"delay": 1.5}, "whole number from 0 to 100"),
        (SIR, {"delay": 10**9}, "whole number from 0 to 100"),
        (SIR, {"waning": True}, "a rate per day"),
        (SIR, {"noise": -0.1}, "noise must be a number from 0 to 0.5"),
        (SWITCHING_1D, {"modes": 1}, "modes must be a whole number from 2 to 8"),
        (SWITCHING_2D, {"switching": ["state"]}, "switching must be one of 'markov', 'state'"),
    ],
)
def test_bad_options_are_named(make, env_id, options, message):
    with pytest.raises(ValueError, match=message):
        make(env_id, **options)


@pytest.mark.parametrize(
    "options",
    [{"num_envs": 0}, {"max_episode_steps": 0}, {"autoreset_mode": "x"}, {"render_mode": "ansi"}],
)
def test_bad_vector_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        gymnasium.make_vec(SIR, **options)


@pytest.mark.parametrize(
    ("action", "message"),
    [([0.0], r"shape \(2,\), not \(1,\)"), ([0, np.nan], "finite"), ("left", "numbers")],
)
def test_a_bad_action_is_refused_and_changes_nothing(action, message):
    env, twin = (gymnasium.make(SWITCHING_2D).unwrapped for _ in range(2))
    env.reset(seed=0)
    twin.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(action)
    assert data_equivalence(env.step([0, 0]), twin.step([0, 0]), exact=True)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (FITZHUGH_NAGUMO, {"start": (9, 0)}, "from -3 to 3"),
        (FITZHUGH_NAGUMO, {"start": (0,)}, "shape"),
        (SIR, {"start": (0.9, 0.2, 0)}, "sum to 1"),
        (SIR, {"start": (0.9, 0.2, -0.1)}, "from 0 to 1"),
        (SWITCHING_1D, {"start": (50,)}, "from -4 to 4"),
        (SWITCHING_1D, {"state": (0,)}, "one of 'start'"),
    ],
)
def test_bad_reset_options_are_refused(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(env_id).reset(options=options)


def test_stepping_needs_a_reset():
    envs = gymnasium.make_vec(SIR, 1, max_episode_steps=1, autoreset_mode="Disabled")
    with pytest.raises(ResetNeeded, match="call reset"):
        envs.step([[0]])
    envs.reset()
    envs.step([[0]])
    with pytest.raises(ResetNeeded, match="reset_mask"):
        envs.step([[0]])


@variants
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_infos_convert_to_a_list(env_id, options, mode):
    envs = gymnasium.make_vec(env_id, 2, autoreset_mode=mode, max_episode_steps=1, **options)
    envs = gymnasium.wrappers.vector.DictInfoToList(envs)
    assert len(envs.reset(seed=0)[1]) == 2
    infos = envs.step(envs.action_space.sample())[4]
    assert ["final_obs" in info for info in infos] == [mode is AutoresetMode.SAME_STEP] * 2


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_each_environment_has_spaces_of_its_own(env_id):
    first, second = gymnasium.make(env_id), gymnasium.make(env_id)
    first.action_space.seed(0)
    second.action_space.seed(0)
    np.testing.assert_equal(first.action_space.sample(), second.action_space.sample())


@variants
def test_a_list_of_seeds_starts_each_copy_as_a_single_environment(env_id, options):
    native, twin = (gymnasium.make_vec(env_id, 3, **options) for _ in range(2))
    sync = gymnasium.make_vec(env_id, 3, "sync", **options)
    for envs in (native, twin):
        assert data_equivalence(envs.reset(seed=[7, 0, 7]), sync.reset(seed=[7, 0, 7]))
    action = native.action_space.sample()
    assert data_equivalence(native.step(action), twin.step(action), exact=True)
    with pytest.raises(ValueError, match="3 seeds"):
        native.reset(seed=[1, 2])
