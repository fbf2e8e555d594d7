import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, minimize

import worldmodel as wm
import worldmodel_agents as wa
from heater import NOISE, following, logged, run, table
from worldmodel_agents.control import controller as module
from worldmodel_agents.control.program import solve
from worldmodel_cli import execute


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_the_solver_agrees_with_scipys(seed):
    rng = np.random.default_rng(seed)
    root, gradient, rows = rng.normal(size=(6, 4)), 3 * rng.normal(size=4), rng.normal(size=(6, 4))
    hessian, least = root.T @ root, np.r_[-rng.random(4), rng.normal(size=2)]

    def cost(x):
        short = np.maximum(least[4:] - rows[4:] @ x, 0) / 0.5
        return x @ hessian @ x / 2 + gradient @ x + short @ short / 2

    hard = LinearConstraint(rows[:4], least[:4])
    reference = minimize(cost, np.zeros(4), method="SLSQP", constraints=hard, tol=1e-12).x
    found = solve(hessian, gradient, rows, least, np.r_[np.zeros(4), 0.5, 0.5])
    np.testing.assert_allclose(found, reference, atol=1e-3)


@pytest.mark.parametrize("fault", [{"load": 3}, {"gain": 1.2}, {"gain": 0.8}])
def test_no_offset_and_no_broken_limit(model, fault):
    controller = wa.Controller(model, ["heat"], {"valve": (0.2, 0.8)}, {"valve": 0.03})
    heat, _, valve = run(following(controller, 47), 250, **fault)
    assert abs(heat[150:].mean() - 47) < NOISE
    assert valve.min() >= 0.2 and valve.max() <= 0.8
    assert 0.029 < np.abs(np.diff(valve, prepend=0.5)).max() <= 0.03


def test_a_measured_disturbance_is_fed_forward(model):
    def draught(t):
        return 4.0 * (t > 20)

    told, blind = (
        run(following(wa.Controller(model, ["heat"]), 40, seen), 80, draught=draught)[0]
        for seen in (draught, lambda t: 0.0)
    )
    assert np.abs(told - 40).sum() < 0.6 * np.abs(blind - 40).sum()


def test_a_preview_moves_ahead_of_the_setpoint(model):
    controller, wanted = wa.Controller(model, ["heat"]), np.where(np.arange(60) < 30, 40, 44.0)
    heat, *_ = run(lambda t, y, u: controller.step(y, wanted[t:], [0], u), 60)
    assert abs(heat[10] - 40) < 0.3 and heat[31] > 41.5


def test_an_output_limit_comes_before_the_setpoint(model):
    heat, *_ = run(following(wa.Controller(model, ["heat"], {"heat": (None, 44)}), 48), 120)
    assert heat.max() < 44 and heat[-20:].min() > 43.3


def test_an_economic_cost_rides_the_limit(model):
    controller = wa.Controller(model, limits={"heat": (36, None)}, cost=lambda x: x["valve"])
    heat, *_ = run(following(controller, None), 150)
    assert heat.min() > 36 and heat[-20:].max() < 36.7


def test_it_takes_over_from_manual_without_a_bump(model):
    controller = wa.Controller(model, ["heat"])
    assert controller.step({"heat": 43}, {"heat": 43}, [0], [0.4]) == pytest.approx(0.4, abs=2e-3)


def test_it_rides_through_missing_readings_and_flags_drift(model):
    controller, missing = wa.Controller(model, ["heat"]), []

    def law(t, reading, last):
        action = controller.step(None if 5 <= t < 25 else reading, 45, [np.nan if t else 0], last)
        missing.append(controller.status.missing)
        return action

    assert abs(run(law, 60)[0][24:] - 45).max() < 0.6 and sum(missing) == 20
    assert not controller.status.drifted
    controller.reset()
    run(following(controller, 48), 100, gain=0.5)
    assert controller.status.drifted


def test_a_restored_controller_goes_on_the_same(model, tmp_path):
    first, second = (wa.Controller(model, ["heat"]) for _ in range(2))
    run(following(first, 45), 20, load=2)
    first.save_state(tmp_path / "state")
    second.load_state(tmp_path / "state")
    assert first.step([44], 45, [1]) == second.step([44], 45, [1])
    with pytest.raises(wm.InputError, match="another controller"):
        wa.Controller(model, ["heat"], horizon=5).load_state(tmp_path / "state")


def test_a_failed_solve_holds_the_action(model, monkeypatch):
    controller = wa.Controller(model, ["heat"])
    before = controller.step([40], 45, [0])
    monkeypatch.setattr(module, "solve", lambda *_: np.linalg.cholesky(-np.eye(1)))
    with pytest.warns(wm.DataWarning, match="holds its last action"):
        assert controller.step([40], 45, [0]) == before
    assert not controller.status.solved


@pytest.mark.parametrize(
    ("settings", "step", "words"),
    [
        ({"track": ["hot"]}, (), "must be one of 'heat'"),
        ({"track": []}, (), "no aim"),
        ({"limits": {"valve": (2, 3)}}, (), "outside its range"),
        ({"limits": {"heat": (50, 40)}}, (), "in order"),
        ({"rates": {"heat": 1}}, (), "must be one of 'valve'"),
        ({}, ([40], 45), "disturbances are"),
        ({}, ([40], np.nan, [0]), "finite number"),
        ({}, ([np.nan], 45, [0]), "first observation"),
    ],
)
def test_mistakes(model, settings, step, words):
    with pytest.raises(wm.InputError, match=words):
        wa.Controller(model, **{"track": ["heat"]} | settings).step(*step)


def test_the_imagined_comparison_predicts_the_real_one(model):
    *_, draughts, setpoints = table()
    controller = wa.Controller(model, ["heat"], rates={"valve": 0.1})
    comparison = wa.compare(controller, logged().split(0.2)[0], setpoints[:300])
    logs, imagined = comparison.figures["Mean absolute error of heat"]
    real = run(
        lambda t, y, u: controller.step(y, setpoints[t], [draughts[t]], u),
        300,
        draught=draughts.item,
    )[0]
    assert imagined == pytest.approx(np.abs(real - setpoints[:300]).mean(), rel=0.1)
    assert imagined < 0.6 * logs


def test_the_command(tmp_path, capsys):
    columns = dict(zip(("<heat>", "valve", "draught", "wanted"), table(600), strict=True))
    pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
    words = "--observations <heat> --actions valve --disturbances draught --track <heat>=wanted"
    words += " --limits valve=0:1 <heat>=:48 --rates valve=0.1 --fit-kwargs updates=20"
    assert not execute(
        ["control", str(tmp_path / "log.csv"), *words.split(), "--out", str(tmp_path / "o")]
    )
    assert "Mean absolute error of <heat>" in capsys.readouterr().out
    assert "&lt;heat&gt;" in (tmp_path / "o" / "control.html").read_text("utf-8")
    assert wm.load(tmp_path / "o" / "model").disturbance_codec.names == ["draught"]
