import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from worldmodel import DataWarning, InputError, Rollouts
from worldmodel.data import open_replays

pytestmark = pytest.mark.filterwarnings("ignore::worldmodel.DataWarning")

T = np.arange(301.0)


@pytest.fixture(params=["arrays", "table"])
def read(request, tmp_path):
    def read(fast, lab):
        if request.param == "arrays":
            return Rollouts.from_arrays([np.c_[fast, lab]], [T[:-1]])
        pd.DataFrame({"fast": fast, "lab": lab, "u": T}).to_csv(tmp_path / "log.csv")
        return Rollouts.from_csv(tmp_path / "log.csv", ["fast", "lab"], "u")

    return read


def test_a_lab_value_in_every_30th_row_keeps_one_record(read, tmp_path):
    with pytest.warns(DataWarning, match="missing"):
        rollouts = read(T, np.where(T % 30, np.nan, T))
    assert rollouts.lengths.tolist() == [300]
    first, rest = rollouts.split(0.5)
    (rest + read(T, T) + first).save(tmp_path / "saved")
    later, whole, earlier = Rollouts.load(tmp_path / "saved")
    assert not whole.missing.any()
    for episode in (earlier, later):
        rows = episode.observations[:, 0]
        np.testing.assert_allclose(episode.observations[:, 1], rows)
        np.testing.assert_equal(episode.missing, np.c_[rows < 0, rows % 30 > 0])


def test_outages_and_open_ends_are_left_out(read):
    fast = T.copy()
    fast[:2] = fast[50:66] = fast[100:117] = fast[-1] = np.nan
    rollouts = read(fast, T)
    assert [(e.actions[0, 0], len(e.actions)) for e in rollouts] == [(2, 97), (117, 182)]
    assert rollouts.flat_observations[rollouts.flat_missing].tolist() == list(range(50, 66))


def test_no_gap_is_bridged_between_episodes():
    rollouts = Rollouts.from_arrays([[1.0, 2, np.nan], [np.nan, 8, 9]], None)
    assert [e.observations[:, 0].tolist() for e in rollouts] == [[1, 2], [8, 9]]
    with pytest.raises(InputError, match="no complete step"):
        Rollouts.from_arrays([np.full(3, np.nan)], None)


def test_a_category_holds_its_last_value():
    rollouts = Rollouts.from_arrays([[0, np.nan, 2]], None, observation_space=spaces.Discrete(3))
    assert rollouts[0].observations.tolist() == [0, 0, 2]
    assert rollouts.flat_missing.sum(1).tolist() == [0, 3, 0]


def test_a_context_shows_its_gaps(tmp_path):
    (file := tmp_path / "log.csv").write_text("y,u\n1,2\n,2\n3,2\n4,2\n")
    rollouts = Rollouts.from_csv(file, "y", "u")
    rollouts.save(tmp_path / "saved")
    for source in (file, tmp_path / "saved"):
        (replay,) = open_replays(source, 3, rollouts.observation_codec, rollouts.action_codec)
        np.testing.assert_equal(replay.observations[:, 0], [1, np.nan, 3])
