"""envs, collect, fit, simulate and stability."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import worldmodel as wm
from worldmodel_envs import ENV_IDS


@pytest.fixture
def log(shared):
    return pd.read_csv(shared.path("log"))


def test_envs_prints_flags_that_work(cli):
    lines = cli.ok("envs").splitlines()
    for index, name in enumerate(ENV_IDS):
        cli.ok(f"collect {name} --steps 3 --out {index} {lines[lines.index(name) + 2]}")
    assert "Reward" in cli.ok("envs worldmodel/SIR-v0")


def test_collect_agrees_with_python(shared):
    saved = wm.Rollouts.load(shared.path("data"))
    direct = wm.collect("Pendulum-v1", 60, seed=0, env_kwargs={"g": 5, "max_episode_steps": 10})
    assert saved.lengths.tolist() == [10] * 6
    np.testing.assert_array_equal(saved.flat_observations, direct.flat_observations)


def test_collections_differ_unless_the_printed_seed_is_given(cli):
    seed = cli.ok("collect CartPole-v1 --steps 9 --out a").split()[-1].rstrip(".")
    cli.ok("collect CartPole-v1 --steps 9 --out b")
    cli.ok(f"collect CartPole-v1 --steps 9 --out c --seed {seed}")
    assert cli.files("a") == cli.files("c") != cli.files("b")


def test_fit_takes_its_settings_and_joins_its_data(cli):
    out = cli.ok(
        "fit {data} {run} --out m --core router --core-kwargs s=0.5 "
        "--fit-kwargs updates=2 members=2 lags=0 --tensorboard events"
    )
    model = wm.load("m")
    assert "90 steps in 9 episodes" in out
    assert (model.core.name, model.core.s, model.architecture.members) == ("router", 0.5, 2)
    assert list(Path("events").rglob("events.out.tfevents.*"))


def test_fit_tells_of_a_gap(cli, log):
    log.drop(index=[50, 51]).to_csv("gap.csv", index=False)
    outcome = cli("fit gap.csv --out m --observations level --actions valve --time t {quick_fit}")
    assert outcome.status == 0 and "196 steps in 2 episodes" in outcome.out
    assert outcome.err.startswith("warning: gap.csv") and outcome.err.count("\n") == 1


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_simulate_predicts_in_the_users_names_and_units(cli, log, suffix):
    log.assign(level=log.level[:5]).to_csv("plan.csv", index=False)
    cli.ok(f"simulate {{tank}} plan.csv --context 5 --samples 20 --out p.{suffix}")
    file = f"p.{suffix}"
    found = (
        pd.read_parquet(file)
        if suffix == "parquet"
        else pd.read_csv(file, sep="[,\t]", engine="python")
    )
    assert list(found) == ["row", "t", "level", "level_lower", "level_upper"]
    np.testing.assert_array_equal(found.t.astype(float), log.t[5:])
    np.testing.assert_allclose(found.level, log.level[5:], atol=0.02 * log.level.std())
    assert (found.level_lower < found.level_upper).all()


def test_simulate_reads_other_column_names_and_a_european_file(cli, log):
    other = log.rename(columns={"level": "Höhe", "valve": "Ventil"})
    other.to_csv("de.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    cli.ok("simulate {tank} {log} --context 5 --samples 0 --out a.csv")
    cli.ok(
        "simulate {tank} de.csv --context 5 --samples 0 --out b.csv "
        "--observations Höhe --actions Ventil"
    )
    assert Path("b.csv").read_text("utf-8") == Path("a.csv").read_text().replace("level", "Höhe")


def test_simulate_keeps_the_order_of_unequal_records(cli, shared):
    data = wm.Rollouts.load(shared.path("data"))
    lengths = 6, 9, 6
    observations = [data[i].observations[: n + 1] for i, n in enumerate(lengths)]
    actions = [data[i].actions[:n] for i, n in enumerate(lengths)]
    wm.Rollouts.from_arrays(observations, actions).save("uneven")
    cli.ok("simulate {model} uneven --context 2 --samples 0 --out p.csv")
    found, model = pd.read_csv("p.csv"), wm.load(shared.path("model"))
    for episode, rows in found.groupby("episode"):
        expected = model.simulate(observations[episode][None, :2], actions[episode][None])[0]
        np.testing.assert_allclose(rows.filter(like="observation"), expected, atol=1e-4)


def test_simulate_with_a_dict_space(cli):
    from agent_tasks import LINE, Homing

    space = spaces.Dict({"x": LINE, "side": spaces.Discrete(2)})
    env = Homing(space, lambda x: {"x": np.float32([x]), "side": int(x > 0)})
    wm.collect(env, 40, seed=0).save("data")
    cli.ok("fit data --out m {quick_fit}")
    cli.ok("simulate m data --context 1 --samples 4 --out p.csv")
    found = pd.read_csv("p.csv")
    assert len(found) == 40 and set(found.filter(like="side").to_numpy().ravel()) <= {0, 1}


@pytest.mark.parametrize(
    ("flags", "stem"),
    [("", "runs/stability-1/stability"), ("--out s.html --observations y", "s")],
)
def test_stability_writes_a_verdict_a_page_and_json(cli, log, flags, stem):
    log.assign(y=log.level).to_csv("other.csv", index=False)
    out = cli.ok(f"stability {{tank}} other.csv --effort quick --steps 60 --horizon 12 {flags}")
    assert out.startswith("Trust this model for 12 steps")
    assert out.splitlines()[0] in Path(f"{stem}.html").read_text("utf-8")
    assert json.loads(Path(f"{stem}.json").read_text())["settings"]["steps"] == 60
