import copy
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import worldmodel as wm
import worldmodel_envs  # noqa: F401
from toy_records import linear_record, rotation
from worldmodel.validation.stability import stability

pytestmark = pytest.mark.filterwarnings("error")

CELL = "worldmodel/FitzHughNagumo-v0"
BRIEF = {"steps": 200, "runs": 4, "horizon": 20}


def untrained(data, core="gru", **settings):
    """The least-squares model that a fit starts from."""
    return wm.fit(data, core, "quick", updates=1, **settings)


@pytest.fixture(scope="module")
def cell():
    return wm.fit(wm.collect(CELL, 3000, seed=0), effort="quick"), wm.collect(CELL, 2000, seed=1)


def test_a_good_model_passes(cell, tmp_path):
    report = stability(*cell, "quick")
    assert (report.verdict.level, report.verdict.trusted_horizon) == ("pass", 100)
    assert report["diverged"] == report["on_box"] == report["collapsed"] == 0
    assert not report.evidence.feedback
    assert report["distribution_distance"] < 0.2
    assert report["reward_error"] < 0.1 * report.outcomes.reward_deviation
    assert report.accuracy.model[-1] < report.accuracy.linear[-1] / 5
    assert {figure.status for figure in report.figures.values()} == {"estimated"}

    report.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.index(report.verdict.headline) < page.index("<h2>")
    assert "These are short runs" in page
    written = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert written["figures"]["coverage"]["value"] == report["coverage"]
    assert written["certificate"]["guaranteed"]
    with pytest.raises(wm.InputError, match="already exists"):
        report.to_json(tmp_path / "page.html")


def test_a_model_that_runs_away_to_the_spaces_bounds_fails(cell):
    model = copy.deepcopy(cell[0])
    model.network.linear[:, -1] += 1000
    report = stability(model, cell[1], "quick")
    assert (report.verdict.level, report.verdict.trusted_horizon) == ("fail", 0)
    assert report["diverged"] == report["on_box"] == 1


def test_a_model_fails_on_another_systems_data():
    ours, theirs = (linear_record(0, [1000], rotation(0.9, n), 0.01, 1) for n in (20, -20))
    assert stability(untrained(ours), theirs, "quick", **BRIEF).verdict.level == "fail"


def test_an_unstable_plant_under_a_controller_is_not_failed_for_diverging():
    def data(seed):
        x, actions = np.zeros((2001, 1)), np.random.default_rng(seed).normal(size=(2000, 1))
        for t in range(2000):
            actions[t] -= 0.5 * x[t]
            x[t + 1] = 1.1 * x[t] + actions[t]
        return wm.Rollouts.from_arrays([x], [actions])

    report = stability(untrained(data(0)), data(1), "quick")
    assert (report.verdict.level, report["diverged"]) == ("caution", 1)
    assert report.evidence.feedback
    assert report.verdict.trusted_horizon > 20


@pytest.mark.parametrize(("length", "radius", "level"), [(20, 1.01, "caution"), (900, 1, "fail")])
def test_a_slow_divergence_fails_if_the_real_system_stays_for_longer(length, radius, level):
    model = untrained(linear_record(0, [20] * 30, rotation(1.01, 10), noise=0))
    data = linear_record(1, [length] * 30, rotation(radius, 10), noise=0)
    report = stability(model, data, "quick")
    assert (report.verdict.level, report["diverged"]) == (level, 1)
    # The model is right about the growing system, and its intervals miss the steady one.
    assert report.verdict.trusted_horizon in (range(11, 50) if radius > 1 else [0])
    assert 250 < np.median(report.free_runs.diverged_at) < 600  # 1.01 ** 400 is about 50


def test_collapse_is_held_against_a_model_only_if_the_data_keep_moving():
    def data(radius):
        return linear_record(0, [200] * 10, rotation(radius, 10), noise=0)

    damped = wm.fit(data(0.95), "gru", "quick", updates=100, horizon=1)
    right, wrong = (stability(damped, data(radius), "quick", horizon=3) for radius in (0.95, 1))
    assert right["collapsed"] == wrong["collapsed"] == 1
    assert right.verdict.level == "pass"
    assert wrong.verdict.level != "pass"
    assert any(text.endswith("spectrum differs.") for text in wrong.verdict.reasons)


