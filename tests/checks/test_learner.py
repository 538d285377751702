import dataclasses
import datetime
import functools
import itertools
import random
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import sleepjax as sj

ENV = sj.Environment(sj.Bernoulli([0.2, 0.5, 0.8]), awake=0.6)
CALLS = 0
RNG = np.random.default_rng(0)


@sj.pytree
class FirstAwake:
    rate: float = 0.5

    def init(self, problem):
        return {"total": jnp.zeros(problem.num_arms)}

    def step(self, state, obs):
        return {"total": state["total"] + self.rate * obs.last.losses}, jnp.argmax(obs.awake)


def changed(step):
    return sj.pytree(type("Changed", (FirstAwake,), {"step": step, "__module__": __name__}))()


def counts_calls(self, state, obs):
    global CALLS
    CALLS += 1
    return state, jnp.argmax(obs.awake) + CALLS // 10**6


def remembers(self, state, obs, history=[]):  # noqa: B006
    history.append(obs.t)
    return state, jnp.argmax(obs.awake)


def sets_attribute(self, state, obs):
    object.__setattr__(self, "last", obs.t)
    return state, jnp.argmax(obs.awake)


def mutates(self, state, obs):
    state["total"] += obs.last.losses
    return state, jnp.argmax(obs.awake)


def noisy(draw):
    return lambda self, state, obs: (state, jnp.argmax(obs.awake * (1.0 + draw())))


def branches(self, state, obs):
    return state, 0 if obs.awake[0] else 1


def branches_on_setting(self, state, obs):
    return state, jnp.argmax(obs.awake) if self.rate > 0 else 0


def calls_host(self, state, obs):
    return state, io_callback(lambda awake: np.int32(awake.argmax()), jnp.int32(0), obs.awake, ordered=True)


def draws_on_host(self, state, obs):
    shape = jax.ShapeDtypeStruct((3,), jnp.float32)
    noise = jax.pure_callback(lambda _: RNG.random(3, np.float32), shape, obs.awake, vmap_method="sequential")
    return state, jnp.argmax(jnp.where(obs.awake, noise, -1))


def with_total(rule):
    return lambda self, state, obs: ({"total": rule(state["total"], obs)}, jnp.argmax(obs.awake))


def draws_by(choose):
    def step(self, state, obs):
        weights = jnp.exp(-4.0 * obs.t) * obs.awake
        return state, jnp.where(obs.awake.all(), choose(obs.key, weights / weights.sum()), obs.awake.argmax())

    return step


