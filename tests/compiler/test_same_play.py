"""Every learner plays the same with the passes as under SLEEPJAX_PLAIN=1, in every layout.

Both programs are those that `simulate` compiles, with its compiler options. Both play a few rounds at a time from the
same state, so rounding cannot build up. In every run, whole numbers must then be equal and floats close, unless the
plain program itself gives the other result when its state is rounded another way.

SLEEPJAX_ALL_PAIRINGS=1 tests every learner on every kind of problem in every layout, which is too slow for CI.
"""

import dataclasses
import itertools
import os
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import sleepjax as sj
from sleepjax.compiler import batch_rules, unroll, widths
from sleepjax.compiler.compiling import Executable, passes_enabled
from sleepjax.compiler.lanes import Lanes
from sleepjax.compiler.primitives import CARRIED, SMALL
from sleepjax.engine.sweeps.program import cached_program
from tests.learners.test_battery import KINDS, LEARNERS, K, T, refusals

LAYOUTS = {
    "runs last": Lanes(32, SMALL),
    "runs first": Lanes(8, 0),
    "one seed": Lanes(3, 0, one_seed=True),
    "unrolled": Lanes(8, SMALL, on_cpu=False, apart=CARRIED),
}
UNROLL = 3  # a kernel of two rounds, and one of one
ROUNDS = UNROLL + 1  # between comparisons: a turn of the unrolled loop, and a round of the other
SLOWLY_UNROLLED = [sj.UCBSLG, sj.Exp3G, sj.Thompson, sj.UCBABS]  # That layout is slow to compile.
FACTORS = np.array([1, 0.9, 0.8])  # of a swept number


def with_swept_number(learner, env):
    """The pairing with a cost or a setting swept, as a tile of one seed needs. None if it has no such number."""
    if isinstance(env, sj.Abstention):
        return learner, dataclasses.replace(env, cost=sj.over("cost", env.cost * FACTORS))
    for field in dataclasses.fields(learner):
        value = getattr(learner, field.name)
        if isinstance(value, float) and value > 0 and not field.metadata.get("static"):
            return dataclasses.replace(learner, **{field.name: sj.over("setting", value * FACTORS)}), env
    return None


