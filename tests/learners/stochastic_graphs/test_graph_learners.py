"""What Exp3.G, EdgeCatcher and OTCG achieve through `simulate`, and what they refuse."""

import functools
import warnings

import jax
import numpy as np
import pytest

import sleepjax as sj
from benchmarks.graph_regret import held_out_graphs, sensor_graphs, typical_means

LEARNERS = [sj.Exp3G(), sj.EdgeCatcher(), sj.OTCG()]
SMALL = sj.Environment(sj.Bernoulli([0.9, 0.2, 0.6, 0.6]), graph=sj.graphs.Stochastic(sj.graphs.RevealingArm(), 0.6))


def mean_regret(learners, env, **options):
    return sj.simulate(learners, env, checkpoints=1, **options).regret.isel(t=-1).mean(["draw", "seed"])


@pytest.mark.slow
def test_defaults_halve_the_regret_of_uniform_play_and_are_sublinear():
    means = typical_means(10)
    graphs = {name: graph for name, graph in held_out_graphs().items() if name in ("sparse", "two hubs")}
    assert [sj.graphs.observability(graph) for graph in graphs.values()] == ["strong", "weak"]
    env = sj.Environment(sj.Bernoulli(means), graph=sj.over("graph", graphs))
    regret = sj.simulate(LEARNERS, env, horizon=200_000, seeds=4, checkpoints=[50_000, 200_000]).regret.mean("seed")
    assert (regret.sel(t=200_000) < (means.mean() - means.min()) * 200_000 / 2).all()
    assert (regret.sel(t=200_000) < regret.sel(t=50_000) * 4**0.8).all()


def assert_learns_at_rate(env, over, low, high, **options):
    """Where the gap shrinks at the rate itself, uniform play has the right exponent too. So it must also be beaten."""
    result = sj.simulate([*LEARNERS, sj.Uniform()], env, seeds=1, checkpoints=1, **options)
    ours, uniform = result.drop_sel(learner="Uniform"), result.sel(learner="Uniform")
    assert sj.fit_exponent(ours, over=over).exponent.between(low, high).all()
    assert (sj.final(ours).regret.mean("draw") < 0.8 * sj.final(uniform).regret.mean("draw")).all()


@pytest.mark.slow
@pytest.mark.parametrize(("instance", "low", "high"), [("strongly", 0.38, 0.62), ("weakly", 0.56, 0.78)])
def test_exponents_on_the_lower_bound_instances(instance, low, high):
    env = functools.partial(getattr(sj.instances, f"{instance}_observable"), num_arms=4, eps=0.5)
    assert_learns_at_rate(env, "horizon", low, high, horizon=sj.over("horizon", [2_000, 32_000]), draws=64)


@pytest.mark.slow
def test_regret_grows_like_the_inverse_root_of_eps_on_the_faulty_bandit():
    env = functools.partial(sj.instances.faulty_bandit, 32_000, num_arms=4)
    assert_learns_at_rate(env, "eps", -0.62, -0.38, horizon=32_000, axes={"eps": [0.04, 0.64]}, draws=32)


@pytest.mark.slow
def test_no_learner_finds_out_the_loss_of_an_arm_that_nothing_reveals():
    env = sj.instances.unobservable(num_arms=4, eps=0.5)
    assert (mean_regret(LEARNERS, env, horizon=2_000, draws=64, seeds=1) > 0.15 * 2_000).all()


@pytest.mark.slow
def test_all_three_learn_on_the_grenoble_sensors(data_dir):
    means = typical_means(50, gap=0.3)
    env = sj.Environment(sj.Bernoulli(means), graph=sj.over("graph", sensor_graphs(data_dir)))
    assert (mean_regret(LEARNERS, env, horizon=40_000, seeds=1) < (means.mean() - means.min()) * 40_000 / 2).all()


@pytest.mark.slow
def test_relabelling_the_arms_changes_no_distribution():
    ring = sj.graphs.to_matrix(sj.graphs.Ring(self_loops=False), num_arms=5)
    env = sj.Environment(sj.Bernoulli([0.5] * 5), graph=ring)
    result = sj.simulate(LEARNERS, env, horizon=600, seeds=1024, checkpoints=[2, 600], record=["pulls"])
    shares = result.pulls / result.t
    assert (abs(shares.mean("seed") - 0.2) < 4 * shares.std("seed") / 32).all()


@pytest.mark.slow
def test_otcg_commits_only_where_the_weak_rate_is_the_lower():
    """A costly arm reveals all, and the others see themselves with probability q."""
    graphs = {q: np.where(np.arange(10)[:, None] == 0, 0.5, q * np.eye(10)) for q in (0.002, 0.3, 0.5)}
    env = sj.Environment(sj.Bernoulli(typical_means(10)), sj.over("q", graphs))
    last = sj.final(sj.simulate([sj.OTCG()], env, horizon=100_000, seeds=8, checkpoints=1, record=["phase"]))
    classes = [sj.graphs.best_threshold(graph, 100_000, weighted=True).observability for graph in graphs.values()]
    assert classes == ["weak", "strong", "strong"]
    assert last.phase.mean(["learner", "draw", "seed"]).values.tolist() == [2, 1, 1]


