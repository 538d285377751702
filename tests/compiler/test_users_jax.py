"""What users' code may ask of JAX gives JAX's own numbers when it is batched, or is refused in words."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random

import sleepjax as sj
from sleepjax.compiler.lanes import Lanes
from tests.compiler.random_programs import doubled
from tests.compiler.test_lanes import by_lanes, by_vmap

RUNS, ENV = 200, sj.Environment(sj.Bernoulli([0.2, 0.5, 0.6]))


def compared(function, keys, small=512):
    arrays = [keys, np.random.default_rng(0).uniform(0.05, 3, (RUNS, 40)).astype(np.float32)]
    ours = by_lanes(Lanes(RUNS, small), function, arrays, [True, True])
    return zip(ours, by_vmap(function, arrays, [True, True]), strict=True)


def common_draws(key, weights):
    first, second = random.split(random.fold_in(key, 7))
    chosen = random.categorical(first, weights), random.choice(second, 40, p=weights), random.randint(key, (), 0, 40)
    return *chosen, random.uniform(first, (2, 3)), random.normal(second, (5,)), weights.cumsum()


@pytest.mark.parametrize("generator", ["threefry2x32", pytest.param("unpartitionable", marks=pytest.mark.slow), "rbg"])
def test_random_numbers_are_jaxs_bit_for_bit(generator):
    with jax.threefry_partitionable(generator != "unpartitionable"):
        keys = random.split(random.key(0, impl="rbg" if generator == "rbg" else None), RUNS)
        for ours, theirs in compared(common_draws, keys):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("small", [0, 512])
def test_gamma_draws_are_jaxs(small):
    def draws(key, shapes):
        return random.gamma(key, shapes), random.loggamma(key, shapes.reshape(4, 10))

    for ours, theirs in compared(draws, random.split(random.key(0), RUNS), small):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=1e-5)


@sj.pytree
class Descent:
    """Plays the arm of the least estimate, which it fits by gradient steps."""

    rate: float = 0.1

    def init(self, problem):
        return jnp.zeros(problem.num_arms)

    def step(self, state, obs):
        slope = jax.grad(lambda x: (obs.last.seen * (doubled(x) - obs.last.losses) ** 2).sum())(state)
        state = state - self.rate * slope
        return state, (doubled(state) + 0.1 * random.normal(obs.key, state.shape)).argmin()


@pytest.mark.parametrize("wide", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_learner_with_its_own_gradients_keeps_the_fast_path_in_32_and_64_bits(wide):
    with jax.enable_x64(wide):  # The slow path's warning is an error in these tests.
        regret = sj.simulate([Descent()], ENV, horizon=300, seeds=32, checkpoints=1).regret
        trace = sj.rollout(Descent(), ENV.draw(), sj.run_key(0, 0, 5), horizon=300, checkpoints=1)
    assert trace.state.dtype == (np.float64 if wide else np.float32)
    assert float(regret.sel(seed=5).squeeze()) == pytest.approx(float(trace.regret[0]))
    assert regret.mean() < 50  # uniform play has 70


def test_rollout_refuses_a_gradient_and_another_kind_of_key():
    def regret(rate, key=0):
        return sj.rollout(Descent(rate), ENV.draw(), key, horizon=5, checkpoints=1).regret[0]

    for function in (regret, jax.jit(regret)):
        with pytest.raises(sj.InputError, match="cannot be differentiated"):
            jax.grad(function)(0.1)
    with pytest.raises(sj.InputError, match="default generator"):
        regret(0.1, random.key(0, impl="rbg"))
