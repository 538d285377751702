"""The adversarial baselines beside plain NumPy loops, and their reductions to each other."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import sleepjax as sj
from sleepjax.learners.adversarial.sleeping_exp3 import average_chance
from sleepjax.learners.adversarial.tsallis_inf import tsallis_distribution
from sleepjax.protocol.randomness import uniform
from tests.learners.graph_references import PlainEstimates
from tests.replay import watch

K, T = 5, 400
LOSSES = sj.Bernoulli([0.6, 0.2, 0.5, 0.8, 0.4])
AWAKE = [0.5, 0.4, 0.6, 0.3, 0.5]  # nobody is awake in 4% of rounds
GRAPH = np.maximum(np.eye(K), np.random.default_rng(0).choice([0, 0.3, 0.8], (K, K)))
SLEEPY = sj.Environment(LOSSES, GRAPH, AWAKE)


def softmax(estimates, eta, awake):
    return special.softmax(np.where(awake, -eta * estimates, -np.inf)) if awake.any() else np.zeros(len(awake))


def assert_drawn_from(play, step, index=0, action=None):
    """The action is where the round's random number falls when the probabilities are laid end to end."""
    action = step.action if action is None else action
    if not play.any():
        assert action == -1
        return
    chance = float(chance_in_round(step.obs.key, index))
    assert play[action] > 0
    assert play[:action].sum() - 1e-3 <= chance <= play[: action + 1].sum() + 1e-3


@jax.jit
def chance_in_round(words, index):
    return uniform(jax.random.wrap_key_data(words), index)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4)


def test_exp3_follows_a_plain_loop():
    estimates, eta = PlainEstimates(K), np.sqrt(2 * np.log(K) / (K * T))
    for step in watch(sj.Exp3(), SLEEPY, T):
        assert_close(step.state.estimates.pairs.leads.total, estimates.pairs.leads)
        play = softmax(estimates.among(step.obs.awake), eta, step.obs.awake)
        assert_drawn_from(play, step)
        if step.action >= 0:
            terms = (np.arange(K) == step.action) * step.feedback.losses / play[step.action]
            estimates.add(terms, play, step.obs.awake)


@pytest.mark.parametrize("eta", [0.02, 30.0])  # the larger makes the kept weights fade and be scaled up again
def test_exp3_on_many_arms_draws_from_the_weights_of_its_estimates(eta):
    size = 41  # in three columns, of which one is shorter
    estimates, order = np.zeros(size), np.argsort(np.arange(size) % 3, stable=True)
    for step in watch(sj.Exp3(eta), sj.Environment(sj.Bernoulli(np.linspace(0.5, 0.9, size))), T):
        assert_close(step.state.estimates.value, estimates)
        play = softmax(step.state.estimates.value.astype(float), eta, step.obs.awake)
        assert_drawn_from(play[order], step, action=order.tolist().index(step.action))
        assert step.state.chance == pytest.approx(play[step.action], rel=2e-3)
        estimates[step.action] += step.feedback.loss / step.state.chance


def test_hedge_follows_a_plain_loop():
    table = np.random.default_rng(1).random((T, K)) * [1, 0.5, 1, 0.8, 1]
    totals = PlainEstimates(K)
    for step in watch(sj.Hedge(), sj.Environment(sj.Table(table), awake=AWAKE, comparator="ranking"), T):
        assert_close(step.state.totals.pairs.leads.total, totals.pairs.leads)
        play = softmax(totals.among(step.obs.awake), np.sqrt(2 * np.log(K) / T), step.obs.awake)
        assert_drawn_from(play, step)
        totals.add(table[step.t - 1], np.ones(K), step.obs.awake)


@pytest.mark.parametrize("told", ["known", "after"])
def test_exp3_set_follows_a_plain_loop(told):
    estimates = PlainEstimates(K)
    for step in watch(sj.Exp3SET(0.05, graph=told), SLEEPY, T):
        assert_close(step.state.estimates.pairs.leads.total, estimates.pairs.leads)
        play = softmax(estimates.among(step.obs.awake), 0.05, step.obs.awake)
        assert_drawn_from(play, step)
        graph = GRAPH if told == "known" else step.feedback.graph
        terms = [
            step.feedback.losses[arm] / (play @ graph[:, arm]) if step.feedback.seen[arm] else 0 for arm in range(K)
        ]
        estimates.add(np.array(terms), play @ graph, step.obs.awake)


