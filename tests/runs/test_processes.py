import signal
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import run_tasks
import worldmodel as wm
from benchmarks import kills
from run_tasks import Plant, collect, train

JOBS = pytest.mark.parametrize("job", [collect, train])


def stored(job, out):
    return wm.Rollouts.load(out if job is collect else out / "rollouts")


def content(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def elsewhere():
    with ProcessPoolExecutor(1, kills.PROCESSES) as pool:
        yield lambda *call: pool.submit(*call).result()


@pytest.mark.parametrize(
    ("case", "clocks"), [("sac", ["seconds", "file operations"]), ("dqn", ["steps", "seconds"])]
)
def test_a_killed_run_loses_no_step_and_ends_the_same(case, clocks, tmp_path):
    trials = list(kills.trials(case, clocks, np.random.default_rng(1), tmp_path))
    assert [trial.same for trial in trials] == [True, True]
    assert all(trial.lost <= (trial.clock == "seconds") for trial in trials)  # the one in flight


@JOBS
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_keeps_the_episode_in_progress(job, number, tmp_path):
    out, messages = tmp_path / "out", tmp_path / "messages"
    process = kills.PROCESSES.Process(target=run_tasks.signalled, args=(job, out, number, messages))
    process.start()
    process.join()
    assert process.exitcode == (1 if number == signal.SIGINT else -number)
    assert stored(job, out).lengths.tolist() == [10, 10, 6]
    if number != signal.SIGKILL:
        for words in ("closed", "The 26 real steps are saved", "resume=True"):
            assert words in messages.read_text()


@pytest.mark.parametrize(("job", "size"), [(collect, 0), (collect, 1500), (train, 50_000)])
def test_a_full_disk_leaves_a_state_to_go_on_from(job, size, elsewhere, tmp_path):
    error = elsewhere(run_tasks.with_full_disk, job, tmp_path / "out", size)
    assert "cannot write" in str(error) and "free space" in str(error) and ".tmp" not in str(error)
    kept = stored(job, tmp_path / "out")
    assert kept.steps >= 26 and f"The {kept.steps} real steps" in error.__notes__[-1]
    assert not list(tmp_path.rglob("*.tmp"))
    job(Plant(), tmp_path / "out", resume=True)
    actions = stored(job, tmp_path / "out").flat_actions
    assert len(actions) == 48 and (actions[: kept.steps] == kept.flat_actions).all()


@JOBS
def test_a_second_process_is_turned_away(job, elsewhere, tmp_path):
    def intrude():
        before = content(tmp_path)
        message, steps = elsewhere(run_tasks.refusal, job, tmp_path / "out")
        assert "in use by another process" in message and steps == 0
        assert content(tmp_path) == before and stored(job, tmp_path / "out").steps == 4
        run_tasks.unplug()

    with pytest.raises(OSError, match="unplugged"):
        job(Plant(5, intrude), tmp_path / "out")


@JOBS
def test_a_read_only_folder_is_refused_before_any_step(job, elsewhere, tmp_path):
    with pytest.raises(OSError, match="unplugged"):
        job(Plant(5), tmp_path / "out")
    before = content(tmp_path)
    (tmp_path / "out").chmod(0o555)
    message, steps = elsewhere(run_tasks.refusal, job, tmp_path / "out", True)
    (tmp_path / "out").chmod(0o755)
    assert "not a writable folder" in message and steps == 0 and content(tmp_path) == before
