"""A model without feedback learns, keeps to its certificate, and works where any other does."""

import numpy as np
import pytest
import torch
from scipy import signal

import worldmodel as wm

TINY = {"feedback": False, "updates": 3, "members": 2, "horizon": 8}


def record(seed, steps):
    """A resonant filter, then a saturation, in units far from 1."""
    u = np.repeat(np.random.default_rng(seed).normal(size=steps // 4), 4)
    y = np.tanh(signal.lfilter([0, 0.3], [1, -1.5, 0.7], np.r_[u, 0]))
    return 50 + 20 * y[None, :, None], 0.01 * u[None, :, None]


@pytest.fixture(scope="module")
def model():
    x, u = record(0, 3000)
    data = wm.Rollouts.from_arrays(x, u, x[:, 1:, 0] - 50)
    return wm.fit(data, feedback=False, members=2, layers=2, updates=200, horizon=64, lags=4)


def test_it_learns_from_the_context_on(model):
    x, u = record(1, 600)
    errors = (model.simulate(x[:, :20], u) - x[:, 20:]) / x.std()
    assert errors.std() < 0.04 and np.abs(errors[:, :5]).max() < 0.1


def test_a_prediction_is_never_fed_back(model):
    x, u = record(1, 40)
    state = model.observe(x[:, :10], u[:, :9])
    moved = state._replace(history=state.history + 1)
    ours, other = (model.rollout(each, u[:, 9:], True, seed=0) for each in (state, moved))
    torch.testing.assert_close(ours.observations, other.observations)
    torch.testing.assert_close(ours.state.core, model.rollout(state, u[:, 9:]).state.core)


def test_the_certificate_holds_in_the_datas_units(model):
    proved, (x, u) = model.certificate(), record(1, 400)
    for key in ("prediction_bound", "forgetting_rate", "forgetting_steps", "input_gain"):
        assert proved.figures[key].status == "exact"
    for key in ("prediction_bound", "forgetting_steps", "input_gain"):
        assert 0 < proved[f"measured_{key}"] <= proved[key]
    assert proved["measured_prediction_bound"] == pytest.approx(70, abs=2)
    assert np.abs(model.simulate(1e6 * x[:, :9], 1e9 * u)).max() <= proved["prediction_bound"]
    nudged = u + 1e-4 * (np.arange(400) >= 8)[:, None]
    gain = np.abs(model.simulate(x[:, :9], nudged) - model.simulate(x[:, :9], u)).max() / 1e-4
    assert proved["measured_input_gain"] / 5 < gain <= proved["input_gain"]
    assert "Bound on the gain" in proved.to_html()


def test_a_history_gives_the_same_state_at_once_and_step_by_step(model):
    x, u = record(1, 20)
    stepped = model.observe(x[:, 9:], u[:, 9:], state=model.observe(x[:, :10], u[:, :9]))
    torch.testing.assert_close(stepped, model.observe(x, u), atol=1e-4, rtol=0)


def test_intervals_imagination_the_report_and_saving_work(model, tmp_path):
    x, u = record(1, 400)
    low, high = model.intervals(x[:, :20], u, seed=0)
    assert 0.75 < ((low < x[:, 20:]) & (x[:, 20:] < high)).mean() < 0.99
    env = wm.ImaginedVectorEnv(model, 8, latent=False)
    env.reset(seed=0)
    observations, rewards = env.step(np.zeros((8, 1)))[:2]
    np.testing.assert_allclose(rewards, observations[:, 0] - 50, atol=2)
    report = wm.stability(model, wm.Rollouts.from_arrays(x, u), effort="quick", runs=2, steps=200)
    assert report["diverged"] == 0
    model.save(tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.simulate(x[:, :3], u), model.simulate(x[:, :3], u))
    assert loaded.certificate().to_json() == model.certificate().to_json()


def test_the_exported_step_follows_the_model(model, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    wm.export_onnx(model, tmp_path / "model.onnx")
    session, (x, u) = runtime.InferenceSession(tmp_path / "model.onnx"), record(1, 20)
    state, found = np.zeros((1, session.get_inputs()[-1].shape[1])), []
    for t in range(20):
        given = {"observation": x[:, t], "action": u[:, t], "measured": np.array([t < 8])}
        observation, state = session.run(
            ["next_observation", "next_state"], given | {"state": state}
        )
        found.append(observation)
    np.testing.assert_allclose(np.stack(found[7:], 1), model.simulate(x[:, :8], u), atol=1e-2)


@pytest.mark.filterwarnings("ignore::worldmodel.DataWarning")
@pytest.mark.parametrize("core", ["simplex", "gru", wm.Router(4, branches=2)])
def test_any_core_can_be_stacked_and_updated(core):
    data = wm.collect("CartPole-v1", 100, seed=0)
    proved = wm.fit(data, warm_start=wm.fit(data, core, **TINY), updates=3).certificate()
    assert proved["measured_prediction_bound"] <= proved["prediction_bound"]
    assert ("input_gain" in proved) == isinstance(core, wm.Router)


def test_a_limit_cycle_is_named_as_beyond_it():
    wave = np.sin(0.3 * np.arange(600))[None, :, None]
    with pytest.warns(wm.DataWarning, match="limit cycle"):
        wm.fit(wm.Rollouts.from_arrays(wave, None), **TINY | {"updates": 20, "horizon": 64})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": 2}, "feedback=False"),
        ({"feedback": False, "components": 3}, "components"),
        ({"feedback": False, "core": "moe"}, "constraint"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(wm.Rollouts.from_arrays(*record(0, 40)), **settings)
