import json

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.common.notices import DataWarning
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.tables import files as table_files

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "t,y,u\n0,1.5,0.25\n1,1200.5,-0.5\n2,-3,1\n"


@pytest.fixture
def read(tmp_path):
    """Reads a table, written with spaces between its rows if it is on one line."""

    def read(text, observations="y", actions="u", saved_as="utf-8", **options):
        text = text if "\n" in text or "\r" in text else text.replace(" ", "\n")
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        return Rollouts.from_csv(tmp_path / "log.csv", observations, actions, **options)

    return read


def series(rollouts):
    return [episode.observations[:, 0].tolist() for episode in rollouts]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",,\n").replace("u,,", "u"),
        CLEAN.replace("\n1", "\n\n,,\n  \n1") + "\n\n",
        CLEAN.replace("u\n", "u\ns,m³/h,1\n"),
        CLEAN.replace("-", "−").replace("1200.5", '"1,200.5"'),
        "# " + CLEAN,
        'Log of y against t and u, 5" pipe\n\nChannel,y\n' + CLEAN,
        "sep=;\nt;y;u\n0;1,5;0,25\n1;1.200,5;-0,5\n2;-3;1\n",
        't,y,u\n0,"1,5","0,25"\n1,"1 200,5","-0,5"\n2,-3,1\n',
        'note,u,note,y,t\n"a,\nb",0.25,,1.5,0\n,-0.5,x,1200.5,1\n,,,-3,2\n',
    ],
)
def test_files_as_people_save_them(read, text):
    rollouts = read(text, time="t")
    assert series(rollouts) == [[1.5, 1200.5, -3]]
    assert rollouts.flat_actions.tolist() == [[0.25], [-0.5]]
    assert (rollouts.observation_codec.names, rollouts.action_codec.names) == (["y"], ["u"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y;u 1.234;1 2.345;2", {}, "row 2: '1.234' is ambiguous"),
        ('y,u "1,234",1 5,2', {}, "row 2: '1,234' is ambiguous"),
        ("y\tu\n987\t1\n1.234\t2", {}, "row 3: '1.234' is ambiguous"),
        ("y;u 1,5;1 2.5;2", {}, "row 3, column 'y': '2.5' .*one decimal mark"),
        ("y,u 1,5,2 2,5,3", {}, "row 2.* beyond the header"),
        ("y,u 1,1 2,1 oops,1", {}, "row 4, column 'y': 'oops' is not a number"),
        ("y,u 1,1 inf,1", {}, "row 3.*not finite"),
        ("y,y,u 1,1,1 2,2,2", {}, "2 columns named 'y'"),
        ("level,u 1,1", {"observations": "levle"}, "did you mean 'level'"),
        ('y,u 1,1 "2,1', {}, "not a well-formed table"),
        ("y,u", {}, "no rows"),
        ("", {}, "empty"),
        ("y,u 1,1", {}, "at least 2 rows"),
        ("y,u 1, 2,", {}, "no complete step"),
        ("y,u,d 1,1,2 2,1,0", {"termination": "d"}, "not a termination flag"),
        ("y,u,° 1,1 2,1", {"saved_as": "cp1252"}, "`encoding`"),
        (CLEAN, {"encoding": "nonsense"}, "unknown `encoding`"),
        (CLEAN, {"actions": "y"}, "named twice"),
        (CLEAN, {"observations": None}, "no observation columns"),
        (CLEAN, {"rewards": "t"}, "one of .*'reward', .*not 'rewards'"),
        (CLEAN, {"time": "t", "time_step": 0.5}, "1 apart in time, not 0.5"),
        (CLEAN, {"action_space": spaces.Discrete(2)}, "'u' is 0.25 in row 2"),
        ("t,y,u 0,1,1 0,5,1 1,2,1 1,6,1 2,3,1 2,7,1", {"time": "t"}, "`episode` column"),
        ("t,y,u 01/02/2024,1,1 02/02/2024,2,1", {"time": "t"}, "`time_format`"),
        ("t,y,u 2024-01-01,1,1 soon,2,1", {"time": "t"}, "row 3.*'soon' is not a time"),
    ],
)
def test_refusals_name_the_cause(read, text, options, message):
    with pytest.raises(InputError, match=message) as caught:
        read(text, **options)
    assert "\n" not in str(caught.value)


