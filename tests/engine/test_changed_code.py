"""Compiled code is reused exactly when the computation is the same, whatever has happened to the Python behind it."""

import contextlib
import dataclasses
import gc
import sys
import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import sleepjax as sj
from sleepjax.compiler import tracing
from tests.engine.helpers import compilations

ENV = sj.Environment(sj.Bernoulli([0.0, 0.25, 1.0]))
RUN = {"horizon": 8, "checkpoints": 1}
ARM = 0


def by_simulate(learner):
    return sj.simulate({"mine": learner}, ENV, seeds=1, **RUN).regret.item()


def by_rollout(learner):
    return sj.rollout(learner, ENV.draw(), 0, **RUN).regret.item()


def under_vmap(learner):
    return jax.vmap(lambda key: sj.rollout(learner, ENV.draw(), key, **RUN).regret)(jnp.arange(2))[1].item()


def under_jit(learner):
    return jax.jit(lambda key: sj.rollout(learner, ENV.draw(), key, **RUN).regret)(0).item()


def by_live(learner, kept=[]):  # noqa: B006
    kept.append(sj.Live(learner, 3, horizon=8))  # An earlier one's program may keep old arrays alive.
    return 8 * [0, 0.25, 1][kept[-1].act()]


def by_tune(learner):
    choice = sj.over("choice", {"mine": learner, "rival": Alternates()})
    return 2 if sj.tune({"best": choice}, ENV, seeds=1, horizon=8)["best"] is learner else 8


def after_estimate(learner):
    sj.estimate({"mine": learner}, ENV, seeds=1, **RUN)
    return by_simulate(learner)


@sj.pytree
class Plays:
    choose: object = sj.static()

    def init(self, problem):
        return ()

    def step(self, state, obs):
        return state, jnp.asarray(self.choose(obs), jnp.int32)


@sj.pytree
class Alternates:
    """Has a regret of 5, between those of arms 1 and 2."""

    def init(self, problem):
        return ()

    def step(self, state, obs):
        return state, 1 + obs.t % 2


def a_global(patch):
    return Plays(lambda obs: ARM), lambda arm: patch.setattr(sys.modules[__name__], "ARM", arm)


def a_mutable_setting(patch):
    class Setting(dict):
        def __call__(self, obs):
            return self["arm"]

    setting = Setting()
    return Plays(setting), lambda arm: setting.update(arm=arm)


def a_method(patch):
    return Plays(None), lambda arm: patch.setattr(Plays, "step", lambda _, state, obs: (state, jnp.int32(arm)))


def an_entry_of_an_array(patch):
    table = np.zeros(5000)
    return Plays(lambda obs: jnp.asarray(table)[2500 + 0 * obs.t]), lambda arm: table.put(2500, arm)


def a_patch_of_our_own_learner(patch):
    patch.setattr(sj.Uniform, "step", lambda _, state, obs: (state, jnp.int32(ARM)))
    return sj.Uniform(), a_global(patch)[1]


def a_reload_of_our_own_learner(patch):
    def reload(arm):
        patch.setattr(sj.Uniform.step, "__code__", eval(f"lambda _, state, obs: (state, obs.t * 0 + {arm})").__code__)

    return sj.Uniform(), reload


def a_32_bit_array(patch):
    table = np.zeros(5000, np.float32)
    return Plays(lambda obs: (table + 0 * obs.t)[2500]), lambda arm: table.put(2500, arm)


def an_array_in_a_jitted_helper(patch):
    table = np.zeros(5000)
    helper = jax.jit(lambda t: jnp.take(table, 2500 + 0 * t))
    return Plays(lambda obs: helper(obs.t)), lambda arm: table.put(2500, arm)


def the_arm(*_):
    return jnp.int32(ARM)


@jax.custom_jvp
def with_own_derivative(x):
    return 0 * x + ARM


with_own_derivative.defjvps(lambda tangent, *_: tangent)
JITTED, TARGET = jax.jit(the_arm), jax.jit(lambda x: 0 * x + jnp.full(300, np.float32(ARM)))
HELPERS = {
    "jit": lambda t: JITTED(t),
    "loop": lambda t: lax.fori_loop(0, t, the_arm, 0),
    "cond": lambda t: lax.cond(t > 0, the_arm, the_arm),
    "piecewise": lambda t: jnp.piecewise(t, [t > 0], [the_arm, 0]),
    "apply": lambda t: jnp.zeros(2, int).at[0 * t].apply(the_arm)[0],
    "checkpoint": lambda t: jax.checkpoint(the_arm)(t),
    "custom_jvp": lambda t: with_own_derivative(t.astype(float)),
    "custom_root": lambda t: lax.custom_root(
        lambda y: y - TARGET(t.astype(float)), jnp.zeros(300), lambda f, y: y - f(y), lambda g, y: y
    )[0],
}


