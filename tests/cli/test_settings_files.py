import sys
from dataclasses import replace
from pathlib import Path

import pytest

from worldmodel_cli import settings_file
from worldmodel_cli.parsing import parse


def test_flags_override_the_file_key_by_key(cli):
    Path("s.toml").write_text(
        '\ufeffdata = "log.csv"\nout = "a"\nseed = 4\nobservations = ["y", 1]\nmissing = -999\n'
        "same-row-inputs = true\ntime_step = 2\n[fit_kwargs]\nupdates = 3\nlags = 2\n",
        encoding="utf-8",
    )
    words = "fit --config s.toml --out b --no-same-row-inputs --fit-kwargs lags=5"
    typed = (
        "fit log.csv --out b --seed 4 --observations y 1 --missing -999 --no-same-row-inputs "
        "--time-step 2 --fit-kwargs updates=3 lags=5"
    )
    assert replace(parse(words.split()), config=None) == parse(typed.split())
    assert parse(["fit", "other.csv", "--config=s.toml"]).data == ["other.csv"]


@pytest.mark.parametrize(
    "line",
    [
        "train E --seed 3 --env-kwargs a=0.1 b=x c=true d=[1,2] e={'f':{'g':1}} h='1' i=inf",
        "sweep A B --out s --cores gru moe --seeds [7] --grid core.width=4,8 algo=sac,td3",
        "sweep A --out s --seeds 3 --grid fit_kwargs.lags=[None,2] --no-memory --penalty 0",
        "train E --algo-kwargs train_freq=(1,'step') policy_kwargs=None name='1'",
        'fit a.csv b\\c.csv --out m --observations ü "q" --actions --no-same-row-inputs',
    ],
)
def test_a_recorded_file_gives_the_same_command(cli, line):
    command = replace(parse(line.split()), out="again", config="settings.toml")
    settings_file.record(command, Path())
    assert parse([line.split()[0], "--config", "settings.toml", "--out", "again"]) == command


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real_step = 5", "unknown key 'real_step'; did you mean real_steps?"),
        ("[network]\nwidth = 5", "unknown key 'network'"),
        ("real_steps = 5\nreal-steps = 6", "real_steps is given twice"),
        ('seed = "1"', "seed must be a valid integer, not '1'"),
        ("seed = true", "seed must be a valid integer, not True"),
        ('core = "lstm"', "core must be 'simplex', "),
        ("fit_kwargs = 3", "fit_kwargs must be a valid dictionary"),
        ("real_steps = 0", "real_steps must be"),
        ("eval_episodes = -1", "eval_episodes must be"),
        ("[fit_kwargs]\nholdout = 0.9", "holdout must be"),
        ("[core_kwargs]\nmemry = 3", "'memry'"),
        ("seed = ", "s.toml is not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_by_name_before_any_real_step(cli, own_env, text, message):
    Path("s.toml").write_text(text)
    assert message in cli.refused("train plant:make --config s.toml --out run")
    assert not any(env.actions for env in getattr(sys.modules.get("plant"), "made", []))


def test_a_missing_file(cli):
    assert "cannot read s.toml" in cli.refused("train Pendulum-v1 --config s.toml")


def test_a_runs_own_file_repeats_it(cli, shared):
    cli.ok("train --config {run}/settings.toml --out again")
    for part in ("rollouts", "model", "weights"):
        assert cli.files(f"again/{part}") == cli.files(shared.path("run") / part)


def test_a_models_own_file_repeats_it(cli, shared):
    cli.ok("fit --config {tank}/settings.toml --out again")
    assert cli.files("again") == cli.files(shared.path("tank"))
