"""Scores, predictions and costs that pandas has labelled are matched by those labels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression

import sleepjax as sj
from sleepjax.experts import FromPredictions, FromScores

NAMES = ["low", "mid", "high"]
ROWS = pd.DataFrame({"size": np.arange(24) % 5 / 2, "label": np.random.default_rng(0).permutation(NAMES * 8)})
INDEXES = {
    "numbers": ROWS.index,
    "text": pd.Index([f"row {n}" for n in range(24)]),
    "shuffled": pd.Index(np.random.default_rng(1).permutation(24)),
    "dates": pd.date_range("2020", periods=24, tz="UTC"),
    "pairs": pd.MultiIndex.from_product([list("ab"), range(12)]),
}


def perfect(labels):
    return pd.get_dummies(labels) * 0.85 + 0.05


def mixed(values):
    return values.sample(frac=1, random_state=2)


def dataset(rows=ROWS, **options):
    return sj.Dataset(rows[["size"]], rows.label, **options)


def error(experts, data=None):
    return sj.Abstention(data or dataset(), 0.2, experts).table().errors.mean()


PERFECT = perfect(ROWS.label)


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_rows_are_matched_by_index_in_every_part_of_a_split(index):
    rows = ROWS.set_axis(index)
    scores, whole = mixed(perfect(rows.label)[NAMES]), sj.load_dataset(rows, quiet=True)
    for data in whole, dataset(rows), whole.split().test, whole.split(0.75).train.split(key=1).test:
        assert error(FromScores({"model": scores}), data) == error(FromScores(scores), data) == 0
        assert error(FromPredictions(mixed(rows.label), pd.Series(True, index)), data) == 0
        cost = sj.Abstention(data, mixed(rows["size"] / 4), FromScores(scores)).cost
        assert cost.tolist() == (data.features[:, 0] / 4).tolist()


def test_an_index_that_only_counts_goes_by_position_in_the_part_or_the_whole():
    for whole in dataset(), sj.Dataset(ROWS[["size"]].values, ROWS.label.tolist()):
        test = whole.split().test
        assert error(FromScores(PERFECT), test) == error(FromScores(perfect(test.labels)), test) == 0
    assert error(FromScores(PERFECT), dataset(ROWS.set_axis(INDEXES["text"])).split().test) == 0
    gapped = sj.load_dataset(ROWS.assign(label=ROWS.label.mask(ROWS.index == 3)), quiet=True)
    assert error(FromScores(PERFECT), gapped) == error(FromScores(perfect(gapped.labels)), gapped) == 0


def test_rows_that_cannot_be_matched_are_refused():
    train, test = dataset().split()
    for data, scores, message in [
        (test, PERFECT.loc[train.index], "lacks the row"),
        (dataset(mixed(ROWS)), PERFECT, "two ways"),
        (dataset(mixed(ROWS)).split().test, PERFECT, "two ways"),
        (sj.Dataset(ROWS[["size"]].values, ROWS.label.tolist()), mixed(PERFECT), "two ways"),
        (dataset(ROWS[:12]), PERFECT, "24 rows, but data has 12"),
        (dataset(ROWS.set_axis([7, 8] * 12)), PERFECT.set_axis([8, 7] * 12), "repeats a label"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            error(FromScores(scores), data)


@pytest.mark.parametrize(
    "scores",
    [
        PERFECT[NAMES],
        [PERFECT[NAMES], PERFECT],
        PERFECT[NAMES].add_prefix("p(").add_suffix(")"),
        PERFECT.set_axis(range(3), axis=1)[[2, 0, 1]],
        PERFECT.set_axis(["p0", "p1", "p2"], axis=1),
        PERFECT[NAMES].assign(unseen=0.0),
        dict(PERFECT[NAMES].items()),
        xr.DataArray(mixed(PERFECT[NAMES])),
    ],
)
def test_columns_are_matched_by_class(scores):
    assert error(FromScores(scores)) == 0
    assert error(FromScores(PERFECT[NAMES]), dataset(positive="low")) == 0


def test_classes_that_sort_otherwise_as_text_or_that_the_rows_lack():
    labels = np.arange(24) % 12
    assert error(FromScores(perfect(labels.astype(str))), sj.Dataset(labels, labels)) == 0
    data, scores = sj.Dataset(range(4), ["ash", "oak"] * 2), np.array([[8.0, 1, 1], [1, 1, 8], [1, 8, 1], [1, 1, 8]])
    assert error(FromScores(scores, classes=["ash", "elm", "oak"]), data) == 0.25
    assert error(FromScores([pd.DataFrame(scores, columns=list("012"))]), sj.Dataset(range(4), [0, 2] * 2)) == 0.25
    with pytest.raises(sj.InputError, match="classes has 'elm', 'oke'"):
        error(FromScores(scores, classes=["ash", "elm", "oke"]), data)


def test_binary_scores_named_for_a_class():
    data = sj.Dataset(range(4), ["no", "yes", "yes", "no"])
    margins = pd.DataFrame({"yes": [-2.0, 3, 1, -1], "no": [2.0, -3, -1, 1]})
    for scores in margins, margins["no"], margins[["no"]], margins["yes"], {"model": margins["no"]}:
        assert error(FromScores(scores), data) == 0
    assert (
        error(
            FromScores([margins.set_axis(["1", "0"], axis=1)[["0", "1"]]]),
            sj.Dataset(range(4), data.targets, positive=0),
        )
        == 0
    )


def test_columns_that_name_no_class_need_classes():
    scores = PERFECT[NAMES].set_axis(["L", "M", "H"], axis=1)
    assert error(FromScores(scores, classes=NAMES)) == 0
    with pytest.raises(sj.InputError, match="do not match the labels"):
        error(FromScores(scores))
    with pytest.raises(sj.InputError, match="names its columns"):
        error(FromScores(PERFECT, classes=NAMES))


def test_confidence_is_matched_by_model():
    sure = pd.DataFrame({"b": 0.0, "a": ROWS["size"]})
    table = sj.Abstention(dataset(), 0.2, FromScores({"a": PERFECT, "b": PERFECT}, 1, confidence=mixed(sure))).table()
    assert table.accepts[table.pattern].tolist() == (sure[["a", "b"]] > 1).values.tolist()
    with pytest.raises(sj.InputError, match="confidence names"):
        error(FromScores({"a": PERFECT, "c": PERFECT}, confidence=sure))


@pytest.mark.parametrize("first", [PERFECT[NAMES], PERFECT.values])
def test_new_scores_are_matched_by_class(first):
    env = sj.Abstention(dataset(), 0.2, FromScores({"model": first}, 0))
    rule, new = env.rule(), PERFECT[["mid", "high", "low"]]
    assert rule(new).tolist() == rule({"model": new}).tolist() == rule([new]).tolist() == ROWS.label.tolist()
    assert rule(new.iloc[0]).tolist() == rule(dict(new.iloc[0])).tolist() == [ROWS.label[0]]
    with pytest.raises(sj.InputError, match="must be for"):
        rule(new[["mid", "low"]])
    live = sj.Live(sj.Uniform(), env, horizon=1)
    live.act(scores={"model": new.iloc[0]})
    assert live.prediction == ROWS.label[0]


def test_new_scores_of_two_models_are_on_the_same_rows():
    env = sj.Abstention(dataset(), 0.2, FromScores({"a": PERFECT, "b": PERFECT}, 0))
    assert env.rule(1)({"b": mixed(PERFECT), "a": PERFECT}).tolist() == ROWS.label.tolist()


def test_a_function_may_name_its_classes():
    data = sj.Dataset(np.arange(24), ROWS.label)
    assert error(sj.experts.FromModels(lambda x: PERFECT[NAMES].iloc[x[:, 0].astype(int)]), data) == 0


def test_new_rows_go_by_a_models_names_where_the_data_has_none():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    model = LogisticRegression().fit(frame, frame.a > 0)
    rule = sj.Abstention(sj.Dataset(frame.values, frame.a > 0), 0.2, sj.experts.FromModels(model, -1)).rule(0)
    assert rule(frame[["b", "a"]]).tolist() == model.predict(frame).tolist()


def test_a_labelled_matrix_of_mistakes_may_be_a_data_array():
    matrix = pd.DataFrame([[0, 0.1, 0.5], [1, 0, 0.5], [1, 0.3, 0]], NAMES, NAMES)
    first, second = (
        sj.Abstention(dataset(), 0.2, FromScores(PERFECT), loss=one) for one in (matrix, xr.DataArray(matrix))
    )
    assert first.loss == second.loss == ((0, 1, 0.3), (0.5, 0, 0.1), (0.5, 1, 0))


def test_a_data_set_refuses_labels_that_contradict_positions():
    rows = ROWS.set_axis(INDEXES["text"])
    with pytest.raises(sj.InputError, match="different indexes"):
        sj.Dataset(rows[["size"]][:-1], rows.label[1:])
    with pytest.raises(sj.InputError, match="another order"):
        sj.Dataset(PERFECT, ROWS.label, feature_names=NAMES)


@pytest.mark.slow
def test_fitted_models_refuse_their_columns_in_another_order():
    experts = sj.experts.fit(sj.Dataset(PERFECT, ROWS.label))
    with pytest.raises(sj.InputError, match="in another order"):
        error(experts, sj.Dataset(PERFECT[NAMES], ROWS.label))
