"""Files that earlier code wrote must go on giving the predictions recorded then."""

import json
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing
from stored_models import predictions, run_predictions
from worldmodel.common import storage
from worldmodel.common.storage import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = [f"v{number + 1}" for number in range(FORMAT_VERSION)]


def check(found, path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    assert found.keys() == recorded.keys()
    for name, values in recorded.items():
        # Log-densities divide by small scales, which magnifies another processor's rounding.
        relative = 1e-3 if name == "log_likelihood" else 0
        np.testing.assert_allclose(found[name], values, relative, 1e-4, err_msg=name)


@pytest.mark.parametrize("core", ["simplex", "router", "gru", "companion", "moe"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_model(version, core):
    model = wm.load(path := FIXTURES / version / f"model-{core}")
    assert model.core.name == core
    check(predictions(model), path)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_run_opens_without_unpickling(version, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("load", "loads"):
            patch.delattr(pickle, name)
        run = wa.load_run(path := FIXTURES / version / "run")
    check(run_predictions(run), path)


@pytest.mark.parametrize(
    "file",
    ["weights/policy.json", "weights/policy.safetensors", "model/model.json", "metrics.json"],
)
def test_a_run_with_a_cut_file_is_refused(tmp_path, file):
    folder = shutil.copytree(FIXTURES / VERSIONS[-1] / "run", tmp_path / "run")
    (folder / file).write_bytes((folder / file).read_bytes()[:-20])
    with pytest.raises(wm.InputError, match="is damaged"):
        wa.load_run(folder)


@pytest.mark.parametrize("sizes", [{"net_arch": [10**6, 10**6]}, {"n_critics": 10**9}])
def test_an_absurd_policy_is_refused_before_it_is_built(tmp_path, monkeypatch, sizes):
    folder = shutil.copytree(FIXTURES / VERSIONS[-1] / "run", tmp_path / "run")
    header, weights = storage.read(folder / "weights", "policy")
    header["settings"]["algo_kwargs"]["policy_kwargs"] |= sizes
    storage.write(folder / "weights", "policy", header, weights, overwrite=True)
    monkeypatch.setattr(torch.nn, "Linear", lambda *_, **__: pytest.fail("a layer was built"))
    with pytest.raises(wm.InputError, match="don't fit this policy"):
        wa.load_run(folder)


def test_a_run_of_the_first_version_is_extended_from_its_real_steps(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1" / "resumable", tmp_path / "run")
    before = wm.Rollouts.load(folder / "rollouts")
    with warnings.catch_warnings(action="ignore"):  # of other versions of the libraries
        run = wa.train(env := Homing(), 30, out=folder, resume=True, eval_episodes=0, **BRIEF)
    assert len(env.actions) == 10
    np.testing.assert_array_equal(run.rollouts.flat_actions[:20], before.flat_actions)
    assert wa.load_run(folder / "earlier" / "20").evaluation is not None