def every_helper(t):
    """The arm that all the helpers name, in one program. If any is stale it is 0, which no test expects."""
    arms = jnp.array([helper(t) for helper in HELPERS.values()])
    return jnp.where((arms == arms[0]).all(), arms[0], 0)


def through(name, helper):
    def case(patch):
        return Plays(lambda obs: helper(obs.t)), a_global(patch)[1]

    return pytest.param(case, id=name)


PLAIN = [a_global, a_mutable_setting, a_method, an_entry_of_an_array, a_32_bit_array, an_array_in_a_jitted_helper]
PLAIN += [a_patch_of_our_own_learner, a_reload_of_our_own_learner]
TOGETHER = [*PLAIN, through("every helper", every_helper)]
# A program is found by its name, which one helper alone must be able to change.
ONE_BY_ONE = [*PLAIN, *(through(name, helper) for name, helper in HELPERS.items())]
SHARING = [by_simulate, by_rollout, under_vmap, after_estimate]


@pytest.mark.parametrize("case", ONE_BY_ONE)
def test_changed_code_is_run_and_unchanged_code_is_not_compiled_again(case, monkeypatch):
    assert_follows_changes(by_simulate, *case(monkeypatch))


@pytest.mark.filterwarnings("ignore:.*edge of its grid")
@pytest.mark.parametrize("run", [by_rollout, under_vmap, after_estimate, by_tune, under_jit, by_live])
@pytest.mark.parametrize("case", TOGETHER)
def test_every_other_way_to_play_follows_changed_code(case, run, monkeypatch):
    assert_follows_changes(run, *case(monkeypatch))


def assert_follows_changes(run, learner, change):
    for arm, regret in [(1, 2), (2, 8)]:
        change(arm)
        assert run(learner) == regret
    if run in SHARING:
        change(1)
        with compilations() as compiled:
            assert run(learner) == 2
        assert not compiled


@pytest.mark.parametrize("case", ONE_BY_ONE)
def test_out_refuses_changed_code(case, tmp_path, monkeypatch):
    learner, change = case(monkeypatch)

    def run(arm):
        change(arm)
        return sj.simulate({"mine": learner}, ENV, seeds=1, out=tmp_path / "result.nc", **RUN).regret.item()

    assert run(1) == run(1) == 2
    with pytest.raises(sj.InputError, match=r"other (learner code|settings)"):
        run(2)


@pytest.mark.parametrize("case", TOGETHER)
def test_check_learner_sees_changed_code(case, monkeypatch):
    learner, change = case(monkeypatch)
    for arm, passes in [(1, True), (3, False)]:
        change(arm)
        assert bool(sj.check_learner(learner, ENV, horizon=2, raises=False)) == passes


def test_a_game_and_a_metric_are_traced_anew(monkeypatch):
    @sj.pytree
    class Costs(sj.Game):
        bounded = True

        def round(self, state, key, t):
            return sj.Round(jnp.full(2, every_helper(t) / 2))

    metric, change = sj.Metric("asked", lambda play: every_helper(play.t)), a_global(monkeypatch)[1]
    for arm in 1, 2:
        change(arm)
        result = sj.simulate(Plays(lambda obs: 0), Costs(), seeds=1, record=[metric], **RUN)
        assert (result.loss.item(), result.asked.item()) == (4 * arm, 8 * arm)
    assert sj.check_environment(Costs(), horizon=2)
    change(3)
    assert not sj.check_environment(Costs(), horizon=2, raises=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Mine(sj.graphs.Family):
    random = False

    def matrix(self, num_arms, rng):
        return np.eye(num_arms, dtype=bool) | bool(ARM)


ROWS = sj.Dataset(np.arange(9.0), np.arange(9) % 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sj.Environment(ENV.losses, Mine()),
        lambda: sj.Environment(ENV.losses, sj.graphs.Stochastic(sj.graphs.Stochastic(Mine(), 1.0), 1.0)),
        lambda: sj.Environment(ENV.losses, [Mine()], sj.AwakeSets([[0, 1, 2]])),
        lambda: sj.Contextual(ROWS, graph=Mine()),
        lambda: partial(lambda env, rng: env, sj.Environment(ENV.losses, Mine())),
    ],
)
def test_a_users_graph_family_is_asked_again(make, monkeypatch):
    env, change = make(), a_global(monkeypatch)[1]
    for full, seen in [(0, 8), (1, 24)]:
        change(full)
        assert sj.simulate(sj.Uniform(), env, seeds=1, record="observations", **RUN).observations.sum() == seen


def test_a_games_graph_is_analysed_anew(monkeypatch):
    @sj.pytree
    class Seen(sj.Game):
        def round(self, state, key, t):
            return sj.Round(jnp.zeros(3), graph=jnp.eye(3, dtype=bool) | (JITTED() > 0))

    for full, alpha in [(0, 3), (1, 1)]:
        a_global(monkeypatch)[1](full)
        assert Seen().draw(0, 0).analysis.independence[0] == alpha