FAULTS = {
    "NaN chances": (draws_by(lambda key, chances: jax.random.choice(key, 3, p=chances)), "rests on a NaN in round 2"),
    "NaN logits": (
        draws_by(lambda key, chances: jax.random.categorical(key, jnp.log(chances))),
        "rests on a NaN.* do neither",
    ),
    "counter": (counts_calls, "impure.*'CALLS'"),
    "history": (remembers, "impure.*default argument"),
    "attribute": (sets_attribute, "mutates the learner"),
    "mutation": (mutates, "step mutates its state"),
    "numpy": (noisy(lambda: np.random.rand() > 2), "NumPy's global random"),
    "python": (noisy(lambda: random.random() > 2), "Python's global random"),
    "unseeded": (noisy(lambda: np.random.default_rng().random() > 2), "NumPy or Python random numbers"),
    "time": (noisy(lambda: time.time() < 0), "reads the time"),
    "unseeded RandomState": (noisy(lambda: np.random.RandomState().rand() > 2), "NumPy or Python random numbers"),
    "unseeded Random": (noisy(lambda: random.Random().random() > 2), "NumPy or Python random numbers"),
    "date": (noisy(lambda: datetime.datetime.now().year < 0), "reads the time"),
    "hidden": (noisy(itertools.count().__next__), "different computations"),
    "callback": (draws_on_host, "same keys give different actions"),
    "shape": (with_total(lambda total, obs: jnp.append(total, 0)), r"\['total'\] changes shape"),
    "dtype": (with_total(lambda total, obs: total.astype(jnp.int32)), "float32.* to int32"),
    "structure": (lambda self, state, obs: ((state,), 0), "changes structure"),
    "passing NaN": (with_total(lambda total, obs: jnp.full(3, 0.0) / (obs.t != 7)), r"\['total'\] is not finite.* 7\."),
    "infinity": (with_total(lambda total, obs: (total + 1) * 1e20), "not finite.* round 2"),
    "asleep": (lambda self, state, obs: (state, 0), "sleeping arm"),
    "range": (lambda self, state, obs: (state, jnp.where(obs.t > 99, 3, obs.awake.argmax())), "range in round 100"),
    "float action": (lambda self, state, obs: (state, 0.0), "one integer"),
    "jit": (branches, r"fails under jit: TracerBool.*\(in branches, line \d+"),
    "setting": (branches_on_setting, "fails under jit"),
    "vmap": (calls_host, "fails under vmap"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_named(fault):
    step, words = FAULTS[fault]
    with pytest.raises(sj.InputError, match=f"Changed fails check_learner(.|\n)*{words}"):
        sj.check_learner(changed(step), ENV)


def test_sound_learner_passes_on_the_default_environments():
    report = sj.check_learner(FirstAwake())
    assert report
    assert len(report.checked) == 3
    assert str(report).startswith("FirstAwake passes")


def test_register_dataclass_jax_random_and_cached_values_are_no_faults():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Drawing:
        @functools.cached_property
        def weights(self):
            return np.arange(3.0)

        def init(self, problem):
            return jnp.full(problem.num_arms, jnp.inf), 0

        def step(self, state, obs):
            logits = jnp.where(obs.awake, jax.nn.relu(self.weights), -jnp.inf)
            return (state[0].at[0].set(1), state[1] + 1), jax.random.categorical(obs.key, logits)

    assert sj.check_learner(Drawing(), ENV)


def test_a_nan_that_is_masked_or_tested_for_is_no_fault():
    def step(self, state, obs):
        ratio = obs.last.losses / obs.last.seen
        score = jnp.where(obs.last.seen, ratio, 0) + jnp.nan_to_num(ratio) + (obs.last.seen & (ratio > 0))
        return state, jnp.where(obs.awake, score, -1).argmax()

    assert sj.check_learner(changed(step), ENV)


def test_generators_with_a_seed_are_no_fault():
    def draw():
        return np.random.default_rng(0).random() + np.random.RandomState(0).rand() + random.Random(0).random()

    assert sj.check_learner(changed(noisy(draw)), ENV)


def test_a_pure_host_function_is_no_fault():
    def step(self, state, obs):
        shape = jax.ShapeDtypeStruct((), jnp.int32)
        return state, jax.pure_callback(
            lambda awake: np.int32(awake.argmax()), shape, obs.awake, vmap_method="sequential"
        )

    assert sj.check_learner(changed(step), ENV, horizon=2)


def test_a_clock_is_found_in_code_that_has_no_source_file():
    draw = eval("lambda: int(time.time()) < 0")
    assert "reads the time" in str(sj.check_learner(changed(noisy(draw)), ENV, raises=False))


def test_default_environments_find_what_a_bandit_hides():
    report = sj.check_learner(changed(lambda self, state, obs: (state, 0)), raises=False)
    assert not report
    assert "sleeping arm in round" in str(report)
    assert "On sleeping arms" in str(report)
    assert "On a bandit" not in str(report)


def test_environments_are_chosen_by_needs():
    report = sj.check_learner(sj.UCBABS())
    assert report.checked == ("abstention",)
    assert "only for sj.Abstention" in report.refused[0]
    with pytest.raises(sj.InputError, match="UCB-ABS cannot run"):
        sj.check_learner(sj.UCBABS(), ENV, raises=False)

    @sj.pytree
    class Impossible(FirstAwake):
        needs = sj.Needs(abstention=True, graph="known")

    assert not sj.check_learner(Impossible(), raises=False)


def test_what_is_not_a_learner():
    class Plain:
        init, step = FirstAwake.init, FirstAwake.step

    for learner, words in (Plain(), "must be a pytree"), (FirstAwake, "is a class"), (FirstAwake("x"), "sj.static"):
        assert words in str(sj.check_learner(learner, raises=False))
    with pytest.raises(sj.InputError, match="env must be"):
        sj.check_learner(FirstAwake(), ENV.draw())


def test_there_is_a_trial_with_features_in_which_nobody_sleeps():
    learner = sj.pytree(type("Awake", (FirstAwake,), {"needs": sj.Needs(features=True, all_awake=True)}))()
    assert sj.check_learner(learner).checked == ("contexts",)
