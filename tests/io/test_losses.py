"""Loss tables: which columns are arms, and gaps."""

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

RNG = np.random.default_rng(0)
ROUNDS = np.arange(24)
LOSSES = pd.DataFrame(RNG.random((24, 2)).round(3), columns=["safe", "bold"])
CLOCKS = {
    "count": ROUNDS + 1,
    "count down": 24 - ROUNDS,
    "tens": 10 * ROUNDS,
    "yyyymm": 201901 + ROUNDS // 12 * 100 + ROUNDS % 12,
    "month of the year": ROUNDS % 12 + 1,
    "year": 2019 + ROUNDS // 12,
    "shuffled seconds": 1.6e9 + RNG.random(24) * 1e6,
    "elapsed": RNG.random(24).cumsum(),
    "dates": pd.date_range("2020-01-01", periods=24),
    "dotted dates": pd.date_range("2020-01-01", periods=24).strftime("%d.%m.%Y"),
}


@pytest.mark.parametrize("name", ["Month", "Zeit", None])
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_clock_is_left_out_or_refused_with_the_remedy(write, clock, place, name):
    frame = LOSSES.copy()
    frame.insert(place, name, CLOCKS[clock])
    path = write(frame.to_csv(index=False, header=bool(name)))
    if "dates" in clock or (name == "Month" and clock not in ("month of the year", "year", "shuffled seconds")):
        np.testing.assert_array_equal(sj.load_losses(path), LOSSES)
    else:
        with pytest.raises(sj.InputError, match=r"drop=|index=True"):
            sj.load_losses(path)
    np.testing.assert_array_equal(sj.load_losses(path, drop=place), LOSSES)


@pytest.mark.parametrize(
    "frame",
    [
        LOSSES.set_axis(["day", "step"], axis=1),
        pd.DataFrame(RNG.poisson(3, (200, 3)), columns=["action", "comedy", "drama"]),
        pd.DataFrame(RNG.integers(100, 999, (200, 3)), columns=["time_a", "time_b", "time_c"]),
        pd.DataFrame(RNG.normal(0, [0.1, 1, 30], (50, 3)).round(3), columns=["a", "b", "c"]),
        pd.DataFrame({"fixed": 5, "switch": 2 * (ROUNDS > 11), "noisy": RNG.integers(0, 9, 24)}),
        pd.DataFrame({"drift": ROUNDS / 32, "flat": 0.5, "switch": 1 * (ROUNDS > 11)}),
    ],
)
def test_ordinary_tables_are_all_arms_and_keep_their_names(write, frame):
    losses = sj.load_losses(write(frame.to_csv(index=False)))
    np.testing.assert_array_equal(losses, frame)
    assert isinstance(losses, np.ndarray) and losses.dtype == float and losses.columns == tuple(frame.columns)
    assert losses[:, ::-1].columns is None and isinstance(losses.mean(), float)


@pytest.mark.parametrize("clock", [ROUNDS % 12 + 1, ROUNDS / 2])
def test_a_clock_among_losses_of_its_own_size(write, clock):
    with pytest.raises(sj.InputError, match="'Monat' moves in steps of"):
        sj.load_losses(write((30 * LOSSES).assign(Monat=clock).to_csv(index=False)))


def test_a_file_s_names_reach_the_result(write):
    env = sj.Environment(
        sj.Table(sj.load_losses(write("t,old,new\n1,0.5,\n2,,0.25\n"), missing="asleep")), comparator="ranking"
    )
    result = sj.simulate(sj.Uniform(), env, horizon=2, seeds=1, record=["pulls"])
    assert result.arm_name.values.tolist() == ["old", "new"] and (sj.final(result).pulls == 1).all()
    assert sj.load_losses(write("0,1\n0.5,0.25\n0.1,0.2\n")).columns is None


def test_logs_are_refused(write):
    pairs = RNG.permutation(np.indices((30, 20)).reshape(2, -1).T)[:200] + 1
    ratings = pd.DataFrame(np.column_stack([pairs, RNG.integers(1, 6, 200)]))
    plays = "round,arm,loss\n1,0,0.5\n2,1,0.25\n3,0,1\n"
    for text in (ratings.to_csv(index=False, header=False), "196 242 3\n186 302 3\n22 377 1\n", plays):
        with pytest.raises(sj.InputError, match=r"looks like a log.*columns="):
            sj.load_losses(write(text))
    assert sj.load_losses(write(plays), columns=["loss", 1]).tolist() == [[0.5, 0], [0.25, 1], [1, 0]]


