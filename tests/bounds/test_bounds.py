import functools
import itertools
import math

import numpy as np
import pytest
from matplotlib import pyplot as plt

import sleepjax as sj
from sleepjax.bounds.sleeping import Coverings, within_clique

T = 20_000
LOG = math.log(T)
LONG = 100_000  # enough rounds for uniform play to break the bounds
MEANS = [0.6, 0.2, 0.8, 0.4]
RUNS = ["draw", "seed"]


def bandit(means=MEANS, graph=None, awake=None, **options):
    return sj.Environment(sj.Bernoulli(means), graph, awake, **options)


@pytest.fixture(scope="module")
def swept():
    graph = sj.graphs.ErdosRenyi(sj.over("density", [0.0, 0.5, 1.0]))
    env = bandit(sj.RandomMeans(4), graph, 0.8)
    options = {"draws": [1, 4, 5], "seeds": 8, "key": 7, "checkpoints": 40, "record": ["pulls", "observations"]}
    return env, sj.simulate([sj.AUERN(), sj.UCBSLG()], env, horizon=T, **options)


def test_formulas_on_values_worked_out_by_hand():
    assert float(sj.bounds.auer_n(bandit(), T)) == pytest.approx(40 * LOG * 15 + 4 * 1.2)
    assert float(sj.bounds.sleeping_lower(sj.instances.sleeping_pairs(MEANS), T)) == pytest.approx(15 * LOG)
    assert float(sj.bounds.ucb_slg(bandit(), T)) == pytest.approx(20 * LOG * (5 + 2.5 + 1 / 0.6) + 12)
    # Gaps 0.4 and 0.5 are cheaper in one clique; an uncertain edge makes no clique.
    close = [0.1, 0.5, 0.6]
    assert float(sj.bounds.ucb_slg(bandit(close, sj.graphs.Full()), T)) == pytest.approx(20 * LOG * 0.5 / 0.16 + 8)
    unsure = sj.graphs.Stochastic(sj.graphs.Full(), 0.9, certain_loops=True)
    assert float(sj.bounds.ucb_slg(bandit(close, unsure), T)) == pytest.approx(20 * LOG * 4.5 + 8)
    assert float(sj.bounds.ucb_slg(sj.instances.dependent(), T)) == pytest.approx(20 * LOG * (5 + 1 / 0.7) + 12)


def test_theorem_3_counts_only_sets_that_can_occur():
    expected = sj.bounds.ucb_slg(bandit(awake=sj.AwakeSets([[0, 1], [0, 1, 2]])), T)
    assert sj.bounds.ucb_slg(bandit(awake=[1, 1, 0.5, 0]), T) == expected
    assert (
        sj.bounds.ucb_slg(bandit(awake=sj.AwakeSets([[0, 1], [2, 3], [0, 1, 2], []], [0.4, 0, 0.5, 0.1])), T)
        == expected
    )


def partitions(arms):
    if not arms:
        yield []
        return
    for rest in partitions(arms[1:]):
        yield [[arms[0]], *rest]
        for place in range(len(rest)):
            yield [*rest[:place], [arms[0], *rest[place]], *rest[place + 1 :]]


@pytest.mark.parametrize("density", [0.5, 0.8, 1.0])
def test_covering_is_the_least_of_all_partitions(density):
    rng = np.random.default_rng(0)
    for _ in range(5):
        gaps, edges = rng.uniform(0.2, 0.6, 6), rng.random((6, 6)) < density
        least = min(
            sum(gaps[part].max() / gaps[part].min() ** 2 for part in parts)
            for parts in partitions(list(range(6)))
            if all(edges[pair] for part in parts for pair in itertools.permutations(part, 2))
        )
        assert Coverings(gaps, edges).least(np.arange(6)) == pytest.approx(least)
        assert density < 1 or within_clique(gaps) == pytest.approx(least)


def test_many_arms_in_disjoint_cliques():
    gaps = np.random.default_rng(0).uniform(0.2, 0.6, 30)
    covering = Coverings(gaps, sj.graphs.to_matrix(sj.graphs.Cliques(5), num_arms=30))
    assert covering.least(np.arange(30)) == pytest.approx(sum(map(covering.least, np.arange(30).reshape(5, 6))))


def test_theorems_1_and_3_hold_for_their_learners_and_not_for_uniform_play():
    env = bandit(awake=[1, 0.8, 1, 1])
    result = sj.simulate([sj.AUERN(), sj.UCBSLG(), sj.Uniform()], env, horizon=LONG, seeds=2, checkpoints=1)
    for label, theorem in ("AUER-N", sj.bounds.auer_n), ("UCB-SLG", sj.bounds.ucb_slg):
        assert result.regret.sel(learner=label).max() < theorem(env, LONG) < result.regret.sel(learner="Uniform").min()