def test_a_core_that_overflows_is_reported():
    data = linear_record(0, [500])
    model = untrained(data, wm.Simplex(4, constrained=False, input="linear"))
    with torch.no_grad():
        model.network.core.lag_weights *= 50
    report = stability(model, linear_record(1, [500]), "quick", **BRIEF)
    assert (report.verdict.level, report["diverged"]) == ("fail", 1)
    assert "Do not trust" in report.to_html()
    json.loads(report.to_json(), parse_constant=pytest.fail)


def test_runs_restart_after_terminations():
    model = wm.fit(wm.collect("CartPole-v1", 1500, seed=0), "gru", "quick")
    report = stability(model, wm.collect("CartPole-v1", 1000, seed=1), "quick", runs=8)
    assert report["diverged"] == 0
    assert 8000 / report.free_runs.restarts == pytest.approx(1000 / report.evidence.episodes, 0.3)
    assert report["lyapunov_exponent"] > 0  # the pole falls


def test_a_routers_report_has_forced_routing_and_modes():
    data = wm.collect("worldmodel/Switching1D-v0", 1000, seed=0)
    report = stability(untrained(data, wm.Router(8)), data, "quick", **BRIEF)
    worst = report.growth["forced_routing"]["worst"]
    assert (worst <= report.certificate["envelope"] ** np.arange(len(worst))).all()
    assert set(report.growth) == {"forced_routing", "free_routing", "closed_loop"}
    assert list(report.mode_use.modes) == [0, 1, 2]
    assert "Branch use by mode" in report.to_html()


def test_a_model_without_feedback_gets_a_report():
    data = linear_record(0, [600], noise=0.01, gain=1)
    with pytest.warns(wm.DataWarning, match="needs feedback"):  # it is untrained
        model = untrained(data, None, feedback=False)
    report = stability(model, data, "quick", **BRIEF)
    assert report["diverged"] == 0 and -1 < report["lyapunov_exponent"] < 0
    assert "Step responses" in report.to_html()


def with_constants(seed):
    data = linear_record(seed, [50] * 10, gain=1)
    constants = np.random.default_rng(seed).normal(size=10)
    observations = [
        np.c_[np.ones(51), 1e9 * episode.observations, np.full(51, constant)]
        for episode, constant in zip(data, constants, strict=True)
    ]
    return wm.Rollouts.from_arrays(observations, [episode.actions for episode in data])


def dice(seed):
    throws = np.random.default_rng(seed).integers(4, size=1001)
    return wm.Rollouts.from_arrays([throws], None, observation_space=spaces.Discrete(4))


@pytest.mark.parametrize(
    ("make", "columns", "reach"),
    [
        (lambda seed: linear_record(seed, [1, 2, 3, 4, 5] * 60), 1, 5),
        (lambda seed: linear_record(seed, [1] * 300), 1, 1),
        (lambda seed: linear_record(seed, [1000], 0.8 * np.eye(100)), 100, 20),
        (with_constants, 1, 20),
    ],
)
def test_awkward_data_get_a_fair_report(make, columns, reach):
    small = {"horizon": 1, "width": 16, "members": 1, "components": 1, "lags": 0}
    model = wm.fit(make(0), wm.GRU(8), "quick", updates=60, **small)
    report = stability(model, make(1), "quick", **BRIEF)
    assert (len(report.columns), len(report.accuracy.model)) == (columns, reach)
    assert report.verdict.level == "pass"
    assert report["coverage"] == pytest.approx(0.9, abs=0.06)
    assert "reward_error" not in report
    assert report.verdict.headline in report.to_html()


def test_a_column_that_is_pure_chance_is_named():
    model = wm.fit(dice(0), wm.GRU(8), "quick", updates=60, horizon=1, members=1, lags=0)
    report = stability(model, dice(1), "quick", **BRIEF)
    assert report.verdict.level == "caution" and "next to nothing" in report.verdict.reasons[0]
    assert report["coverage"] > 0.95  # no three faces of four hold 90%
    assert report.verdict.headline in report.to_html()


