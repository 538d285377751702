"""Every exported learner, on every kind of environment."""

import functools
import zlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.experiments.names import learner_classes

K, T = 4, 300
MEANS = np.array([0.6, 0.2, 0.8, 0.4])
SETS = sj.AwakeSets([[0, 1, 2, 3], [0, 2], [3], []])
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (T, 2))
DATA = sj.Dataset(X, X[:, 0] > X[:, 1] ** 2)

LEARNERS = list(learner_classes().values())


@sj.pytree
class Blinking(sj.GraphProcess):
    def probabilities(self, key, t):
        return jnp.eye(K, dtype=bool) | (t % 3 == 0)


@sj.pytree
class Auction(sj.Game):
    num_arms: int = sj.static(default=K)
    bounded = censored = True

    def round(self, state, key, t):
        value, price = jax.random.uniform(key, (2,))
        bids = jnp.linspace(0, 1, K)
        graph = jnp.where((bids >= price)[:, None], bids[None] >= bids[:, None], bids[None] <= bids[:, None])
        return sj.Round(losses=(1 - (bids >= price) * (value - bids)) / 2, features=value[None], graph=graph)


class Kind(NamedTuple):
    env: Any
    sleeps: bool = False
    one_graph: bool = True
    bounded: bool = True
    features: bool = False
    delay: bool = False
    loopless: bool = False


# The parts of an environment are independent, so each kind varies all three.
KINDS = {
    "bandit": Kind(sj.Environment(sj.Bernoulli(MEANS))),
    "switching, weak stochastic graph": Kind(
        sj.Environment(
            sj.Switching([MEANS, 1 - MEANS], period=50), sj.graphs.Stochastic(sj.graphs.RevealingArm(), 0.6)
        ),
        loopless=True,
    ),
    "random walk, graph process": Kind(sj.Environment(sj.RandomWalk(K), Blinking()), one_graph=False),
    "table, random graph, independent waking": Kind(
        sj.Environment(sj.Table(RNG.random((T, K))), sj.graphs.ErdosRenyi(0.5), 0.5, comparator="ranking"), sleeps=True
    ),
    "Gaussian, awake table": Kind(
        sj.Environment(sj.Gaussian(MEANS), sj.graphs.Ring(), RNG.random((T, K)) < 0.5), sleeps=True, bounded=False
    ),
    "dependent, graph for each set": Kind(
        sj.Environment(sj.Bernoulli(RNG.random((4, K))), [sj.graphs.Star(), None, np.zeros((K, K)), None], SETS),
        sleeps=True,
        one_graph=False,
    ),
    "delay, awake sets": Kind(
        sj.Environment(sj.Bernoulli(MEANS), sj.graphs.Ring(), SETS, delay=3), sleeps=True, delay=True
    ),
    "game with features": Kind(Auction(), one_graph=False, features=True),
    "factored abstention": Kind(sj.Abstention(DATA, 0.3, sj.experts.Hyperplanes(2, rings=3))),
    "unfactored abstention": Kind(sj.Abstention(DATA, 0.3, sj.experts.FromScores(list(X.T), [0.1, 0.5]), replay=True)),
}


def refusals(learner, kind):
    """Words from each reason for which the pairing is undefined."""
    needs, abstention = learner.needs, isinstance(kind.env, sj.Abstention)
    told_graph = needs.graph == "known" or (needs.analysis and not needs.abstention)
    reasons = {
        "only for sj.Abstention": needs.abstention and not abstention,
        "needs a feedback graph": abstention and (needs.graph not in (None, "chances") or told_graph),
        r"needs losses in \[0, 1\]": needs.bounded and not kind.bounded,
        "beforehand": told_graph and not kind.one_graph,
        "every arm to be awake": needs.all_awake and (needs.view == "sleeping" if abstention else kind.sleeps),
        "needs features": needs.features and not (kind.features or abstention),
        "lacks a self-loop": needs.self_loops and kind.loopless,
        "delay of 3 rounds": kind.delay and not needs.delay,
    }
    return [words for words, holds in reasons.items() if holds]


def test_learners_are_found_and_labelled_apart():
    assert {sj.UCB, sj.AUERN, sj.UCBABS, sj.OTCG, sj.Thompson} <= set(LEARNERS)
    assert len({cls().label for cls in LEARNERS}) == len(LEARNERS)


def pairings():
    """Each pairing that runs must be compiled, so all are marked slow but one for about every third learner."""
    for cls in LEARNERS:
        index = zlib.crc32(cls.__name__.encode())  # so that a new learner does not move the others' cases
        running = [name for name, kind in KINDS.items() if not refusals(cls(), kind)]
        for name in KINDS:
            slow = name in running and (index % 3 or name != running[index % len(running)])
            yield pytest.param(cls, name, id=f"{cls.__name__}-{name}", marks=pytest.mark.slow if slow else ())