def test_measured_shares_tighten_theorem_1_where_there_are_edges(swept):
    env, result = swept
    regret = result.regret.mean("seed")
    plain, measured = sj.bounds.auer_n(env, result), sj.bounds.auer_n(env, result, measured=True)
    assert measured.dims == ("density", "draw", "t")
    assert (regret.sel(learner="AUER-N") <= measured).all()
    assert (measured <= plain * (1 + 1e-12)).all()
    assert (measured.sel(density=1, t=T) < 0.9 * plain.sel(density=1, t=T)).all()
    np.testing.assert_allclose(measured.sel(density=0, t=T), plain.sel(density=0, t=T))


def test_each_draw_gets_its_own_instance(swept):
    env, result = swept
    instance = bandit(sj.RandomMeans(4), sj.graphs.ErdosRenyi(0.5), 0.8).draw(7, 4)
    alone = sj.bounds.ucb_slg(bandit(instance.losses.means, instance.graph, 0.8), T)
    assert float(sj.bounds.ucb_slg(env, result).sel(density=0.5, draw=4, t=T)) == float(alone)
    assert float(sj.bounds.ucb_slg(env, result.sel(density=0.5, draw=4, t=T))) == float(alone)


def test_measured_shares_are_exact_with_every_round_and_err_upward_with_fewer():
    env = bandit(graph=sj.graphs.Ring())
    result = sj.simulate([sj.AUERN()], env, horizon=200, seeds=8, checkpoints="all", record=["pulls", "observations"])
    shares = (result.pulls / result.observations.clip(1)).max("t").mean("seed").values.ravel()
    exact = sj.bounds.auer_n(env, result, measured=True).sel(t=200).item()
    assert exact == pytest.approx(40 * math.log(200) * shares[[3, 0, 2]].sum() / 0.2 + 4.8)
    assert sj.bounds.auer_n(env, result.sel(t=[10, 200]), measured=True).sel(t=200).item() >= exact


def test_theorem_3_fails_with_the_printed_weights_and_holds_without():
    pairs = 20
    env = bandit([0.25, 0.75] * pairs, awake=sj.AwakeSets(np.arange(2 * pairs).reshape(pairs, 2)))
    result = sj.simulate([sj.UCBSLG()], env, horizon=LONG, seeds=2, checkpoints=20)
    bound, printed = sj.bounds.ucb_slg(env, result), sum((20 * math.log(LONG) / 0.5 + 4) / pairs for _ in range(pairs))
    assert bound.sel(t=LONG).item() == pytest.approx(pairs * printed)
    assert result.regret.sel(t=LONG).min() > 2 * printed
    assert (result.regret.mean("seed") <= bound).all()
    assert bound.sel(t=LONG) < LONG / 4  # the regret of uniform play