@pytest.mark.parametrize("steps", [1, 2, 12])
def test_a_few_steps_never_pass(steps):
    data = linear_record(0, [steps])
    report = stability(untrained(data), data, "quick", **BRIEF)
    assert report.verdict.level != "pass"
    assert f"only {steps} step" in report.to_html()


def test_memory_does_not_grow_with_the_runs_length():
    data = linear_record(0, [100] * 3, 0.8 * np.eye(4))
    model = untrained(data, wm.GRU(4), members=1, width=4)

    def peak(steps):
        tracemalloc.start()
        stability(model, data, "quick", steps=steps, runs=256, horizon=2)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(3000) - peak(600) < 0.1 * (2400 * 256 * 4 * 4)


def test_a_seed_repeats_the_report_and_nothing_else_changes(cell):
    weights, random = copy.deepcopy(cell[0].network.state_dict()), torch.get_rng_state()
    first, again, other = (stability(*cell, "quick", s, **BRIEF).to_json() for s in (3, 3, 4))
    assert first == again != other
    torch.testing.assert_close(cell[0].network.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)


def test_mistakes_get_one_clear_line(cell):
    def named(*names):
        x = linear_record(0, [50], np.eye(2))[0].observations
        return wm.Rollouts.from_arrays([x], None, observation_names=names)

    model, data = cell
    no_actions = replace(
        linear_record(0, [50], np.eye(2)), observation_codec=data.observation_codec
    )
    for arguments, settings, cause in [
        ((model, linear_record(0, [50], gain=1)), {}, "observation space"),
        ((model, no_actions), {}, "action space"),
        ((untrained(named("a", "b")), named("b", "a")), {}, "same names and order"),
        ((data, model), {}, "needs a WorldModel"),
        (cell, {"steps": 0}, "steps must be"),
        (cell, {"length": 5}, "A setting must be"),
    ]:
        with pytest.raises(wm.InputError, match=cause) as error:
            stability(*arguments, **settings)
        assert "\n" not in str(error.value)


def rooms(seed, leak=0.2, last=None, reward=1, reach=1.0, limit=np.inf):
    """20 columns that one input drives. `last` is the leak of the last one alone."""
    rng, leaks = np.random.default_rng(seed), np.r_[[leak] * 19, last or leak]
    observations, actions, rewards, ends = [], [], [], []
    for _ in range(20):
        u, x = 1 + rng.uniform(-reach, reach, (80, 1)), [np.full(20, 5.0)]
        while len(x) <= 80 and x[-1][0] < limit:
            x.append((1 - leaks) * x[-1] + u[len(x) - 1] + 0.003 * rng.normal(size=20))
        observations.append(np.array(x))
        actions.append(u[: len(x) - 1])
        rewards.append(reward * observations[-1][:-1, 0])
        ends.append(observations[-1][1:, 0] >= limit)
    names = [f"room {n}" for n in range(20)]
    return wm.Rollouts.from_arrays(observations, actions, rewards, ends, observation_names=names)


@pytest.fixture(scope="module")
def house():
    return wm.fit(rooms(0), wm.GRU(8), "quick", updates=200, horizon=2, lags=0, width=16)


@pytest.mark.parametrize(
    ("change", "level", "reason"),
    [
        ({}, "pass", "The tolerance is 0.3σ"),
        ({"reach": 0}, "pass", "The tolerance is 0.3σ"),
        ({"last": 0.25}, "fail", "'room 19'"),
        ({"leak": 0.214}, "fail", "too few"),
        ({"reward": -1}, "fail", "Do not train a policy"),
        ({"limit": 6}, "fail", "expects 0 terminations"),
    ],
)
def test_any_one_fault_decides_the_verdict(house, change, level, reason):
    report = stability(house, rooms(1, **change), "quick", steps=100, runs=4, horizon=20)
    assert report.verdict.level == level and reason in report.verdict.reasons[0]
    assert report.verdict.trusted_horizon == (20 if level == "pass" else 0)
    if "last" in change:
        assert report.columns[0] == "room 19" and "prediction: room 19" in report.to_html()
