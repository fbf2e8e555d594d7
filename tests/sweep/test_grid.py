import pytest

import worldmodel as wm
import worldmodel_agents as wa
from worldmodel_agents.sweeps.grid import expand


def test_every_combination_becomes_one_call_of_train():
    shared = {"fit_kwargs": {"members": 2}, "real_steps": 50}
    grid = {"fit_kwargs.updates": [3, 4], "core.width": [8]}
    trials = expand(["A-v0", "b:B"], ["gru", wm.Simplex(memory=4)], [7, 1, 7], grid, shared)
    assert len({trial.name for trial in trials}) == len(trials) == 16
    assert [trial.seed for trial in trials] == [7] * 8 + [1] * 8
    assert trials[-1].variant == "simplex, memory=4, fit_kwargs.updates=4, core.width=8"
    assert trials[-1].settings == {
        "core": wm.Simplex(width=8, memory=4),
        "fit_kwargs": {"members": 2, "updates": 4},
        "real_steps": 50,
    }
    assert shared["fit_kwargs"] == {"members": 2}


def test_a_name_follows_the_settings_and_not_how_they_were_given():
    def name(core="simplex", grid=None, **shared):
        return expand("../A/b-v0", core, 1, grid or {}, shared)[0].name

    same = name(wm.Simplex(memory=4), fit_kwargs={"updates": 3, "lags": 0}, algo=None)
    assert same == name(
        grid={"fit_kwargs.lags": [0, 1], "core.memory": [4]}, fit_kwargs={"updates": 3}
    )
    assert len({same, name(), name("gru"), name(real_steps=50), name(env_kwargs={"g": 1})}) == 5
    assert len(same.split("/")) == 3 and not same.startswith(".")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"real_step": 5}, "real_step'"),
        ({"seed": 5}, "not 'seed'"),
        ({"grid": {"fit_kwargs.update": [1]}}, "update'"),
        ({"grid": {"fit_kwargs.members": [2, 0]}}, "members must be"),
        ({"grid": {"real_steps": [100, 0]}}, "real_steps must be"),
        ({"grid": {"algo": ["sac", "sacc"]}}, "sacc"),
        ({"grid": {"core.memory": [4]}, "cores": ["simplex", "gru"]}, "setting of gru"),
        ({"grid": {"algo": "sac"}}, "algo must be a list"),
        ({"grid": {"real_steps": [5]}, "real_steps": 5}, "Give it once"),
        ({"grid": {"env_kwargs.g": range(10**12)}}, "over 100,000 trials"),
        ({"cores": ["lstm"]}, "lstm"),
        ({"envs": ["CartPole-v1", "Pendlum-v1"]}, "did you mean Pendulum-v1"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1.5]}, "seed must be"),
        ({"workers": 0}, "workers must be"),
        ({"envs": [lambda: None]}, "by name"),
        ({"algo_kwargs": {"learning_rate": lambda left: left}}, "could not recognise"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(wm.InputError, match=message):
        wa.sweep(**{"envs": "Pendulum-v1", "out": tmp_path / "sweep"} | options)
    assert not any(tmp_path.iterdir())
