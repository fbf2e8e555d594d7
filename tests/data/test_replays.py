import csv

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.common.notices import DataWarning
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import Codec
from worldmodel.data.tables.action_logs import read_action_log, replay_rollouts, write_predictions

pytestmark = pytest.mark.filterwarnings("error")

LEVEL = Codec(spaces.Box(-np.inf, np.inf, (1,), np.float64), ["y"])
GEAR = Codec(spaces.Discrete(9), ["u"], "action")
LOG = "e,t,y,u a,0.0,1,1 a,0.5,2,2 a,1.0,,3 a,1.5,,4 =b,0.0,5,5 =b,0.5,6,6 =b,1.0,7,7"


def read(tmp_path, text, context=2, observations=LEVEL, **table):
    (tmp_path / "log.csv").write_text(text.replace(" ", "\n"))
    return read_action_log(tmp_path / "log.csv", context, observations, GEAR, **table)


def test_only_the_context_needs_observations(tmp_path):
    first, second = read(tmp_path, LOG, episode="e", time="t", reward="r", termination="d")
    assert (first.observations.tolist(), first.actions.tolist()) == ([[1], [2]], [1, 2, 3])
    assert first.labels.to_dict("list") == {"row": [4, 5], "e": ["a", "a"], "t": ["1.0", "1.5"]}
    assert (second.observations.tolist(), second.actions.tolist()) == ([[5], [6]], [5, 6])


def test_same_row_inputs(tmp_path):
    assert read(tmp_path, LOG, episode="e", same_row_inputs=True)[0].actions.tolist() == [2, 3, 4]


def test_a_gap_is_not_bridged(tmp_path):
    with pytest.warns(DataWarning, match="gaps in time|left out") as caught:
        (replay,) = read(tmp_path, "t,y,u 0,1,1 1,,2 2,,3 5,,4 6,,5", context=1, time="t")
    assert (replay.labels["row"].tolist(), len(caught)) == ([3, 4], 2)


@pytest.mark.parametrize(("context", "message"), [(3, "no record has 3 rows"), (0, "at least 1")])
def test_a_context_that_does_not_fit(tmp_path, context, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, LOG, context, episode="e")


def test_saved_episodes_replay_too():
    rollouts = Rollouts.from_arrays([[1.0, 2], [3.0, 4, 5, 6]], [[0], [1, 2, 3]])
    with pytest.warns(DataWarning, match="left out 1"):
        (replay,) = replay_rollouts(rollouts, 2)
    assert (replay.observations.tolist(), len(replay.actions)) == ([[3], [4]], 3)
    assert replay.labels.to_dict("list") == {"episode": [1, 1], "step": [2, 3]}


def test_predictions_keep_text_as_text_and_overwrite_nothing(tmp_path):
    codec = Codec(LEVEL.space, ["+y"])
    replays = read(tmp_path, LOG.replace("y", "+y"), observations=codec, episode="e", time="t")
    mean = [np.array([[-1.5], [2.0]]), np.array([[3.0]])]
    out = tmp_path / "out.csv"
    write_predictions(out, replays, codec, mean, [m - 1 for m in mean], [m + 1 for m in mean])
    with pytest.raises(InputError, match="exists"):
        write_predictions(out, replays, codec, mean)
    assert list(csv.reader(out.read_text().splitlines())) == [
        ["row", "e", "t", "'+y", "'+y_lower", "'+y_upper"],
        ["4", "a", "1.0", "-1.5", "-2.5", "-0.5"],
        ["5", "a", "1.5", "2.0", "1.0", "3.0"],
        ["8", "'=b", "1.0", "3.0", "2.0", "4.0"],
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "out.csv"]


def test_the_users_names_win_over_ours(tmp_path):
    codec = Codec(spaces.Discrete(4), ["row"])
    replays = read(tmp_path, "row,u 1,1 ,1", context=1, observations=codec)
    write_predictions(tmp_path / "out.parquet", replays, codec, [[2]])
    assert pd.read_parquet(tmp_path / "out.parquet").to_dict("list") == {"row_": [3], "row": [2]}