def test_options_settle_what_is_ambiguous(read):
    assert series(read("y;u 1.234;1 2.345;2", decimal=",")) == [[1234, 2345]]
    assert series(read("y;u 1.234;1 2.345;2", decimal=".")) == [[1.234, 2.345]]
    assert series(read("y;u 1.234;0,5 2.345;2")) == [[1234, 2345]]
    assert series(read(CLEAN, saved_as="utf-16", encoding="utf-16")) == [[1.5, 1200.5, -3]]
    days = read("t,y,u 01/02/2024,1,1 02/02/2024,2,1", time="t", time_format="%d/%m/%Y")
    assert days.table["time_step"] == 86400


def test_names_that_differ_only_in_case(read):
    assert series(read("t,T,u 0,20,1 1,21,1", observations="T", time="t")) == [[20, 21]]
    with pytest.raises(InputError, match="no column 'T'"):
        read("t,u 0,1 1,1", observations="T", time="t")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        *((row, [[1, 2, 3, 4, 5]]) for row in (",1", "#N/A,1", "-999.0,1", "ERR,1")),
        ("NaN,NaN", [[1, 2, 3], [4, 5]]),
        ("3,", [[1, 2, 3], [4, 5]]),
        ("3", [[1, 2, 3], [4, 5]]),
    ],
)
def test_a_missing_observation_is_marked_and_a_missing_action_splits(read, row, expected):
    with pytest.warns(DataWarning, match="missing values.*row 4") as caught:
        rollouts = read(f"y,u 1,1 2,1 {row} 4,1 5,", missing=[-999, "err"])
    assert series(rollouts) == expected
    if row.startswith("3"):
        assert rollouts.flat_missing is None
    else:
        assert np.flatnonzero(rollouts.flat_missing).tolist() == [2]
    assert caught[0].filename == __file__


def test_blank_rows_without_a_clock(read):
    with pytest.warns(DataWarning, match="blank rows"):
        assert series(read("y,u 1,1  2,1")) == [[1, 2]]
    with pytest.warns(DataWarning, match="missing values"):
        assert series(read("y 1,5 2  3 4", actions=None)) == [[1.5, 2, 2.5, 3, 4]]


@pytest.mark.parametrize(
    ("times", "expected", "warning"),
    [
        ([0, 1, 2, 4, 5, 6], [[0, 1, 2], [3, 4, 5]], "gaps in time.*row 5"),
        ([0, 1, 2, 2, 3, 4], [[0, 1, 2], [3, 4, 5]], "repeated"),
        ([0, 1, 2, 0, 1, 2], [[0, 1, 2], [3, 4, 5]], "earlier"),
        ([0, 1, 2, 0.5, 1.5, 2.5], [[0, 1, 2], [3, 4, 5]], "earlier"),
        ([5, 4, 3, 2, 1, 0], [[5, 4, 3, 2, 1, 0]], "sorted"),
        ([0, 2, 1, 3, 4, 5], [[0, 2, 1, 3, 4, 5]], "sorted"),
        ([0, 1, "", 3, 4, 5], [[0, 1], [3, 4, 5]], "missing time|gaps"),
        ([0, 1.3, 2, 3, 4.4, 5.1], [[0, 1, 2, 3, 4, 5]], "25% off"),
    ],
)
def test_irregular_times(read, times, expected, warning):
    with pytest.warns(DataWarning, match=warning):
        rollouts = read("t,y,u " + " ".join(f"{t},{i},1" for i, t in enumerate(times)), time="t")
    assert series(rollouts) == expected


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (["0", "1,04", "1,97", "3"], 1),
        (["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00", "2024-03-31T04:00+02:00"], 3600),
        (["12/01/2024 23:59", "13/01/2024 00:00"], 60),
        (["01/12/2024 11:59 PM", "01/13/2024 12:00 AM"], 60),
        (["01.02.2024", "02.02.2024"], 86400),
        (["10:00:00,5", "10:00:01,0"], 0.5),
    ],
)
def test_even_times(read, times, step):
    rollouts = read("t;y;u\n" + "".join(f"{t};1;1\n" for t in times), time="t")
    assert (rollouts.lengths.tolist(), rollouts.table["time_step"]) == ([len(times) - 1], step)


