"""Estimators and functions as experts."""

import json
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import sleepjax as sj
from sleepjax.engine.saving.provenance import describe
from sleepjax.experts import FromModels
from tests.experts.helpers import SIGNAL, THREE, TWO, X, accepts_of, table_of


@pytest.mark.filterwarnings("error")
def test_pipelines_get_their_columns_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(colour=np.array(["red", "green", "blue"])[THREE])
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["colour"]), (StandardScaler(), ["c"]))
    models = [make_pipeline(encode, LogisticRegression()).fit(frame, TWO), GaussianNB().fit(frame[["c", "a"]], TWO)]
    table = table_of(sj.load_dataset(frame.assign(label=TWO), quiet=True), models)
    assert np.array_equal(table.errors.T, [model.predict(frame[model.feature_names_in_]) != TWO for model in models])
    with pytest.raises(sj.InputError, match="column 'c'"):
        table_of(sj.Dataset(frame[["a", "b"]], TWO), models[1])


def test_functions_get_raw_features():
    weights = jnp.array([1.0, 0.1, 0.0])
    functions = [jax.jit(lambda x: x @ weights), lambda x: jax.nn.sigmoid(x @ weights), lambda x: x @ weights > 0]
    table, margin = table_of(sj.Dataset(X, TWO), functions, thresholds=0.5), X[:, 0] + X[:, 1] / 10
    assert np.array_equal(table.errors.T, [(margin > 0) != TWO] * 3)
    assert np.array_equal(accepts_of(table).T, np.abs([margin, np.tanh(margin / 2), np.ones(400)]) > 0.5)


def test_regressors_abstain_where_their_spread_is_widest():
    forest = make_pipeline(StandardScaler(), RandomForestRegressor(5, random_state=0))
    models = [model.fit(X, SIGNAL) for model in (forest, BayesianRidge(), LinearRegression())]
    env = sj.Abstention(sj.Dataset(X, SIGNAL), 0.2, FromModels(models, quantiles=0.25, allow_repeats=True), scale=2)
    predictions = np.array([model.predict(X) for model in models])
    np.testing.assert_allclose(env.table().errors.T, np.minimum(np.abs(predictions - SIGNAL) / 2, 1), atol=1e-6)
    trees = [tree.predict(forest[0].transform(X)) for tree in forest[1].estimators_]
    spreads = np.array([np.std(trees, axis=0), models[1].predict(X, return_std=True)[1], predictions.std(0)])
    assert np.array_equal(accepts_of(env.table()).T, spreads < np.quantile(spreads, 0.75, axis=1, keepdims=True))


def test_tables_are_never_stale():
    data, model, weights = sj.Dataset(X, TWO), GaussianNB().fit(X, TWO), np.array([1.0, 0.1, 0])
    before, copied = model.predict(X), FromModels([model])
    env, first = sj.Abstention(data, 0.2, FromModels([model, lambda x: x @ weights])), table_of(data, [model])
    kept = sj.Abstention(data, 0.2, copied).table()
    assert sj.Abstention(data, 0.4, copied).table() is kept
    assert sj.Abstention(data, 0.2, copied, loss="brier").table() is not kept
    errors = env.table().errors
    model.fit(X, 1 - TWO)
    weights *= -1
    assert np.array_equal(env.table().errors.T, [first.errors[:, 0], 1 - errors[:, 1]])
    assert np.array_equal(table_of(data, [model]).errors[:, 0], before == TWO)


SETTINGS = types.ModuleType("settings")


def signed(x):
    return SETTINGS.sign * x[:, :1]


class Signed:
    classes_ = np.array([0, 1])

    def predict(self, x):
        return (signed(x)[:, 0] > 0).astype(int)


@pytest.mark.parametrize("changing", ["function", "method", "transform", "loss"])
@pytest.mark.parametrize("cost", [2.0, sj.over("cost", [2.0, 3.0])], ids=["one", "swept"])
def test_each_simulation_asks_a_users_code_again(changing, cost):
    SETTINGS.sign = 1
    models = {"function": signed, "method": Signed(), "loss": GaussianNB().fit(X, TWO)}
    model = models.get(changing) or make_pipeline(FunctionTransformer(signed), GaussianNB()).fit(X, TWO)
    loss = (lambda guess, actual: (guess != actual) == (SETTINGS.sign > 0)) if changing == "loss" else None
    env = sj.Abstention(sj.Dataset(X, TWO), cost, FromModels([model], -1), loss=loss, replay=True)

    def total():
        return sj.simulate(sj.UCBABS(), env, horizon=400, seeds=1, checkpoints=1).loss.values.ravel()

    before, SETTINGS.sign = total(), -1
    assert (before < 150).all()
    assert (total() > 250).all()


@pytest.mark.parametrize("fitted_on", ["frame", "array", "filled", "imputer", "function", "no gaps"])
def test_a_model_gets_the_gaps_that_it_was_fitted_with(fitted_on):
    gap = np.random.default_rng(1).random(400) < np.where(TWO, 0.8, 0.05)
    frame = pd.DataFrame({"income": np.where(gap, np.nan, X[:, 2]), "label": TWO})
    train, test = sj.load_dataset(frame, quiet=True).split()
    form = {
        "frame": lambda part: pd.DataFrame(part.with_gaps(), columns=["income"]),
        "filled": lambda part: part.features,
        "no gaps": lambda part: pd.DataFrame(part.features, columns=["income"]),
    }.get(fitted_on, lambda part: part.with_gaps())
    others = {"imputer": make_pipeline(SimpleImputer(add_indicator=True), GaussianNB()), "no gaps": GaussianNB()}
    model = others.get(fitted_on, DecisionTreeClassifier(max_depth=3)).fit(form(train), train.labels)
    table = table_of(test, [model.predict_proba if fitted_on == "function" else model])
    assert np.array_equal(table.errors[:, 0], model.predict(form(test)) != test.labels)
    assert table.errors.mean() < 0.25 or fitted_on == "no gaps"


def test_saved_settings_tell_models_apart():
    def saved(model):
        return json.dumps(describe(FromModels([model], [0.1])))

    def search(y):
        return GridSearchCV(RandomForestClassifier(2, random_state=0), {"max_depth": [2]}, cv=2).fit(X, y)

    def linear(weights):
        return jax.jit(lambda x: x @ weights)

    assert saved(search(TWO)) == saved(search(TWO)) != saved(search(1 - TWO))
    assert saved(linear(jnp.ones(3))) == saved(linear(jnp.ones(3))) != saved(linear(jnp.zeros(3)))


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([], "empty"),
        ([GaussianNB()], "not fitted"),
        (["forest"], "fitted estimator or a function"),
        ([GaussianNB().fit(X[:, :2], TWO)], "fitted on 2 features"),
        ([LinearRegression().fit(X, TWO)], "not a classifier"),
        ([lambda x: x[0]], "jax.vmap"),
        ([lambda x: x[:, 0] * np.nan], "NaN"),
        ([lambda x: x], "scores 3 classes"),
    ],
)
def test_bad_models_are_named(models, message):
    with pytest.raises(sj.InputError, match=message):
        table_of(sj.Dataset(X, TWO), models)
