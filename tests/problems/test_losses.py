"""Losses and regret mean what they say: gaps, users' own losses, and means that float32 would blur."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.problems.bandit.losses import is_arm_by_arm
from tests.problems.probe import assert_cumulative, assert_frequency, probe

T, RNG = 300, np.random.default_rng(0)
AWAKE = np.c_[np.ones(T, bool), RNG.random((T, 2)) < [0.1, 0.5]]
CELLS = np.array([0.2, 0.9, 0.1])


@pytest.mark.parametrize("filler", [0, 999, np.nan, None])
def test_whatever_fills_a_sleeping_arms_cell_means_nothing(filler):
    table, awake = np.where(AWAKE, CELLS, np.nan if filler is None else filler), None if filler is None else AWAKE
    run = probe(sj.Environment(sj.Table(table), sj.graphs.Full(), awake, comparator="ranking"), T, bounded=True)
    np.testing.assert_array_equal(run.awake, AWAKE[:-1])
    np.testing.assert_allclose(run.losses, CELLS * AWAKE[:-1], rtol=1e-6)
    assert_cumulative(run.regret, CELLS[run.action] - np.where(AWAKE[:-1, 2], 0.1, 0.2))


def test_gaps_and_random_availability_combine():
    run = probe(sj.Environment(sj.Table(np.where(AWAKE, CELLS, np.nan)), awake=0.6, comparator="ranking"), T)
    assert not (run.awake & ~AWAKE[:-1]).any()
    assert_frequency(run.awake, 0.6, AWAKE[:-1])
    np.testing.assert_array_equal(run.region, run.awake @ [1, 2, 4])
    assert_cumulative(run.loss, np.where(run.action < 0, 0, CELLS[run.action]))


@sj.pytree
class Ordinary(sj.Losses):
    """Its state and its noise are drawn as any JAX code would draw them."""

    num_arms: int = sj.static(default=3)

    def start(self, key):
        return 0

    def advance(self, state, key, t):
        return jax.random.uniform(key, ())

    def expected(self, state, t, region):
        return jnp.full(3, state)

    def sample(self, means, key, arms):
        return jax.random.uniform(key, jnp.shape(means)) < means


def test_a_users_losses_are_drawn_once_and_apart_from_their_state():
    run = probe(sj.Environment(Ordinary(), sj.graphs.Full()), T)
    assert_frequency(run.losses, 0.5)
    assert_cumulative(run.loss, run.losses[np.arange(T - 1), run.action])


@sj.pytree
class Halved(sj.Bernoulli):
    def sample(self, means, key, arms):
        return super().sample(means, key, arms) / 2


@sj.pytree
class Lofty(sj.Losses):
    num_arms: int = sj.static(default=2)
    bounded: bool = sj.static(default=False)

    def expected(self, state, t, region):
        return jnp.array([1e7, 1e7 + 0.5])


@pytest.mark.parametrize(
    ("losses", "words"), [(Halved([0.5, 0.9]), "`binary`"), (Lofty(bounded=True), "`bounded`"), (Lofty(), "float32")]
)
def test_a_users_losses_are_watched(losses, words):
    with pytest.raises(sj.RunError, match=words):
        sj.rollout(sj.Uniform(), sj.Environment(losses).draw(), 0, horizon=20, checkpoints=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sj.Gaussian([1e7, 1e7 + 0.5]),
        lambda: sj.Gaussian([0, 1e7, 1e7 + 1]),
        lambda: sj.Gaussian([100, 100 + 1e-5, 101], sd=1e-4),
        lambda: sj.Gaussian(sj.RandomMeans(3, 1e7, 1e7 + 1)),
        lambda: sj.Bernoulli([0.5, 0.5 + 1e-9]),
        lambda: sj.Switching([[0.1, 0.9], [0.5, 0.5 + 1e-9]], period=5),
        lambda: sj.Table(1e7 + RNG.random((9, 2))),
    ],
)
def test_means_that_would_lose_their_gap_are_refused(make):
    with pytest.raises(sj.InputError, match="float32"):
        sj.Environment(make())


def test_means_that_keep_their_gap_are_not():
    for losses in sj.Bernoulli([0.3, 0.1 + 0.2]), sj.Gaussian([1e7, 2e7]), sj.Bernoulli(RNG.random(10**5)):
        assert sj.Environment(losses).draw(analyse=False).num_arms == losses.num_arms


BY_INDEX = [
    sj.Bernoulli(np.linspace(0.3, 0.7, 70)),
    sj.Gaussian(np.zeros(5), sd=np.arange(1, 6)),
    sj.Table(np.eye(5)),
]


def test_every_sample_that_is_marked_arm_by_arm_is_tried():
    def marked(cls):
        own = {cls.sample} if cls.__module__.startswith("sleepjax.") and is_arm_by_arm(cls) else set()
        return own.union(*map(marked, cls.__subclasses__()))

    assert marked(sj.Losses) == {type(losses).sample for losses in BY_INDEX}


@pytest.mark.parametrize("losses", BY_INDEX, ids=lambda losses: type(losses).__name__)
def test_an_arm_alone_loses_what_it_would_among_all(losses):
    @jax.jit
    def both_ways(key):
        means, arms = jnp.asarray(losses.expected(None, jnp.int32(1), None)), jnp.arange(losses.num_arms)
        return jax.vmap(losses.sample, (0, None, 0))(means, key, arms), losses.sample(means, key, arms)

    np.testing.assert_allclose(*both_ways(jax.random.key(0)), rtol=1e-6)