def test_learners_that_differ_in_a_deep_constant_have_programs_of_their_own():
    def learner(arm):
        target = jax.jit(lambda x: x * np.where(np.arange(500) == 499, arm, 1).astype(np.float32))

        def solved(x):
            return lax.custom_root(lambda y: y - target(x), x, lambda f, y: y - f(y), lambda g, y: y)

        return Plays(lambda obs: solved(jnp.ones(500) + 0 * obs.t)[-1])

    result = sj.simulate({"one": learner(1), "two": learner(2)}, ENV, seeds=1, **RUN)
    assert result.regret.values.ravel().tolist() == [2, 8]


def test_a_program_keeps_the_array_that_it_was_traced_with(monkeypatch):
    (old, change_old), (new, change_new) = a_32_bit_array(monkeypatch), a_32_bit_array(monkeypatch)
    change_old(1)
    by_simulate(old)
    change_old(2)
    change_new(1)
    assert by_simulate(new) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_repeated_calls_hold_one_copy_of_a_helpers_array(dtype):
    table = np.ones(10**6, dtype)
    helper = jax.jit(lambda t: jnp.take(table, t))
    learner = Plays(lambda obs: helper(obs.t))
    by_rollout(learner)
    tracemalloc.start()
    try:
        assert [by_rollout(learner) for _ in range(4)] == [2] * 4
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2 * 4 * table.size
    finally:
        tracemalloc.stop()


def test_a_jax_on_which_arrays_cannot_be_copied_is_refused(monkeypatch):
    monkeypatch.setattr(tracing, "_arrays_copied", contextlib.nullcontext)
    monkeypatch.setattr(tracing, "_copying_works", tracing._copying_works.__wrapped__)
    with pytest.raises(sj.RunError, match="changed in place"):
        by_simulate(Plays(lambda obs: 0))


def test_a_cached_call_keeps_nothing_of_the_objects_that_it_was_made_from(monkeypatch):
    (old, change_old), (new, change_new) = a_mutable_setting(monkeypatch), a_mutable_setting(monkeypatch)
    instance = ENV.draw()
    change_old(2)
    sj.rollout(old, instance, 0, horizon=8, checkpoints=2)
    change_old(0)
    change_new(2)
    regret = jax.vmap(lambda key: sj.rollout(new, instance, key, horizon=8, checkpoints=2).regret[-1])(jnp.arange(2))
    assert regret.tolist() == [8, 8]


def test_a_learner_may_close_over_a_traced_value():
    def regret(arm):
        return sj.rollout(Plays(lambda obs: arm), ENV.draw(), 0, **RUN).regret[0]

    assert [jax.jit(lambda arm: regret(arm))(arm) for arm in (1, 2)] == [2, 8]
    assert jax.vmap(regret)(jnp.arange(3)).tolist() == [0, 2, 8]


def test_host_functions_are_told_apart():
    def asking(arm):
        return Plays(lambda obs: jax.pure_callback(lambda: np.int32(arm), jnp.int32(0), vmap_method="sequential"))

    assert [by_rollout(asking(arm)) for arm in (1, 2)] == [2, 8]


def test_out_does_not_vouch_for_a_host_function(tmp_path, monkeypatch):
    def ask(obs):
        return jax.pure_callback(lambda _: np.int32(ARM), jnp.int32(0), obs.t, vmap_method="sequential")

    def run(arm, **more):
        a_global(monkeypatch)[1](arm)
        return sj.simulate(Plays(ask), ENV, seeds=1, out=tmp_path / "result.nc", **RUN, **more).regret.item()

    assert run(1) == 2
    with pytest.raises(sj.InputError, match=r"call back into Python.*overwrite=True"):
        run(2)
    assert run(2, overwrite=True) == 8


def test_out_vouches_for_a_learner_that_only_prints(tmp_path):
    learner = Plays(lambda obs: jax.debug.print("{}", obs.t) or 1)
    first, again = (sj.simulate(learner, ENV, seeds=1, out=tmp_path / "result.nc", **RUN) for _ in range(2))
    assert again.identical(first)


def test_our_own_step_is_traced_once_for_good_and_a_users_once_a_call():
    def count(learner):
        traces.clear()
        sj.simulate({"mine": learner}, sj.Environment(sj.Bernoulli([0] * 6 + [sj.over("x", [0.5, 1])])), seeds=1, **RUN)
        return len(traces)

    traces, steps, profile = [], (sj.Uniform.step.__code__, Plays.step.__code__), sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and frame.f_code in steps and traces.append(1))
    try:
        assert list(map(count, [sj.Uniform(), Plays(lambda obs: 0)] * 2)) == [1, 1, 0, 1]
    finally:
        sys.setprofile(profile)