def test_edge_catcher_is_not_misled_by_edges_that_often_miss_a_block():
    env = sj.Environment(sj.Bernoulli([0.6, 0.8]), graph=sj.graphs.FaultyBandit([1.0, 0.1]))
    assert mean_regret([sj.EdgeCatcher()], env, horizon=20_000, seeds=4) < 800


@sj.pytree
class Explorer(sj.Learner):
    """Plays the arm that the analysis says sees most."""

    needs = sj.Needs(graph="known", analysis=True)

    def init(self, problem):
        return (problem.analysis.cover * problem.analysis.dominating[0] * problem.graph.sum(1)).argmax()

    def step(self, state, obs):
        return state, state


@pytest.mark.slow
def test_any_learner_can_be_the_base():
    env = sj.Environment(sj.Bernoulli([0.2, 0.6, 0.9]), sj.graphs.Stochastic(sj.graphs.RevealingArm(arm=2), 0.6))
    learners = {"optimist": sj.EdgeCatcher(base=sj.AUERN()), "explorer": sj.EdgeCatcher(base=Explorer())}
    result = sj.simulate(learners, env, horizon=2000, seeds=2, checkpoints=1, record=["pulls", "switch_time"])
    last = result.isel(t=-1, draw=0)
    assert (last.pulls.sel(learner="explorer").isel(arm=0) == last.switch_time.sel(learner="explorer") / 3).all()
    assert (last.pulls.sel(learner="explorer").isel(arm=2) > 1500).all()
    assert (last.pulls.sel(learner="optimist").isel(arm=0) > 500).all()


@pytest.mark.parametrize("kind", [sj.EdgeCatcher, sj.OTCG])
@pytest.mark.slow
def test_theory_warns_and_stays_in_phase_one_while_practical_moves_on(kind):
    learner = kind(constants=sj.over("constants", ["practical", "theory"]))
    with pytest.warns(UserWarning, match="cannot end within the horizon of 2,001"):
        result = sj.simulate([learner], SMALL, horizon=2001, seeds=2, record=["phase", "threshold", "switch_time"])
    practical = result.sel(constants="practical")
    assert (result.phase.sel(constants="theory") == 1).all()
    assert (practical.phase == 1 + (practical.t > practical.switch_time.isel(t=-1))).all()
    assert (abs(practical.threshold.isel(t=-1) - 0.55) < 0.25).all()


@pytest.mark.parametrize("kind", [sj.EdgeCatcher, sj.OTCG])
def test_no_warning_where_the_first_phase_can_end(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for constants, horizon in ("theory", 10**8), ("practical", 10):
            jax.eval_shape(kind(constants=constants).init, sj.Problem(10, horizon, all_awake=True))


def test_a_note_says_when_the_constants_are_not_the_papers():
    for kind in sj.Exp3G, sj.EdgeCatcher, sj.OTCG, sj.SleepingExp3:
        assert (kind().note, kind(constants="theory").note) == ("practical constants", "")
    assert sj.OTCG(constants=sj.OTCGConstants.theory(rate=2)).note == "changed constants"
    assert sj.Exp3G(eta=0.1, gamma=0.1).note == ""


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sj.OTCG(constants="theroy"), "Did you mean 'theory'"),
        (lambda: sj.OTCG(constants=sj.EdgeCatcherConstants()), "sj.OTCGConstants"),
        (lambda: sj.OTCGConstants(confidence=0), "confidence"),
        (lambda: sj.EdgeCatcherConstants.theory(blocks=1), "Did you mean 'block'"),
        (lambda: sj.EdgeCatcherConstants(keep=float("nan")), "keep"),
        (lambda: sj.EdgeCatcher(check_every=0), "check_every"),
        (lambda: sj.EdgeCatcher(base=sj.FS()), "needs every loss"),
        (lambda: sj.EdgeCatcher(base=sj.Exp3G), "must be a learner"),
        (lambda: sj.Exp3G(gamma=2), "gamma"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(sj.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("learner", "env", "message"),
    [
        (sj.EdgeCatcher(), sj.Environment(sj.Bernoulli([0.3, 0.5]), awake=0.5), "EdgeCatcher.*arms sleep"),
        (sj.EdgeCatcher(), sj.Environment(sj.Bernoulli(np.full(501, 0.5))), "limited to 500"),
        (sj.OTCG(), sj.Environment(sj.Bernoulli(np.full(501, 0.5))), "limited to 500"),
    ],
)
def test_undefined_pairings_are_refused(learner, env, message):
    with pytest.raises(sj.InputError, match=message):
        sj.simulate([learner], env, horizon=10, seeds=1)


def test_edge_catcher_is_refused_where_its_base_would_be():
    env = sj.Environment(sj.Bernoulli([0.9, 0.2, 0.6]), sj.graphs.RevealingArm())
    with pytest.raises(sj.InputError, match=r"EdgeCatcher cannot run .* lacks a self-loop"):
        sj.simulate(sj.EdgeCatcher(base=sj.UCB()), env, horizon=100, seeds=1)
