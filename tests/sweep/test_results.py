import csv

import numpy as np
import pytest
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import worldmodel_agents as wa
from worldmodel_agents.sweeps.grid import expand
from worldmodel_agents.sweeps.statistics import curve, estimate
from worldmodel_agents.sweeps.trial import Result

ENVS, GRID = ["=SUM(A1)", "<i>B</i>"], {"env_kwargs.g": [-1, 2]}


def iqm(values, axis=-1):
    return stats.trim_mean(values, 0.25, axis)


@pytest.mark.parametrize("count", [3, 10, 41])
def test_estimates_agree_with_scipy(count):
    values = np.random.default_rng(count).lognormal(size=count)
    found = estimate(values)
    expected = stats.bootstrap([values], iqm, method="percentile", rng=0).confidence_interval
    assert found.iqm == pytest.approx(iqm(values))
    assert found[1:] == pytest.approx(expected, abs=0.08 * np.ptp(expected))


def test_strata_keep_their_shares_and_one_seed_gives_no_interval():
    assert estimate(np.zeros(4), np.ones(4)) == (0.5, 0.5, 0.5)
    assert estimate(np.array([2.0])) == pytest.approx((2, np.nan, np.nan), nan_ok=True)


def test_a_curve_never_looks_ahead():
    steps, found = curve([([5, 8, 20], [1, 3, 10]), ([10, 30], [4, 6])])
    assert steps.tolist() == [10, 20, 30]
    assert found.iqm.tolist() == [(2 + 4) / 2, (10 + 4) / 2, (10 + 6) / 2]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A sweep whose trials have all been recorded, so that it only reports."""
    out = tmp_path_factory.mktemp("sweep")
    (out / ".worldmodel-sweep").touch()
    for trial in expand(ENVS, "gru", 4, GRID, {}):
        scale = 1 + 99 * ENVS.index(trial.env)
        value = scale * ([0, 1, 2, 9][trial.seed] + 11 * (trial.settings["env_kwargs"]["g"] > 0))
        metrics = {"real_return": value, "imagined_return": None, "real_steps": 20, "seconds": 1}
        metrics["rounds"] = [{"real_steps": 20, "imagined_return": 0.5}]
        metrics["training_episodes"] = {"real_steps": [10, 20], "returns": [0, value]}
        Result(trial, metrics).save(out)
    return wa.sweep(ENVS, out, "gru", 4, GRID)


def test_the_tables_and_the_page(finished):
    assert finished.skipped == 16
    with (finished.folder / "summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["real_return_iqm"]) for row in rows] == [1.5, 12.5, 150, 1250]
    assert (rows[0]["env"], rows[0]["env_kwargs.g"]) == ("'=SUM(A1)", "#1")
    assert rows[0]["imagined_return_iqm"] == ""
    scores = [score.iqm for score in finished.overall().values()]
    assert scores == pytest.approx([1.5 / 20, 12.5 / 20])
    assert str(finished).splitlines()[-1].split()[:7] == [
        *("<i>B</i>", "gru,", "env_kwargs.g=#2", "4", "of", "4", "1,250")
    ]
    page = finished.page.read_text()
    assert page.count("<img") == 6 and "<i>" not in page and "http" not in page.split("<body")[1]


def test_tensorboard_runs_share_their_tags(finished):
    folders = sorted((finished.folder / "tensorboard").glob("*B*/gru,env_kwargs.g=#2-*/seed-*"))
    runs = [EventAccumulator(str(folder)).Reload() for folder in folders]
    assert [run.Scalars("final/real_return")[0].value for run in runs] == [1100, 1200, 1300, 2000]
    assert [event.step for event in runs[0].Scalars("return/episode")] == [10, 20]
    content = runs[3].PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    choices = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (choices["env_kwargs.g"].string_value, choices["seed"].number_value) == ("#2", 3)


def test_a_cut_result_counts_as_unfinished(tmp_path):
    trial = expand("A-v0", "gru", 1, {}, {})[0]
    Result(trial, {"real_return": 1.0}).save(tmp_path)
    assert Result.finished(trial, tmp_path).metrics == {"real_return": 1.0}
    file = next(tmp_path.rglob("*.json"))
    file.write_text(file.read_text()[:20])
    assert Result.finished(trial, tmp_path) is None
