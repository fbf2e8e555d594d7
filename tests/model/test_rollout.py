"""`observe` and `rollout`: the tensor interface agrees with the others, and has true gradients."""

import numpy as np
import pytest
import torch

import worldmodel as wm
from worldmodel.model.circles import find_circles


@pytest.fixture(scope="module")
def data():
    return wm.collect("CartPole-v1", 1000, seed=0)


@pytest.fixture(scope="module")
def cartpole(data):
    return wm.fit(data, effort="quick")


@pytest.fixture(scope="module")
def swing():
    data = wm.collect("Pendulum-v1", 400, seed=0)
    rows = data[0].observations[:21], data[1].observations[:21]
    actions = data[0].actions[:20], data[1].actions[:20]
    return wm.fit(data, updates=40, horizon=4, lags=2), np.stack(rows), np.stack(actions)


@pytest.mark.parametrize("context", [1, 2, 6])
@pytest.mark.parametrize("sample", [False, True])
def test_it_predicts_what_simulate_does(swing, context, sample):
    model, x, u = swing
    state = model.observe(x[:, :context], u[:, : context - 1])
    found = model.rollout(state, u[:, context - 1 :], sample, seed=3).observations
    expected = model.simulate(x[:, :context], u, sample, seed=3)
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_a_rollout_and_a_history_go_on_from_their_states(swing):
    model, x, u = swing
    start = model.observe(x[:, :4], u[:, :3])
    whole, half = model.rollout(start, u[:, 3:]), model.rollout(start, u[:, 3:10])
    rest = model.rollout(half.state, u[:, 10:])
    torch.testing.assert_close(rest.observations, whole.observations[:, 7:])
    torch.testing.assert_close(rest.rewards, whole.rewards[:, 7:])
    pieces = model.observe(x[:, 3:9], u[:, 3:8], state=start)
    torch.testing.assert_close(pieces, model.observe(x[:, :9], u[:, :8]), atol=1e-4, rtol=0)


def test_a_missing_reading_is_predicted(swing):
    model, x, u = swing
    gap = x[:, :6].copy()
    gap[:, 4:] = np.nan
    predicted = model.rollout(model.observe(x[:, :4], u[:, :3]), u[:, 3:5]).state
    torch.testing.assert_close(model.observe(gap, u[:, :5]), predicted)


def test_a_policy_sees_each_observation(swing):
    model, x, _ = swing
    state = model.observe(x[:, :1])
    led = model.rollout(state, lambda seen: -0.3 * seen[:, 2:], steps=5)
    torch.testing.assert_close(led.actions[:, 1:], -0.3 * led.observations[:, :-1, 2:])
    torch.testing.assert_close(model.rollout(state, led.actions).observations, led.observations)


def test_gradients_match_finite_differences_and_spare_the_weights(swing):
    model, x, u = swing

    def value(x, u):
        future = model.rollout(model.observe(x, u[:, :2]), u[:, 2:])
        return future.rewards.sum() + future.observations.sum() + future.disagreement.sum()

    point = [torch.tensor(part, requires_grad=True) for part in (x[:, :3], u[:, :8])]
    for weight in model.network.parameters():
        weight.grad = None
    value(*point).backward()
    assert all(weight.grad is None for weight in model.network.parameters())
    for moved, part in enumerate(point):
        step = 0.005 * part.grad / part.grad.norm()
        ends = [
            [p + sign * step if i == moved else p for i, p in enumerate(point)] for sign in (1, -1)
        ]
        slope = (value(*ends[0]) - value(*ends[1])).item() / 0.01
        assert slope == pytest.approx(part.grad.norm().item(), rel=0.03)


def test_split_rows_follow_their_own_members(swing):
    model, x, u = swing
    state, plan = model.observe(x[[0, 0, 0], :3], u[[0, 0, 0], :2]), u[[0, 0, 0], 2:3]
    apart, together = (model.rollout(state, plan, split=split) for split in (True, False))
    assert apart.observations.std(0).min() > 0
    torch.testing.assert_close(
        apart.observations.mean(0), together.observations[0], atol=1e-4, rtol=0
    )
    with pytest.raises(wm.InputError, match="split=False"):
        _ = apart.disagreement


def test_mistakes(swing):
    model, x, u = swing
    state = model.observe(x[:, :1])
    for call, words in [
        (lambda: model.observe(x[:, :3], u), r"Give \(2, 2, 1\)"),
        (lambda: model.observe(x[:, :3]), "reads the actions"),
        (lambda: model.observe(x[:, :1] * np.nan), "first observation"),
        (lambda: model.rollout(x, u), "comes from observe"),
        (lambda: model.rollout(state, u[:1]), "shape"),
        (lambda: model.rollout(state, lambda seen: seen), "steps"),
        (lambda: model.rollout(state, lambda seen: seen, steps=2), "policy must give"),
        (lambda: model.rollout(state, u, disturbances=u), "disturbance"),
    ]:
        with pytest.raises(wm.InputError, match=words):
            call()


def test_imagined_episodes_end_at_the_poles_limit(cartpole):
    envs, limit = wm.ImaginedVectorEnv(cartpole, 2048, start="both"), np.radians(12)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(60):
        seen, _, terminated, _, _ = envs.step(envs.action_space.sample())
        angles = np.abs(seen[:, 2])
        assert angles[~terminated].max() < 1.1 * limit
        assert np.mean(angles[terminated] < 0.9 * limit) < 0.05


def test_two_complementary_switches_are_not_an_angle(swing):
    on = (np.arange(61) // 7 % 2).astype(float)
    data = wm.Rollouts.from_arrays([np.c_[on, 1 - on]], None)
    model = wm.fit(data, updates=1, lags=0)
    assert not len(find_circles(model.preprocessor.scales, model.starts))
    assert find_circles(swing[0].preprocessor.scales, swing[0].starts).tolist() == [[0, 1]]
