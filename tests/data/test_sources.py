import pytest

from worldmodel.common.errors import InputError
from worldmodel.data.sources import open_data, open_replays


@pytest.fixture
def logs(tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    (folder / "b.tsv").write_text("y\tu\n3\t5\n4\t6\n5\t7\n")
    (folder / "a.csv").write_text("y,u\n1,0\n2,0\n")
    (folder / "notes.md").write_text("two runs")
    return folder


def test_tables_and_saved_rollouts_join_in_order(logs, tmp_path):
    tables = open_data(logs, observations=["y"], actions=["u"], reward=None)
    tables.save(tmp_path / "run" / "rollouts")
    joined = open_data(
        [logs / "b.tsv", tmp_path / "run", tmp_path / "run" / "rollouts"], **tables.table
    )
    assert joined.lengths.tolist() == [2, 1, 2, 1, 2]
    assert (joined.action_codec.low, joined.action_codec.high) == (0, 6)


def test_tables_and_saved_rollouts_replay_alike(logs, tmp_path):
    rollouts = open_data(logs, observations="y", actions="u")
    rollouts.save(tmp_path / "saved")
    for source, label in ((logs, "file"), (tmp_path / "saved", "episode")):
        replays = open_replays(source, 1, rollouts.observation_codec, rollouts.action_codec)
        assert [replay.actions.tolist() for replay in replays] == [[[0]], [[5], [6]]]
        assert replays[0].labels.columns[0] == label


def test_what_is_no_data(logs, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_data(tmp_path / "c.csv")
    with pytest.raises(InputError, match="holds no data"):
        open_data(tmp_path)
    with pytest.raises(InputError, match="no observation columns"):
        open_data(logs)


def test_saved_rollouts_with_other_columns_are_not_replayed(logs, tmp_path):
    ours = open_data(logs, observations=["y"], actions=["u"])
    open_data(logs, observations=["u"], actions=["y"]).save(tmp_path / "swapped")
    with pytest.raises(InputError, match=r"columns are \['y'\], but the data's are \['u'\]"):
        open_replays(tmp_path / "swapped", 1, ours.observation_codec, ours.action_codec)
