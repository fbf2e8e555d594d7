import csv
import json
import os
import signal
import subprocess
import sys

import pytest

import worldmodel as wm
import worldmodel_agents as wa
from sweep_tasks import SETTINGS, register
from worldmodel.common import storage


def test_failures_spare_the_other_trials_and_a_rerun_completes_them(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # the environment checks that its worker has 1
    env, out, trap = register(monkeypatch), tmp_path / "sweep", tmp_path / "trap"
    grid = {"env_kwargs.fault": ["kill", "none", "raise"]}
    options = SETTINGS | {"seeds": [3], "grid": grid, "env_kwargs": {"trap": str(trap)}}

    trap.touch()
    first = wa.sweep(env, out, workers=2, **options)
    killed, healthy, raised = first.results
    assert first.failed == [killed, raised] and first.skipped == 0
    assert "ProcessExpired" in killed.error and killed.error in str(first)
    assert raised.error.endswith("rig</b> tripped") and "sweep_tasks.py" in raised.traceback
    assert "&lt;b&gt;rig" in first.page.read_text()
    with (out / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [bool(row["error"]) for row in rows] == [True, False, True]
    run = out / rows[1]["folder"]
    assert json.loads((run / "metrics.json").read_text()) == healthy.metrics
    assert float(rows[1]["real_return"]) == healthy.metrics["real_return"]
    assert healthy.metrics["settings"]["seed"] == 3
    assert wm.Rollouts.load(out / rows[2]["folder"] / "rollouts").steps == 14

    trap.unlink()
    storage.remove(run)  # so that running it again would show
    second = wa.sweep(env, out, workers=1, **options)
    assert not second.failed and second.skipped == 1 and not run.exists()
    assert {r.metrics["real_return"] for r in second.results} == {healthy.metrics["real_return"]}
    assert "failed" not in second.page.read_text()


def test_ctrl_c_ends_the_workers_once_their_steps_are_saved(tmp_path, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    (trap := tmp_path / "trap").touch()
    options = SETTINGS | {"env_kwargs": {"trap": str(trap), "fault": "ctrl-c"}, "workers": 1}
    with pytest.raises(KeyboardInterrupt, match="Run the same sweep again"):
        wa.sweep("sweep_tasks:Fragile", tmp_path / "sweep", **options)
    (saved,) = (tmp_path / "sweep").rglob("rollouts")
    assert wm.Rollouts.load(saved).steps == 14
    with pytest.raises(ProcessLookupError):
        os.kill(int(trap.read_text()), 0)


def test_a_script_needs_no_main_guard_and_may_define_its_environment(tmp_path):
    (tmp_path / "study.py").write_text("""\
import gymnasium as gym
import worldmodel_agents as wa
from sweep_tasks import SETTINGS, Homing

class Mine(Homing):
    pass

gym.register("Mine-v0", Mine)
done = wa.sweep("Mine-v0", "out", seeds=1, grid={"env_kwargs": [{}, {"key": "s3cret"}]}, **SETTINGS)
print([result.error is None for result in done.results])
""")
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "study.py"], cwd=tmp_path, env=os.environ | paths, capture_output=True
    )
    assert done.stdout == b"[True, False]\n", done.stderr
    for path in (tmp_path / "out").rglob("*"):
        assert "s3cret" not in path.name and (path.is_dir() or b"s3cret" not in path.read_bytes())


def test_a_folder_that_is_not_free_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(wm.InputError, match="holds no sweep"):
        wa.sweep("Pendulum-v1", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    with storage.locked(tmp_path / "busy"), pytest.raises(wm.InputError, match="another process"):
        wa.sweep("Pendulum-v1", tmp_path / "busy")