@pytest.mark.parametrize(
    ("graph", "alpha"),
    [
        (sj.graphs.Cliques(2), 2),
        (sj.graphs.Stochastic(sj.graphs.Cliques(2), 0.25), 8),
        (sj.graphs.RevealingArm(), K),
        (np.zeros((K, K)), K),
    ],
)
def test_exp3_set_takes_its_rate_from_the_graph(graph, alpha):
    learner = sj.Exp3SET()
    problem = sj.Environment(LOSSES, graph).draw(0, 0).referee(learner.needs, T).problem
    assert learner.init(problem).eta == pytest.approx(np.sqrt(2 * np.log(K) / (alpha * T)))


@pytest.mark.parametrize("told", ["known", "after"])
def test_exp3_ix_follows_a_plain_loop(told):
    estimates, moments = PlainEstimates(K), 0
    for step in watch(sj.Exp3IX(graph=told), SLEEPY, T):
        rate = np.sqrt(np.log(K) / (K + moments))
        play = softmax(estimates.among(step.obs.awake), rate, step.obs.awake)
        assert_close(step.state.play, play)
        assert_drawn_from(play, step)
        chances = play @ (GRAPH if told == "known" else step.feedback.graph)
        unbiased = step.feedback.losses / np.where(chances > 0, chances, 1)
        estimates.add(step.feedback.losses / (chances + rate), chances, step.obs.awake, unbiased)
        moments += (play / (chances + rate)).sum()


def solve_tsallis(estimates, eta):
    gaps = np.asarray(estimates, float) - np.min(estimates)
    low, high = -2.1 * np.sqrt(len(gaps)) / eta, -1.9 / eta
    x = optimize.brentq(lambda x: (4 / (eta * (gaps - x)) ** 2).sum() - 1, low, high, xtol=1e-14)
    return 4 / (eta * (gaps - x)) ** 2


@pytest.mark.parametrize(("estimator", "rate"), [("importance-weighted", 2), ("reduced-variance", 4)])
def test_tsallis_inf_follows_a_plain_loop(estimator, rate):
    estimates = PlainEstimates(K, caution=0.25)
    for step in watch(sj.TsallisINF(estimator), SLEEPY, T):
        eta, awake, play = rate / np.sqrt(step.t), step.obs.awake, np.zeros(K)
        if awake.any():
            play[awake] = solve_tsallis(estimates.among(awake)[awake], eta)
        assert_close(step.state.play, play)
        assert_drawn_from(play, step)
        terms = 0.5 * (play >= eta**2 * (1 - 1e-9)) * (estimator == "reduced-variance")
        if (arm := step.action) >= 0:
            terms[arm] += (step.feedback.losses[arm] - terms[arm]) / play[arm]
        estimates.add(terms, play, awake)


@pytest.mark.parametrize("size", [1, 2, 7, 54, 2980])  # the most arms for each of several counts of Newton steps
def test_the_tsallis_normaliser_is_solved_to_float_precision(size):
    rng = np.random.default_rng(size)
    one_leader = np.geomspace(0.01, 10 * size**0.5, 150)[:, None] * (np.arange(size) > 0)
    scattered = rng.random((100, size)) ** rng.uniform(0.05, 4, (100, 1)) * np.geomspace(0.1, 1e4, 100)[:, None]
    cases = np.concatenate([one_leader, scattered]).astype(np.float32)
    ours = jax.jit(jax.vmap(lambda estimates: tsallis_distribution(estimates, 2.0)))(cases)
    np.testing.assert_allclose(ours, [solve_tsallis(case, 2.0) for case in cases], rtol=3e-6)


def enumerated_chance(estimates, eta, availability, arm):
    sets = np.array([awake for awake in itertools.product([False, True], repeat=len(estimates)) if awake[arm]])
    likelihoods = np.where(sets, availability, 1 - availability).prod(1)
    return likelihoods @ special.softmax(np.where(sets, -eta * estimates, -np.inf), axis=1)[:, arm]


@pytest.mark.parametrize("constants", ["practical", "theory"])
def test_sleeping_exp3_follows_a_plain_loop(constants):
    size, horizon = 2, 1500  # so that the theory's lambda falls below 1
    estimates, wakings, eta, x = np.zeros(size), 0, np.sqrt(np.log(size) / (size * horizon)), 2 * np.log(horizon)
    env = sj.Environment(sj.Bernoulli([0.6, 0.4]), awake=[0.4, 0.8])
    for step in watch(sj.SleepingExp3(constants=constants), env, horizon):
        assert_close(step.state.estimates.total, estimates)
        assert_drawn_from(softmax(estimates, eta, step.obs.awake), step)
        t, arm, wakings = step.t, step.action, wakings + step.obs.awake
        slack = min(1, 2 * size * np.sqrt(2 * x / t) + 8 * size * x / (3 * t))
        slack = slack if constants == "theory" else np.sqrt(np.log(size) / (size * t)) / 2
        if arm >= 0:
            estimates[arm] += step.feedback.loss / (enumerated_chance(estimates, eta, wakings / t, arm) + slack)
    assert slack < 0.9