def test_episodes(read):
    assert series(read("e,y,u NA,1,1 NA,2,1 1,3,1 1,4,1 01,5,1 01,6,1", episode="e")) == [
        [1, 2],
        [3, 4],
        [5, 6],
    ]
    assert series(read("e,y,u b,1,1 a,5,1 b,2,1 a,6,1", episode="e")) == [[1, 2], [5, 6]]
    blocks = "e,t,y,u a,0,1,1 a,1,2,1 b,0,5,1 b,1,6,1 a,2,3,1 a,3,4,1"
    assert series(read(blocks, episode="e", time="t")) == [[1, 2, 3, 4], [5, 6]]
    with pytest.warns(DataWarning, match="label returns in row 6"):
        assert series(read(blocks, episode="e")) == [[1, 2], [5, 6], [3, 4]]
    with pytest.warns(DataWarning, match="no episode label"):
        assert series(read("e,y,u a,1,1 a,2,1 ,3,1 a,4,1 a,5,1", episode="e")) == [[1, 2], [4, 5]]
    with pytest.warns(DataWarning, match="one row"):
        assert series(read("e,y,u a,1,1 a,2,1 b,3,1", episode="e")) == [[1, 2]]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("a,1,7,0,0 a,2,8,9,0 a,3,,,1", {}),
        ("a,1,7,0,0 a,2,8,9,0 a,3,0,0,1", {}),
        ("a,1,7,0,0 a,2,8,9,1 a,3,,,", {}),
        ("a,1,7,0,0 a,2,8,9,1 a,3,0,0,0", {"episode": "e"}),
        ("a,1,7,0,False a,2,8,9,True a,3,,,True", {"episode": "e"}),
        ("a,1,7,,0 a,2,8,0,0 a,3,,9,1", {"reward_on_arrival": True}),
        ("a,1,,,0 a,2,7,0,0 a,3,8,9,1", {"same_row_inputs": True}),
    ],
)
def test_ways_to_log_a_termination(read, rows, options):
    rollouts = read(
        f"e,y,u,r,d {rows} {rows.replace('a,', 'b,')}", reward="r", termination="d", **options
    )
    expected = [[[1], [2], [3]], [[7], [8]], [0, 9], [False, True]]
    assert [[part.tolist() for part in episode] for episode in rollouts] == [expected] * 2


def test_an_unused_goal_reward_is_reported(read):
    with pytest.warns(DataWarning, match="reward_on_arrival"):
        read("y,u,r,d 1,1,0,0 2,1,0,0 3,1,1,1", reward="r", termination="d")


def test_a_record_cut_short_is_not_terminated(read):
    with pytest.warns(DataWarning):
        rollouts = read("y,u,d 1,1,0 2,1,0 3,,0 4,1,0 5,1,1", termination="d")
    assert rollouts.terminated.tolist() == [False, True]


def test_formats_and_chunks_agree_to_the_last_digit(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "_CHUNK_CELLS", 40)
    values = np.random.default_rng(0).normal(size=(50, 2)) * [1e-6, 1e3]
    frame = pd.DataFrame(values, pd.date_range("2024", periods=50, freq="2s", name="t"), ["y", "u"])
    frame["e"] = np.arange(50) // 25
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    frame.to_csv(tmp_path / "b.tsv", sep="\t")
    frame.to_parquet(tmp_path / "c.parquet")
    rollouts = Rollouts.from_csv(sorted(tmp_path.iterdir()), ["y"], ["u"], time="t", episode="e")
    assert series(rollouts) == values[:, 0].reshape(2, 25).tolist() * 3
    assert rollouts.table["time_step"] == 2


def test_the_recorded_options_read_another_file(read, tmp_path):
    first = read(
        "t,y,u 0,1,0 2,2,1", time="t", same_row_inputs=True, action_space=spaces.Discrete(2)
    )
    first.save(tmp_path / "saved")
    table = json.loads(json.dumps(Rollouts.load(tmp_path / "saved").table))
    second = read("U;Y;T 1;5,5;10 0;6,5;12", **table)
    assert (series(second), second.flat_actions.tolist()) == ([[5.5, 6.5]], [[1, 0]])
    with pytest.raises(InputError, match="time_step"):
        read("t,y,u 0,1,0 1,2,1", **table)


def test_files_that_are_no_tables(tmp_path, monkeypatch, read):
    for name, message in (
        ("a.xls", "save it as CSV"),
        ("a.xlsx", "well-formed"),
        ("a.parquet", "well-formed"),
    ):
        (tmp_path / name).write_text(CLEAN)
        with pytest.raises(InputError, match=message):
            Rollouts.from_csv(tmp_path / name, "y")
    with pytest.raises(InputError, match=r"b\.csv: No such file"):
        Rollouts.from_csv(tmp_path / "b.csv", "y")
    monkeypatch.setattr(table_files, "MAX_VALUES", 5)
    with pytest.raises(InputError, match="over 5 values"):
        read(CLEAN)
