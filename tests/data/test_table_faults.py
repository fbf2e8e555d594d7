"""Tables that are easy to misread, each against its clean form."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from worldmodel import DataWarning, InputError, Rollouts, collect
from worldmodel.data import MixedBox

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*(sorted|missing values)")

TABLES = Path(__file__).parent / "fixtures" / "tables"
CLEAN = pd.read_csv(TABLES / "clean.csv")


def sample(name, **options):
    return Rollouts.from_csv(TABLES / name, "level", "valve", **options)


def assert_clean(rollouts):
    assert rollouts.lengths.tolist() == [39] and rollouts.flat_missing is None
    np.testing.assert_allclose(rollouts.flat_observations[:, 0], CLEAN.level, rtol=1e-15)
    np.testing.assert_allclose(rollouts.flat_actions[:, 0], CLEAN.valve[:-1], rtol=1e-15)


@pytest.fixture
def read(tmp_path):
    def read(columns, observations="level", actions="valve", **options):
        pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False, na_rep="NaN")
        return Rollouts.from_csv(tmp_path / "log.csv", observations, actions, **options)

    return read


@pytest.mark.parametrize(
    ("name", "options", "step"),
    [
        ("hash-header.txt", {}, None),
        ("past-midnight.csv", {"time": "t"}, 36 * 60),
        ("past-midnight.csv", {"time": "t", "time_format": "%H:%M:%S"}, 36 * 60),
        ("two-digit-years.csv", {"time": "t"}, 86_400),
        ("long-format.csv", {"time": "t", "tag": "tag", "value": "value"}, 2),
    ],
)
def test_samples_that_read_as_clean(name, options, step):
    rollouts = sample(name, **options)
    assert_clean(rollouts)
    assert rollouts.time_step == step
    assert_clean(Rollouts.from_csv(TABLES / name, **rollouts.table))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stray-quotes.csv", {}, "row 11,.* quote"),
        ("off-among-numbers.csv", {}, "row 22,.*'Off'.*`missing`"),
        ("long-format.csv", {}, "`tag`.*`value`"),
        ("long-format.csv", {"time": "t"}, "`tag`.*`value`"),
        ("long-format.csv", {"tag": "tag", "value": "value"}, "`time`"),
    ],
)
def test_samples_that_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        sample(name, **options)


def test_copied_rows_count_once(read):
    with pytest.warns(DataWarning, match="1 copied rows|sorted"):
        assert_clean(sample("newest-first.csv", time="t"))
    with pytest.warns(DataWarning, match="10 copied rows"):
        assert_clean(read(pd.concat([CLEAN[:25], CLEAN[15:]]), time="t"))
    with pytest.warns(DataWarning, match="earlier times"):
        again = CLEAN.assign(level=np.linspace(1100, 1000, 40))
        assert read(pd.concat([CLEAN, again]), time="t").lengths.tolist() == [39, 39]


@pytest.mark.parametrize(
    "form", ["%H:%M", "%I:%M %p", "%d/%m/%y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%y %H:%M"]
)
def test_clocks_and_short_years_in_either_order(read, form):
    log = CLEAN.assign(t=pd.date_range("2026-03-30 09:00", periods=40, freq="2h").strftime(form))
    for rows in (log, log[::-1]):
        assert_clean(read(rows, time="t"))


def test_a_short_year_that_may_come_first_is_refused(read):
    with pytest.raises(InputError, match="year first"):
        read(CLEAN[:9].assign(t=[f"26/03/{day}" for day in range(13, 22)]), time="t")


def test_spaces_cannot_hide_a_missing_cell(tmp_path):
    (tmp_path / "log.txt").write_text("t level valve\n0 5 1\n1 0.5\n2 6 1\n")
    with pytest.raises(InputError, match=r"row 3.*short row"):
        Rollouts.from_csv(tmp_path / "log.txt", "level")


def test_one_reading_a_row_with_words_and_episodes(read):
    rows = [
        (run, t, tag, value)
        for run in "ab"
        for t in range(3)
        for tag, value in (
            ("level", t + (run == "b")),
            ("note", "ok"),
            ("valve", ["Off", "On"][t % 2]),
        )
    ]
    log = pd.DataFrame(rows, columns=["run", "t", "name", "reading"])
    options = {"time": "t", "tag": "name", "value": "reading"}
    rollouts = read(log, episode="run", **options)
    assert rollouts.flat_observations[:, 0].tolist() == [0, 1, 2, 1, 2, 3]
    assert rollouts[1].actions.tolist() == [0, 1]
    with pytest.raises(InputError, match="another value at its time"):
        read(log, **options)


def test_a_workbook_reads_as_its_table(tmp_path):
    pytest.importorskip("openpyxl")
    file, log = tmp_path / "log.xlsx", CLEAN.assign(t=pd.date_range("2026", periods=40, freq="12h"))
    log.to_excel(file, index=False, startrow=2, startcol=1)
    assert_clean(rollouts := Rollouts.from_csv(file, "level", "valve", time="t"))
    assert rollouts.time_step == 43_200
    with pd.ExcelWriter(file) as book:
        pd.Series(["About the level"]).to_excel(book, sheet_name="Notes")
        log.to_excel(book, sheet_name="Log")
    assert_clean(Rollouts.from_csv(file, "level", "valve"))
    with pd.ExcelWriter(file) as book:
        log[:5].to_excel(book, sheet_name="Monday")
        log.to_excel(book, sheet_name="Tuesday")
    with pytest.raises(InputError, match=r"'Monday', 'Tuesday'.*`sheet`"):
        Rollouts.from_csv(file, "level", "valve")
    assert_clean(Rollouts.from_csv(file, "level", "valve", sheet="Tuesday"))


def tank(rng, valve):
    level = [1.0]
    for opening in valve[:-1]:
        level.append(level[-1] + 0.3 * opening - 0.15 * np.sqrt(level[-1]))
    return {"level": np.array(level) + rng.normal(0, 1e-3, len(valve)), "valve": valve}


def test_the_wild_sample():
    with pytest.warns(DataWarning, match="1 wild values in 'level'.*-9999 in row 22"):
        wild = sample("wild-value.csv", time="t")
    told = sample("off-among-numbers.csv", time="t", missing="Off")
    np.testing.assert_equal(list(wild), list(told))
    assert sample("wild-value.csv", limits={"level": (-1e4, 1e4)}).flat_observations.min() == -9999


@pytest.mark.parametrize("columns", [["level"], ["valve"], ["level", "valve"]])
@pytest.mark.parametrize(
    "codes",
    [{250: -9999}, {0: 999, 499: 999}, {7: 65535, 99: -99}, dict.fromkeys(range(60, 90), -999)],
)
def test_wild_values_count_as_missing(read, columns, codes):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(tank(rng, rng.uniform(0, 1, 100).repeat(5)))
    log.loc[list(codes), columns] = np.nan
    expected = read(log)
    for name in columns:
        log.loc[list(codes), name] = list(codes.values())
    with pytest.warns(DataWarning, match=f"{len(codes)} wild values"):
        np.testing.assert_equal(list(read(log)), list(expected))


def real_events():
    rng = np.random.default_rng(0)
    for env, options in [
        ("FitzHughNagumo", {"regime": "excitable", "noise": 0.1}),
        ("FitzHughNagumo", {"regime": "excitable", "noise": 0.25}),
        ("Switching1D", {"modes": 8}),
        ("Switching2D", {"modes": 8}),
    ]:
        rest = np.zeros(1 + (env == "Switching2D"))
        options |= {"max_episode_steps": 1500}
        run = collect(f"worldmodel/{env}-v0", 1500, lambda _: rest, 0, options)  # noqa: B023
        for every in (1, 10):  # a slow logger sees a spike in one row
            yield {"level": run.flat_observations[::every, 0], "valve": 0.5}
    spikes = rng.normal(0, 0.01, 500)
    spikes[rng.choice(500, 6)] = rng.normal(100, 1, 6)
    yield {"level": spikes, "valve": 0.5}
    fired = -70 + np.arange(500) % 100 * 0.1
    yield {"level": np.where(np.arange(500) % 100 == 99, 40, fired), "valve": 0.5}
    yield {"level": np.where(np.arange(500) == 77, 1000, 0), "valve": 0.5}
    doses = rng.uniform(0.1, 0.2, 500)
    doses[[100, 300]] = 20
    yield tank(rng, doses)
    yield {"level": np.roll(doses, 2) + rng.normal(0, 1e-3, 500), "valve": doses}


def test_real_spikes_rare_modes_and_pulses_survive(read):
    for log in real_events():
        np.testing.assert_allclose(read(log).flat_observations[:, 0], log["level"], rtol=1e-6)


LOG = {
    "level": [1.0, 2, 3, 2],
    "pump": ["on", "off", "on", "on"],
    "fan": [0, 0, 1, 1],
    "gear": [1, 3, 2, 2],
    "valve": [0.2, 0.4, 0.3, 0.3],
}


@pytest.mark.parametrize(
    ("actions", "options", "space"),
    [
        (["pump"], {}, spaces.Discrete(2)),
        (["pump", "fan"], {}, spaces.MultiBinary(2)),
        (["pump", "valve"], {}, MixedBox([0, 0.2], [1, 0.4], [True, False])),
        (["fan"], {"limits": {"fan": (0, 1)}}, spaces.Box(0, 1, (1,), np.float64)),
        (["fan"], {"discrete": []}, spaces.Box(0, 1, (1,), np.float64)),
        (["gear"], {"discrete": "gear"}, spaces.Discrete(3, start=1)),
        (
            ["gear", "fan"],
            {"discrete": ["gear", "fan"], "limits": {"gear": (0, 5)}},
            spaces.MultiDiscrete([6, 2]),
        ),
        (["valve"], {"limits": {"valve": (0, None)}}, spaces.Box(0, 0.4, (1,), np.float64)),
    ],
)
def test_action_spaces(read, tmp_path, actions, options, space):
    read(LOG, actions=actions, **options).save(tmp_path / "saved")
    rollouts = Rollouts.load(tmp_path / "saved")
    assert rollouts.action_space == space and type(rollouts.action_space) is type(space)
    expected = pd.DataFrame(LOG | {"pump": [1, 0, 1, 1]})[actions][:-1]
    np.testing.assert_equal(rollouts[0].actions.reshape(3, -1), expected.to_numpy())
    steady = read(LOG | {"pump": 1, "fan": 0, "gear": 2}, **rollouts.table)
    assert (rollouts + steady).action_space == space


def test_a_pump_beside_a_valve_is_never_half_on(read):
    codec = read(LOG, actions=["pump", "valve"]).action_codec
    assert codec.decode(np.array([0.54, 0.3])).tolist() == [1, 0.3]
    assert np.array([0.54, 0.3]) not in codec.space
    assert {codec.space.sample()[0] for _ in range(60)} == {0, 1}


def test_declared_observations(read):
    space = read(
        LOG, ["level", "gear"], discrete="gear", limits={"level": (0, None)}
    ).observation_space
    assert space == MixedBox([0, 1], [np.inf, 3], [False, True])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discrete": "valve"}, "row 2, column 'valve': 0.2 is not a whole number"),
        ({"limits": {"vale": (0, 1)}}, "'vale' has no role"),
        ({"limits": {"valve": (1, 0)}}, "give low, high"),
        ({"limits": {"valve": 1}}, "limits must be"),
        ({"limits": {"valve": (0, 1)}, "action_space": spaces.Box(0, 1)}, "already describes"),
    ],
)
def test_bad_declarations(read, options, message):
    with pytest.raises(InputError, match=message):
        read(LOG, **options)


def test_different_time_steps_are_not_joined(read):
    fast, slow = (read(CLEAN.assign(t=CLEAN.t * factor), time="t") for factor in (1, 10))
    assert (fast + fast).time_step == 2
    with pytest.raises(InputError, match="time steps of 2 and 20"):
        read(CLEAN) + fast + slow
