"""Sweeps on a real Ray instance, which listens and connects on loopback alone."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import worldmodel as wm
import worldmodel_agents as wa
from sweep_tasks import SETTINGS, register
from worldmodel_agents.sweeps.trial import Result

HEAD = """
import os, sys, ray
context = ray.init(
    "local", num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80 * 2**20,
    resources={"TPU": 0},  # looking for TPUs may ask a cloud's metadata service
    _node_ip_address="127.0.0.1", _temp_dir=os.environ["HOME"], log_to_driver=False,
)
print(context.address_info["address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture
def address(monkeypatch):
    # The path must be short, since Ray makes Unix sockets under it.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks three clouds' metadata services where it runs, even with
        # usage statistics and the dashboard off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("TMPDIR", home)  # a killed worker leaves its folder behind
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Otherwise Ray finds its own address by pointing a socket at a public host.
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        ray_constants = pytest.importorskip("ray._private.ray_constants")

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was configured"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD], cwd=home, **pipes) as head:
            found = head.stdout.readline().strip()
            assert found.startswith("127.0.0.1:")
            yield found


@pytest.fixture
def sigterms(monkeypatch):
    """Those that reached a handler of the caller's own. One is raised as each result is saved."""
    received, save = [], Result.save
    before = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    monkeypatch.setattr(Result, "save", lambda *a: (signal.raise_signal(signal.SIGTERM), save(*a)))
    yield received
    signal.signal(signal.SIGTERM, before)


def test_a_killed_worker_costs_one_trial_and_files_travel_both_ways(
    address, tmp_path, monkeypatch, sigterms
):
    import ray

    env, out, trap = register(monkeypatch), tmp_path / "sweep", tmp_path / "trap"
    grid = {"env_kwargs.fault": ["kill", "raise", "none"]}
    options = SETTINGS | {"seeds": 1, "env_kwargs": {"trap": str(trap)}, "ray_address": address}

    trap.touch()
    first = wa.sweep(env, out, grid=grid, **options)
    killed, raised, healthy = first.results
    assert first.failed == [killed, raised] and "WorkerCrashedError" in killed.error
    assert not ray.is_initialized()
    signal.raise_signal(signal.SIGTERM)
    assert len(sigterms) == 4, "the caller's handler must stay, during the sweep and after it"
    # The killed worker wrote to its own disk, so nothing of its trial is here.
    assert not (out / "runs" / killed.trial.name).exists()
    assert wm.Rollouts.load(out / "runs" / raised.trial.name / "rollouts").steps == 14
    run = wa.load_run(out / "runs" / healthy.trial.name)
    assert run.evaluation.mean == healthy.metrics["real_return"]

    trap.unlink()
    (out / "runs" / raised.trial.name / "notes.txt").write_text("mine")
    second = wa.sweep(env, out, grid={"env_kwargs.fault": ["raise", "none"]}, **options)
    assert not second.failed and second.skipped == 1
    assert second.results[0].metrics["real_return"] == healthy.metrics["real_return"]
    assert (out / "runs" / raised.trial.name / "notes.txt").read_text() == "mine"


def test_a_sweep_never_starts_ray_and_names_the_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(wm.InputError, match="running cluster"):
        wa.sweep("Pendulum-v1", tmp_path, ray_address="local")
    with pytest.raises(wm.InputError, match=r"worldmodel\[ray\]"):
        wa.sweep("Pendulum-v1", tmp_path, ray_address="auto")