@pytest.mark.parametrize(("cls", "kind"), list(pairings()))
def test_pairing_passes_or_is_refused_by_name(cls, kind):
    learner, kind = cls(), KINDS[kind]
    if reasons := refusals(learner, kind):
        with pytest.raises(sj.InputError, match=f"{learner.label} cannot run .*({'|'.join(reasons)})"):
            sj.check_learner(learner, kind.env, horizon=T)
    else:
        assert sj.check_learner(learner, kind.env, horizon=T)


# A bad arm that seldom wakes; two arms that are played only while the best sleeps; and a best arm that seldom wakes.
UNEQUAL = sj.Environment(
    sj.Bernoulli([0.3, 0.5, 0.9]),
    sj.over(
        "graph",
        {"bandit": np.eye(3) / 1.001, "side": [[1, 0.5, 0], [0, 1, 0.5], [0.5, 0, 1]], "full": np.ones((3, 3)) / 1.001},
    ),
    sj.over("awake", {"rare": [0.7, 0.99, 0.2], "behind": [0.85, 0.99, 0.98], "reversed": [0.2, 0.5, 0.99]}),
)
FORGETFUL = sj.SlidingWindowUCB, sj.DiscountedUCB, sj.Exp3S  # which never stop exploring
SLEEPERS = [cls for cls in LEARNERS if cls not in FORGETFUL and not refusals(cls(), Kind(UNEQUAL, sleeps=True))]


@pytest.mark.parametrize(
    "cls",
    [pytest.param(cls, marks=() if cls is sj.Exp3 else pytest.mark.slow) for cls in SLEEPERS],
    ids=lambda cls: cls.__name__,
)
def test_regret_flattens_under_unequal_availability(cls):
    """Ranking the last two arms wrongly would cost at least 0.02 a round."""
    regret = sj.simulate([cls()], UNEQUAL, horizon=40_000, seeds=7, checkpoints=[20_000, 40_000]).regret
    late = regret.diff("t").mean("seed") / 20_000
    assert (late > 0.02).all() if cls is sj.Uniform else (late < 0.007).all()


def assert_lowers_for_accelerators(learner, env, monkeypatch):
    """Lowering raises for an operation that a platform lacks, and tracing for a change of type that is implicit."""
    # A horizon of its own keeps this trace, which takes the accelerators' branches, out of the other tests' caches.
    run = jax.vmap(functools.partial(sj.rollout, learner, env.draw(), horizon=T - 1, checkpoints=3))
    keys = jax.random.split(jax.random.key(0), 2)
    monkeypatch.setattr("sleepjax.protocol.windows.loops_are_cheap", lambda: False)
    monkeypatch.setattr("sleepjax.engine.rollout._platform_of", lambda _: "gpu")
    with jax.numpy_dtype_promotion("strict"):
        traced = jax.jit(lambda keys: run(keys).regret).trace(keys)
        code = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "callback" not in code


@pytest.mark.slow
@pytest.mark.parametrize("cls", LEARNERS, ids=lambda cls: cls.__name__)
def test_lowers_for_accelerators_with_strict_types(cls, monkeypatch):
    names = "table, random graph, independent waking", "switching, weak stochastic graph", "factored abstention"
    env = next(KINDS[name].env for name in names if not refusals(cls(), KINDS[name]))
    assert_lowers_for_accelerators(cls(), env, monkeypatch)


@pytest.mark.parametrize(
    ("scores", "error", "words"),
    [
        (lambda losses: jax.scipy.linalg.schur(jnp.diag(losses))[0][0], NotImplementedError, "schur"),
        (lambda losses: losses + jnp.arange(K), ValueError, "promotion"),
    ],
    ids=["only on a CPU", "implicit promotion"],
)
def test_a_learner_that_does_not_lower_for_accelerators_is_found(scores, error, words, monkeypatch):
    @sj.pytree
    class Unportable:
        def init(self, problem):
            return ()

        def step(self, state, obs):
            return state, scores(obs.last.losses).argmin()

    with pytest.raises(error, match=words):
        assert_lowers_for_accelerators(Unportable(), KINDS["bandit"].env, monkeypatch)


@pytest.mark.parametrize(
    "cls", [cls for cls in LEARNERS if cls is not sj.SlidingWindowUCB], ids=lambda cls: cls.__name__
)
def test_another_horizon_needs_no_new_program(cls):
    """SW-UCB's default window, and so the shape of its state, follows from the horizon."""
    names = "switching, weak stochastic graph", "game with features", "factored abstention"
    env = next(KINDS[name].env for name in names if not refusals(cls(), KINDS[name]))
    short, long = Sweep(cls(), env, horizon=sj.over("horizon", [T, 77_777]), seeds=1).traced
    assert short.computation == long.computation