def test_theorem_4_fails_with_the_printed_weights_and_holds_without():
    # One predictor errs on three rows in four in each of 16 equally likely regions, where abstaining costs 1/4.
    regions, rows = 16, np.arange(16 * 512)
    predictions = np.tile(((rows + (rows % 4 > 0)) % 2)[:, None], regions)
    experts = sj.experts.FromPredictions(predictions, rows[:, None] // 512 == np.arange(regions), rows_per_region=1)
    env = sj.Abstention(sj.Dataset(rows, rows % 2), cost=0.25, experts=experts)
    result = sj.simulate([sj.UCBABS()], env, horizon=LONG, seeds=2, checkpoints=20)
    bound, printed = sj.bounds.ucb_abs(env, result), 20 * math.log(LONG) / 0.5 + 4
    assert bound.sel(t=LONG).item() == pytest.approx(regions * printed)
    assert result.regret.sel(t=LONG).min() > 2 * printed
    assert (result.regret.mean("seed") <= bound).all()
    assert bound.sel(t=LONG) < LONG / 4  # the regret of uniform play


def test_theorem_4_over_costs_and_hyperplanes():
    x = np.random.default_rng(0).normal(size=(400, 2))
    data = sj.Dataset(x, x[:, 0] > x[:, 1] ** 2 - 1)
    env = sj.Abstention(data, cost=sj.over("cost", [0.05, 0.5]), experts=sj.experts.Hyperplanes(5, rings=3))
    result = sj.simulate([sj.UCBABS()], env, horizon=T, draws=2, seeds=4, checkpoints=20)
    bound = sj.bounds.ucb_abs(env, result)
    assert (result.regret.mean("seed") <= bound).all()
    assert len(np.unique(bound.sel(t=T))) == 4


def test_theorem_2_rate_follows_regret_on_disjoint_pairs_but_not_on_overlapping_ones():
    means = np.linspace(0.05, 0.95, 8)
    overlapping = bandit(means, awake=sj.AwakeSets([[arm, arm + 1] for arm in range(7)]))
    env = sj.over("pairs", {"disjoint": sj.instances.sleeping_pairs(means), "overlapping": overlapping})
    result = sj.simulate([sj.AUERN()], env, horizon=10**6, seeds=4, checkpoints=[10**6])
    ratio = result.regret.mean(RUNS) / sj.bounds.sleeping_lower(env, result)
    assert 1.5 < ratio.sel(pairs="disjoint").item() < 5 * 4 / 7  # in the limit, beta ln t / gap for 4 of the 7 gaps
    assert ratio.sel(pairs="overlapping").item() < 1


@pytest.mark.parametrize("weighted", [False, True])
def test_graph_rates_take_the_best_threshold_at_every_round(weighted):
    graph = np.diag([1, 0.1, 0.05, 0.1])
    graph[0, 1:] = [0.9, 0.5, 0.7]
    times = 4 ** np.arange(15)
    found = [sj.graphs.best_threshold(graph, t, weighted=weighted) for t in times]
    assert {one.observability for one in found} == {"strong", "weak"}
    rate = (sj.bounds.otcg if weighted else sj.bounds.edge_catcher)(bandit(graph=graph), times)
    np.testing.assert_allclose(rate, [one.regret for one in found])
    assert sj.bounds.otcg(sj.instances.unobservable(), [10, 50]).values.tolist() == [10, 50]


def test_function_with_swept_horizon_is_overlaid():
    env = functools.partial(sj.instances.faulty_bandit, eps=sj.over("eps", [0.25, 0.5]), num_arms=4)
    result = sj.simulate([sj.UCB()], env, horizon=sj.over("horizon", [100, 400]), draws=2, seeds=2, checkpoints=5)
    rate = sj.bounds.edge_catcher(env, result)
    assert np.isnan(rate.sel(horizon=100, t=400)).all()
    np.testing.assert_allclose(sj.bounds.edge_catcher(env, sj.final(result)).sel(eps=0.25, draw=0), [40, 80])
    figure = sj.plot(result.sel(eps=0.25), x="horizon", bounds=rate)
    (line,) = [line for line in figure.axes[0].lines if line.get_label() == "EdgeCatcher (rate)"]
    np.testing.assert_allclose(line.get_ydata(), [40, 80])
    plt.close(figure)


def test_saved_result_is_overlaid_in_each_panel(swept, tmp_path):
    env, result = swept
    sj.save(result, tmp_path / "result.nc")
    bound = sj.bounds.ucb_slg(env, sj.load(tmp_path / "result.nc"))
    figure = sj.plot(result, bounds=[bound, sj.bounds.auer_n(env, result, measured=True)])
    ends = [line.get_ydata()[-1] for ax in figure.axes for line in ax.lines if line.get_label() == "Theorem 3"]
    np.testing.assert_allclose(ends, bound.sel(t=T).mean("draw"))
    plt.close(figure)


@pytest.mark.parametrize(
    ("bound", "env", "cause"),
    [
        ("auer_n", sj.instances.dependent(), "depend on the awake set"),
        ("auer_n", bandit([0.5, 0.1, 0.5]), "arms 0 and 2 tie"),
        ("auer_n", bandit(graph=sj.graphs.FaultyBandit(sj.over("eps", [1, 0.5]))), "reveals itself.*eps=0.5"),
        ("auer_n", sj.Environment(sj.Gaussian(MEANS)), r"in \[0, 1\]"),
        ("auer_n", bandit(comparator="region"), "comparator"),
        ("ucb_slg", sj.Environment(sj.RandomWalk(3)), "one distribution"),
        ("ucb_slg", bandit(awake=np.ones((T, 4), bool)), "one distribution"),
        ("ucb_slg", bandit(sj.RandomMeans(13), awake=0.5), r"2\^13"),
        ("ucb_abs", bandit(), "sj.Abstention"),
        ("sleeping_lower", bandit(graph=sj.graphs.Ring()), "side observations"),
        ("otcg", bandit(awake=0.9), "always awake"),
    ],
)
def test_broken_assumptions_are_refused(bound, env, cause):
    with pytest.raises(sj.InputError, match=cause):
        getattr(sj.bounds, bound)(env, T)


def test_wrong_results_are_refused(swept):
    env, result = swept
    with pytest.raises(sj.InputError, match="another environment"):
        sj.bounds.auer_n(bandit(), result)
    with pytest.raises(sj.InputError, match="record="):
        sj.bounds.auer_n(env, result.drop_vars("pulls"), measured=True)
    with pytest.raises(sj.InputError, match="Unknown learner"):
        sj.bounds.auer_n(env, result, measured="mine")
    with pytest.raises(sj.InputError, match="not averaged"):
        sj.bounds.auer_n(env, result.mean("draw"))