@pytest.mark.parametrize("sep", [",", ";", "\t"])
@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("first", [[0.5, np.nan, np.nan], [np.nan, np.nan, 0.5]])
def test_gaps_are_sleeping_arms(write, sep, dated, first):
    frame = pd.DataFrame([first, first, [0.25, 1, np.nan], [0, np.nan, 0.75]], columns=["a", "b", "c"])
    if dated:
        frame = frame.reindex(range(-1, 4)).set_axis(pd.date_range("2020-01-01", periods=5, name="date"))
    path = write(frame.to_csv(sep=sep, index=dated))
    np.testing.assert_array_equal(sj.load_losses(path, missing="asleep"), frame)
    with pytest.raises(sj.InputError, match=r"line 2 .*missing='asleep'"):
        sj.load_losses(path)


@pytest.mark.parametrize(
    "text",
    [
        "task,tree,forest\nash,0.5,0\nelm,0.25,1\noak,0,0.5\n",
        "tree,forest,task\n0.5,0,ash\n0.25,1,elm\n0,0.5,oak\n",
        "set;tree;forest\nFold 1;0,5;0\nFold 2;0,25;1\nFold 3;0;0,5\n",
        '"tree" "forest"\n"ash" 0.5 0\n"elm" 0.25 1\n"oak" 0 0.5\n',
        "tree\tforest\nash\t0.5\t0\nelm\t0.25\t1\noak\t0\t0.5\n",
    ],
)
def test_row_names_are_left_out(write, text):
    losses = sj.load_losses(write(text))
    assert (losses.columns, losses.tolist()) == (("tree", "forest"), [[0.5, 0], [0.25, 1], [0, 0.5]])


def test_losses_with_units_and_arms_in_rows_are_not_taken_for_row_names(write):
    with pytest.raises(sj.InputError, match=r"'0\.5 s' in column 'a'"):
        sj.load_losses(write("a,b,c\n0.5 s,1,0\n0.25 s,0,1\n0.75 s,1,1\n"))
    with pytest.raises(sj.InputError, match="'model' names an arm on each row"):
        sj.load_losses(write("model,jan,feb,mar\ntree,0.5,0,1\nforest,0.25,1,0\n"))


@pytest.mark.parametrize("names", [["round", "arm", "loss"], ["date", "who", "error"], ["Tag", "Name", "Fehler"], None])
@pytest.mark.parametrize("rounds", [[1, 2, 3], ["2020-01-01", "2020-01-02", "2020-01-03"]])
@pytest.mark.parametrize("arms", [[0, 1], ["tree", "forest"]])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_a_row_for_each_round_and_arm_is_told_to_pivot(write, names, rounds, arms, order):
    log = pd.DataFrame([(t, arm) for t in rounds for arm in arms]).assign(loss=LOSSES.safe[:6])
    log = log.set_axis(names or range(3), axis=1).iloc[:, order].sort_values((names or range(3))[order[0]])
    with pytest.raises(sj.InputError, match="pivot"):
        sj.load_losses(write(log.to_csv(index=False, header=bool(names))))


def test_a_date_and_a_time_are_not_the_keys_of_a_log(write):
    frame = LOSSES.assign(date=[f"2020-01-{1 + t // 2:02}" for t in ROUNDS], time=["09:00", "21:00"] * 12)
    np.testing.assert_array_equal(sj.load_losses(write(frame.to_csv(index=False))), LOSSES)


def test_real_tables(data_dir):
    expected = pd.read_csv(data_dir / "pollsters.csv")
    losses = sj.load_losses(data_dir / "pollsters.csv", missing="asleep")
    np.testing.assert_array_equal(losses, expected)
    assert losses.columns == tuple(expected.columns)
    with pytest.raises(sj.InputError, match="columns="):
        sj.load_losses(data_dir / "mmlu_routing.csv", drop="subject")
    wrong = sj.load_losses(data_dir / "mmlu_routing.csv", columns=["mixtral_wrong", "gpt4_wrong"])
    assert wrong.mean(0).round(3).tolist() == [0.319, 0.194]