def program_of(learner, env, lanes, plain):
    """What `simulate` compiles for a tile that is laid out as `lanes`, and the arguments of its first call."""
    calls = []

    def call(executable, *arguments, real=Executable.__call__):
        calls.append((executable.compiled(), arguments))
        return real(executable, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLEEPJAX_PLAIN", "1" if plain else "0")
        patch.setattr(widths, "Lanes", lambda *_, **__: dataclasses.replace(lanes, passes=passes_enabled()))
        patch.setattr(widths, "UNROLL", UNROLL)
        patch.setattr(widths, "_PAYS_FOR_UNROLLING", 0)
        patch.setattr(Executable, "__call__", call)
        seeds = 1 if lanes.one_seed else lanes.width
        sj.simulate([learner], env, horizon=T, checkpoints=1, seeds=seeds, record=["action", "pulls"])
    return calls[0]


def runs_that_differ(lanes, ours, theirs):
    differ = np.zeros(lanes.width, bool)
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        one, other = np.asarray(one), np.asarray(other)
        if np.array_equal(one, other):
            continue
        same = np.isclose(one, other, 1e-4, 1e-4, equal_nan=True) if one.dtype.kind == "f" else one == other
        differ |= ~np.asarray(lanes.runs_first(same)).reshape(lanes.width, -1).all(1)
    return differ


def whole_numbers(outputs):
    return [leaf for leaf in jax.tree.leaves(outputs) if np.asarray(leaf).dtype.kind != "f"]


def rounded_another_way(array, trial):
    """Each fraction moved by up to 16 units in its last place. Equal numbers stay equal, so true ties stay ties."""
    array = np.asarray(array)
    if array.dtype != np.float32:
        return array
    bits = array.view(np.int32)
    shift = (bits.astype(np.int64) * (2654435761 + 2 * trial**3) >> 16) % 33 - 16
    return np.where(array == np.round(array), array, (bits + shift).astype(np.int32).view(np.float32))


def assert_same_play(learner, env, layout):
    """Returns the number of near ties: the times that rounding changed a play or a count, and not only a float."""
    lanes = LAYOUTS[layout]
    plain, (inputs, carry, stops, _) = program_of(learner, env, lanes, plain=True)
    fast, _ = program_of(learner, env, lanes, plain=False)
    assert fast is not plain
    near_ties = 0
    for t in range(0, T, ROUNDS):
        chunk = np.int32([t] + [t + ROUNDS] * (len(stops) - 1)), np.int32(1)
        expected, found = plain(inputs, carry, *chunk), fast(inputs, carry, *chunk)
        differ = runs_that_differ(lanes, found, expected)
        near_ties += runs_that_differ(lanes, whole_numbers(found), whole_numbers(expected)).sum()
        for trial in range(50):
            if not differ.any():
                break
            nearby = [rounded_another_way(array, trial) for array in carry]
            differ &= runs_that_differ(lanes, found, plain(inputs, nearby, *chunk))
        assert not differ.any(), f"Runs {np.flatnonzero(differ)} differ by round {t + ROUNDS}, and not by rounding."
        carry = expected[0]
    return near_ties


def cases():
    """The quick cases, with each learner in the layout and kind that are least tested so far; and the slow cases."""
    product = [
        (cls, kind, layout)
        for cls, kind, layout in itertools.product(LEARNERS, KINDS, LAYOUTS)
        if not refusals(cls(), KINDS[kind]) and (layout != "one seed" or with_swept_number(cls(), KINDS[kind].env))
    ]
    if os.environ.get("SLEEPJAX_ALL_PAIRINGS") == "1":
        return product, []
    chosen = []

    def choose(options):
        kinds, layouts = Counter(kind for _, kind, _ in chosen), Counter(layout for *_, layout in chosen)
        layouts["unrolled"] *= 4
        new = [case for case in options if case not in chosen]
        chosen.append(min(new, key=lambda case: (layouts[case[2]], kinds[case[1]])))

    for cls in LEARNERS:
        choose(case for case in product if case[0] is cls)
    for cls in SLOWLY_UNROLLED:
        choose(case for case in product if case[0] is cls and case[2] == "unrolled")
    return chosen[: len(LEARNERS)], chosen[len(LEARNERS) :]


QUICK, SLOW = cases()


def test_the_quick_cases_have_every_learner_and_kind_and_layout():
    assert [set(column) for column in zip(*QUICK, strict=True)] == [set(LEARNERS), set(KINDS), set(LAYOUTS)]


@pytest.mark.parametrize(
    ("cls", "kind", "layout"),
    [*QUICK, *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_the_passes_change_no_play(cls, kind, layout):
    learner, env = cls(), KINDS[kind].env
    if cls is sj.Scout and isinstance(getattr(env, "graph", None), sj.graphs.Ring):
        # Its scores for a ring's two sides tie but for the order of a sum, and its counts have no fractions to round.
        env = dataclasses.replace(env, graph=np.random.default_rng(0).uniform(0.2, 1, (K, K)))
    if layout == "one seed":
        learner, env = with_swept_number(learner, env)
    assert assert_same_play(learner, env, layout) <= 2  # Near ties are rare.


@sj.pytree
class Greedy:
    """Plays the first of the arms whose noisy total is least."""

    def init(self, problem):
        return jnp.zeros(problem.num_arms)

    def step(self, totals, obs):
        totals += 0.3 * obs.last.losses
        return totals, (totals + jax.random.bernoulli(obs.key, 0.5, totals.shape)).argmin()


def last_extreme(combine, array, axis, dtype, real=batch_rules._first_extreme):
    return array.shape[axis] - 1 - real(combine, jnp.flip(array, axis), axis, dtype)


def same_draws_in_each_turn(loop, real=unroll._with_draws_ahead):
    loop = real(loop)
    return loop._replace(xs=[loop.xs[0], *(jnp.broadcast_to(words[0], words.shape) for words in loop.xs[1:])])


@pytest.mark.parametrize(
    ("layout", "module", "name", "fault"),
    [
        ("runs last", batch_rules, "_first_extreme", last_extreme),
        pytest.param("unrolled", unroll, "_with_draws_ahead", same_draws_in_each_turn, marks=pytest.mark.slow),
    ],
    ids=["ties", "draws"],
)
def test_a_fault_in_a_pass_is_found(layout, module, name, fault, monkeypatch, request):
    """The first fault only breaks ties another way, which must not pass for rounding."""
    monkeypatch.setattr(module, name, fault)
    cached_program.cache_clear()
    request.addfinalizer(cached_program.cache_clear)
    with pytest.raises(AssertionError, match="not by rounding"):
        assert_same_play(Greedy(), KINDS["bandit"].env, layout)


def test_a_near_tie_is_told_from_a_fault():
    """The rule for reductions adds in another order here, and the learner acts on the last bit of the sum."""

    @sj.pytree
    class LastBit:
        def init(self, problem):
            return jnp.zeros(40)

        def step(self, numbers, obs):
            following = jnp.where(obs.t % ROUNDS == 0, jax.random.uniform(obs.key, (40,)), numbers)
            return following, lax.bitcast_convert_type(numbers.sum(), jnp.int32) & 1

    assert assert_same_play(LastBit(), KINDS["bandit"].env, "runs first") > 0
