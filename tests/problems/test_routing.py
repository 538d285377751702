"""Prices, what runs spend, and the baselines of routing, against sums worked out case by case."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import sleepjax as sj
from sleepjax.problems.routing import SingleModels

ROWS = 40
RNG = np.random.default_rng(0)
DATA = sj.Dataset(np.arange(ROWS), np.arange(ROWS) % 3)
WRONG = np.where(RNG.random((ROWS, 3)) < 0.2, np.nan, RNG.random((ROWS, 3)) < [0.6, 0.1, 0.4])
PRICES = RNG.random((ROWS, 3)) * [0.02, 0.3, 0.1]
SETS = np.array(list(itertools.product([False, True], repeat=3)))
SCHEDULE = RNG.integers(8, size=ROWS)
CHANCES = np.array([0.9, 0.5, 0.7])


@pytest.mark.parametrize(
    ("awake", "weights"),
    [
        (None, np.eye(8)[7]),
        (CHANCES, np.where(SETS, CHANCES, 1 - CHANCES).prod(1)),
        (sj.AwakeSets([[0, 2], [1, 2]], [0.25, 0.75]), np.array([0, 0, 0, 0.75, 0, 0.25, 0, 0])),
        (SETS[SCHEDULE], np.eye(8)[SCHEDULE]),
    ],
    ids=["everyone", "independent", "sets", "schedule"],
)
def test_a_single_model_falls_back_on_the_best_that_is_awake(awake, weights):
    weights, losses = np.broadcast_to(weights, (ROWS, 8)), np.nan_to_num(WRONG + PRICES)
    chances = weights @ SETS * ~np.isnan(WRONG)
    ranking = np.argsort((chances * losses).sum(0) / chances.sum(0))
    expected = np.zeros((3, 2))
    for first, row, case in itertools.product(range(3), range(ROWS), range(8)):
        for arm in (first, *ranking):
            if SETS[case, arm] and not np.isnan(WRONG[row, arm]):
                expected[first] += weights[row, case] / ROWS * np.array([losses[row, arm], PRICES[row, arm]])
                break
    env = sj.Contextual(DATA, WRONG, awake=awake, prices=PRICES, order="given")
    np.testing.assert_allclose(env.single_models()[["loss", "spend"]].to_dataarray().T, expected, atol=1e-6)
    assert env.baselines()["best single model"] == pytest.approx(expected[:, 0].min())


def test_the_random_mix_is_the_best_at_its_spend():
    for _ in range(10):
        loss, spend = RNG.random(7), RNG.integers(5, size=7) / 4
        wanted = RNG.uniform(spend.min(), spend.max())
        best = linprog(loss, A_eq=[spend, np.ones(7)], b_eq=[wanted, 1]).fun
        assert SingleModels(loss, spend).mixed(wanted) == pytest.approx(best)


def test_baselines_follow_the_axes_that_they_depend_on():
    graph = sj.over("feedback", [None, sj.graphs.Full()])
    env = sj.Contextual(DATA, np.tile([0.5, 0.25], (ROWS, 1)), graph, prices=[0, sj.over("price", [0.5, 0.125])])
    found = env.baselines(env.single_models().spend.mean("arm"))
    assert found.price.values.tolist() == [0.5, 0.125]
    assert found.to_dataarray().values.tolist() == [[0.5, 0.375], [0.625, 0.4375]]
    assert sj.Contextual(DATA).baselines()["best single model"] == pytest.approx(26 / 40)


def test_each_row_has_its_own_prices_and_a_run_sums_those_that_it_pays():
    losses = pd.DataFrame(WRONG, columns=list("abc"))
    prices = pd.DataFrame(PRICES, columns=list("abc")).where(losses.notna()).iloc[:, ::-1]
    env = sj.Contextual(DATA, losses, awake=0.6, prices=prices, order="given")
    run = sj.rollout(sj.Uniform(), env.draw(), 0, horizon=ROWS, checkpoints="all", record=["action", env.spend])
    actions = np.asarray(run.recorded["action"])
    assert (actions < 0).any()
    for total, table in ((run.recorded["spend"], PRICES), (run.loss, WRONG + PRICES)):
        np.testing.assert_allclose(total, np.where(actions < 0, 0, table[range(ROWS), actions]).cumsum(), atol=1e-5)


@pytest.mark.slow
def test_the_figure_puts_a_learner_that_ignores_the_features_on_the_line_of_random_mixes():
    env = sj.Contextual(DATA, np.tile([0.5, 0.25], (ROWS, 1)), prices=[0, sj.over("price", [0.5, 0.125])])
    result = sj.simulate(sj.Uniform(), env, horizon=ROWS, seeds=4, record=[env.spend])
    for selection, prices in ((result, [0.5, 0.125]), (result.sel(price=0.125, learner="Uniform"), [0.125])):
        for ax, price in zip(sj.plot_spend(selection, env).axes, prices, strict=True):
            runs, _, mixes, level, _ = (line.get_xydata() for line in ax.lines)
            assert mixes.tolist() == [[0, 0.5], [price, 0.25]]
            np.testing.assert_allclose(runs[:, 1], np.interp(runs[:, 0], *mixes.T), atol=1e-6)
            np.testing.assert_allclose(level.sum(1), min(0.5, 0.25 + price))
    with pytest.raises(sj.InputError, match="differ in the axis 'price'"):
        sj.plot_spend(result.assign_coords(price=[1, 2]), env)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sj.Contextual(DATA, prices=PRICES[1:]), "40 rows and 3 arms"),
        (lambda: sj.Contextual(DATA, prices=[0, PRICES[:, 0], 1]), "regular array"),
        (lambda: sj.Contextual(DATA, prices=PRICES + WRONG), "prices must be finite"),
        (lambda: sj.Contextual(DATA, prices=sj.over("tariff", [PRICES, PRICES])).baselines(), "'tariff' need labels"),
        (
            lambda: sj.simulate(sj.UCB(), sj.Contextual(DATA), horizon=5, seeds=1, record=[sj.Contextual.spend]),
            "prices=",
        ),
    ],
)
def test_refusals(make, words):
    with pytest.raises(sj.InputError, match=words):
        make()
