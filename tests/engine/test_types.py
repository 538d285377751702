"""The types and shapes of what users' code returns, and the precision of its products."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax import rules

ENV = sj.Environment(sj.Bernoulli([0.0, 1.0]))


@sj.pytree
class Own:
    first: object = sj.static()
    play: object = sj.static()

    def init(self, problem):
        return self.first()

    def step(self, state, obs):
        return self.play(state, obs)


def regrets(learner, env=ENV, horizon=3):
    swept = sj.simulate(learner, env, horizon=horizon, seeds=1, checkpoints=1)
    return swept.regret.item(), sj.rollout(learner, env.draw(), 0, horizon=horizon, checkpoints=1).regret.item()


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (lambda: 0.5, int),
        (lambda: jnp.full((), 0.5), int),
        (lambda: 5, bool),
        (lambda: 300, jnp.uint8),
        (lambda: -1, jnp.uint32),
    ],
)
def test_a_first_state_that_its_later_type_cannot_hold_is_refused(first, later):
    with pytest.raises(sj.InputError, match="changes shape or type"):
        regrets(Own(first, lambda state, obs: (obs.t.astype(later), 0)))


def test_a_python_number_takes_a_type_that_holds_it():
    first, later = [2.0, 1, 2, 0.5], [int, bool, float, jnp.bfloat16]

    def play(state, obs):
        kept = jnp.array(list(map(jnp.equal, state, map(jnp.asarray, first, later))))
        return [jnp.zeros((), dtype) for dtype in later], kept.all() * 1

    assert regrets(Own(lambda: first, play)) == (1, 1)


def test_a_type_may_pass_from_one_leaf_to_the_next():
    learner = Own(lambda: (0, 0), lambda state, obs: ((state[1], state[1] + 0.25), (state[0] > 0) * 1))
    assert regrets(learner, horizon=5) == (3, 3)


def test_a_games_first_state_is_not_rounded():
    @sj.pytree
    class Halved(sj.Game):
        def start(self, key):
            return 0.5

        def round(self, state, key, t):
            return sj.Round(jnp.zeros(2) + state)

        def react(self, state, round, action):
            return action

    with pytest.raises(sj.InputError, match="Halved's state changes shape or type"):
        regrets(sj.Uniform(), Halved())


def lowest_in_all(state):
    """Arm 1 only if it is the lowest in every array."""
    return jnp.array([array.argmin() for array in state]).min()


def test_narrow_floats_are_played():
    steps = [jnp.array([2, 1], dtype) for dtype in (jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn)]

    def play(state, obs):
        return list(map(jnp.add, state, steps)), lowest_in_all(state)

    assert regrets(Own(lambda: list(map(jnp.zeros_like, steps)), play)) == (2, 2)


def test_a_setting_may_be_bfloat16():
    @sj.pytree
    class Prior:
        means: object

        def init(self, problem):
            return ()

        def step(self, state, obs):
            return state, self.means.argmin()

    assert regrets(Prior(jnp.array([2, 1], jnp.bfloat16))) == (3, 3)


@pytest.mark.parametrize("first", [jnp.zeros, lambda size, dtype: jnp.arange(size, dtype=dtype)])
@pytest.mark.parametrize(("size", "dtype"), [(2, jnp.bfloat16), (600, jnp.float32)])
def test_a_lasting_infinity_is_found_whatever_the_first_state(first, size, dtype):
    learner = Own(lambda: first(size, dtype), lambda state, obs: (state.at[1].set(jnp.inf), 0))
    with pytest.raises(sj.RunError, match=r"non-finite .* by round 3"):
        sj.simulate(learner, ENV, horizon=3, seeds=2)


@pytest.mark.parametrize("first", [lambda: jnp.full(2, jnp.inf), lambda: jnp.arange(2.0).at[0].set(jnp.inf)])
def test_an_infinity_that_was_there_at_the_start_is_no_fault(first):
    assert regrets(Own(first, lambda state, obs: (state + 1, 0))) == (0, 0)


@pytest.mark.parametrize("shape", [(5,), [5], (), (2, 3)])
@pytest.mark.parametrize("draw", [rules.normal, rules.uniform, lambda key, shape: rules.bernoulli(key, 0.5, shape)])
def test_a_shape_is_not_taken_for_an_index(draw, shape):
    with pytest.raises(sj.InputError, match=r"not a shape.*jnp.arange"):
        draw(jax.random.key(0), shape)


def test_several_coins_do_not_share_one_number():
    with pytest.raises(sj.InputError, match="an index each"):
        rules.bernoulli(jax.random.key(0), jnp.full(5, 0.5))
    assert 0 < rules.bernoulli(jax.random.key(0), jnp.full(50, 0.5), np.arange(50)).sum() < 50


@pytest.mark.parametrize(("chosen", "expected"), [(None, "HIGHEST"), ("bfloat16", "DEFAULT"), ("high", "HIGH")])
def test_products_have_full_precision_unless_the_user_chose_one(chosen, expected):
    found = []

    def play(state, obs):
        (product,) = jax.make_jaxpr(jnp.matmul)(state, state).eqns
        found.append(product.params["precision"][0].name)
        return state, 0

    learner = Own(lambda: jnp.eye(2), play)
    with jax.default_matmul_precision(chosen):
        regrets(learner), sj.Live(learner, 2, horizon=1).act(), sj.check_learner(learner, ENV, horizon=1)
    assert set(found) == {expected}


def test_static_settings_that_compare_equal_are_told_apart():
    @sj.pytree
    class Typed:
        setting: object = sj.static()

        def init(self, problem):
            return ()

        def step(self, state, obs):
            return state, int(isinstance(self.setting, float))

    result = sj.simulate({"int": Typed(1), "float": Typed(1.0)}, ENV, horizon=3, seeds=1, checkpoints=1)
    assert result.regret.values.ravel().tolist() == [0, 3]


def test_init_may_call_functions_with_rules_of_their_own():
    functions = jax.nn.relu, jax.checkpoint(jnp.abs), lambda x: jax.scipy.special.xlogy(x, 3.0)

    def first():
        return [function(jnp.array([5.0, 2.0])) for function in functions]

    assert regrets(Own(first, lambda state, obs: ([array + 1 for array in state], lowest_in_all(state)))) == (3, 3)