def test_the_quadrature_matches_the_sum_over_awake_sets():
    rng, integrate = np.random.default_rng(2), jax.jit(average_chance)
    for scale in np.geomspace(0.01, 1e4, 200):
        estimates = (scale * rng.random(8)).astype(np.float32)
        availability, arm = rng.choice([0.001, 0.3, 0.7, 0.99, 1], 8).astype(np.float32), rng.integers(8)
        exact = enumerated_chance(estimates.astype(float), 1, availability.astype(float), arm)
        assert abs(integrate(estimates, jnp.float32(1), availability, arm) - exact) <= 1e-4 * exact + 1e-9


def test_the_quadrature_holds_for_many_arms():
    chance = average_chance(jnp.zeros(2000), jnp.float32(1), jnp.full(2000, 0.3), jnp.int32(7))
    assert chance == pytest.approx(1 / 2000, rel=1e-4)


def test_exp3_abs_follows_the_dense_rule():
    rng = np.random.default_rng(3)
    features = rng.normal(size=(300, 3))
    data = sj.Dataset(features, features[:, 0] + rng.normal(size=300) > 0)
    env = sj.Abstention(data, cost=0.3, experts=sj.experts.Hyperplanes(6, rings=4))
    estimates, eta, labels = np.zeros(24), np.sqrt(2 * np.log(24) / (1.09 * T)), 0
    for step in watch(sj.Exp3ABS(), env, T):
        assert_close(step.state.weights.estimates.ravel(), estimates)
        play, predicts = special.softmax(-eta * estimates), np.repeat(step.obs.accepts, 6)
        function, member = divmod(step.action, 6)
        grid = play.reshape(4, 6)
        assert_drawn_from(grid.sum(1), step, 0, function)
        assert_drawn_from(grid[function] / grid[function].sum(), step, 1, member)
        estimates[~predicts] += 0.3
        if predicts[step.action]:
            estimates[predicts] += step.feedback.losses[predicts] / play[predicts].sum()
            labels += 1
    assert 0.1 * T < labels < 0.9 * T


@pytest.mark.parametrize("learner", [sj.Hedge(), sj.Exp3(), sj.TsallisINF()], ids=lambda learner: learner.label)
def test_the_baselines_choose_among_all_experts_under_abstention(learner):
    features = np.random.default_rng(3).normal(size=(50, 3))
    env = sj.Abstention(sj.Dataset(features, features[:, 0] > 0), 0.3, sj.experts.Hyperplanes(6, rings=4))
    problem = env.draw().referee(learner.needs, T).problem
    assert problem.all_awake and problem.num_arms == 24


@pytest.mark.parametrize("awake", [None, AWAKE])
@pytest.mark.parametrize(("graph", "other"), [(sj.graphs.Bandit(), sj.Exp3()), (sj.graphs.Full(), sj.Hedge())])
@pytest.mark.slow
def test_exp3_set_is_exp3_on_self_loops_and_hedge_on_the_complete_graph(graph, other, awake):
    env = sj.Environment(LOSSES, graph, awake)
    ours, theirs = ([step.action for step in watch(learner, env, T)] for learner in (sj.Exp3SET(), other))
    assert ours == theirs


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sj.Hedge(-1), "eta"),
        (lambda: sj.Exp3SET(float("nan")), "eta"),
        (lambda: sj.Exp3ABS(1e60), "eta"),
        (lambda: sj.Exp3IX(graph="before"), "graph"),
        (lambda: sj.TsallisINF("reduced"), "reduced-variance"),
        (lambda: sj.SleepingExp3(constants="paper"), "constants"),
        (lambda: sj.simulate(sj.Exp3ABS(), SLEEPY, horizon=10, seeds=1), "only for sj.Abstention"),
        (lambda: sj.simulate(sj.Exp3IX(), sj.Environment(sj.Gaussian([0, 1])), horizon=10, seeds=1), r"\[0, 1\]"),
    ],
)
def test_bad_input_is_refused_by_name(make, cause):
    with pytest.raises(sj.InputError, match=cause):
        make()
