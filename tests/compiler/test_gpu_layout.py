"""A GPU's layout, run on the CPU, and the count of what it would launch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import sleepjax as sj
from benchmarks import launches
from sleepjax.compiler.lanes import Lanes
from sleepjax.compiler.primitives import materialize, materialize_always
from sleepjax.engine.sweeps.program import Program
from sleepjax.engine.sweeps.sweep import Budget, Sweep
from sleepjax.engine.sweeps.tiles import groups_of
from sleepjax.learners.rules.branching import when
from tests.engine.helpers import Fixed

TEN_ARMS = sj.Environment(sj.Bernoulli(np.linspace(0.3, 0.7, 10)))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Call it to lay later work out as for a GPU, with three rounds to a turn if it is `unrolled`."""

    def switch(unrolled):
        monkeypatch.setattr(Budget, "here", lambda: Budget("gpu", 1, 2**24))
        monkeypatch.setattr("sleepjax.engine.rollout._platform_of", lambda _: "gpu")
        monkeypatch.setattr("sleepjax.compiler.widths.UNROLL", 3)
        monkeypatch.setattr("sleepjax.compiler.widths._PAYS_FOR_UNROLLING", 0 if unrolled else 10**9)

    return switch


def planned(platform="gpu", learner=None, env=TEN_ARMS, **arguments):
    """What tells a sweep's program from others of the same learner."""
    sweep = Sweep(learner or sj.UCB(), env, budget=Budget(platform, 1, 15 * 2**30), **arguments)
    (group,) = groups_of(sweep, next(sweep.drawer.draw(sweep.draws, checked=False)))
    return group.lanes.width, group.slots, group.unroll


@pytest.mark.parametrize("unrolled", [False, True])
def test_the_right_rounds_are_read(unrolled, as_on_a_gpu, tmp_path):
    as_on_a_gpu(unrolled)
    times, env = [1, 2, 5, 11, 20, 21, 40, 50, 51, 59], sj.Environment(sj.Table(np.eye(61, 2)))
    sizes = {"horizon": 61, "checkpoints": times, "record": "rounds"}
    trace = sj.rollout(Fixed(), env.draw(), 0, **sizes)
    assert (trace.rounds.tolist(), trace.state) == (times, 59)
    assert sj.simulate(Fixed(), env, seeds=1, out=tmp_path / "x.nc", **sizes).rounds.values.ravel().tolist() == times


def test_a_short_rollout_has_no_loop_for_the_host_to_test(as_on_a_gpu):
    as_on_a_gpu(unrolled=False)
    assert "while[" not in str(
        jax.make_jaxpr(lambda key: sj.rollout(Fixed(), TEN_ARMS.draw(), key, horizon=99).loss)(0)
    )


@pytest.mark.parametrize(
    "changes", [{"horizon": 10_007}, {"horizon": 3}, {"seeds": 1}, {"seeds": 9000}, {"checkpoints": "all"}], ids=str
)
def test_modest_sweeps_share_a_program(changes):
    sizes = {"horizon": 5000, "seeds": 100}
    assert planned(**sizes | changes) == planned(**sizes)


@pytest.mark.parametrize(
    ("sizes", "unrolled"),
    [
        ({"horizon": 10**4, "seeds": 10**4}, False),
        ({"horizon": 10**7, "seeds": 10**4}, True),
        ({"horizon": 10**5, "seeds": 10**6, "checkpoints": 2}, True),
        ({"horizon": 10**5, "seeds": 10**6, "checkpoints": 2, "shard": (3, 100)}, True),
        ({"horizon": 10**7, "seeds": 10**4, "platform": "tpu"}, False),
    ],
    ids=str,
)
def test_rounds_are_unrolled_only_where_that_pays(sizes, unrolled):
    width, _, unroll = planned(**sizes)
    assert (unroll > 1) == unrolled
    assert not unrolled or -sizes["seeds"] % width < sizes["seeds"] / 4


def test_chunks_of_any_length_leave_the_turns_where_they_are():
    times, rng = np.array([1, 7, 59, 60, 1003, 5000]), np.random.default_rng(0)
    program = Program.__new__(Program)
    program.unroll, program.slots, program._quickest, t = 10, 2, 0, 0
    while t < times[-1]:
        program._rate = rng.uniform(1, 400)
        before, t = t, program.next_stop(t, times)
        assert t > before
        assert ((times > before) & (times <= t)).sum() <= 2
        assert (t - times[times <= t][-1]) % 10 == 0
    assert t == times[-1]


def test_rounds_become_arithmetic_on_vectors_of_runs():
    def play(scores, key):
        scores = scores.at[scores.argmin()].add(jax.random.uniform(key))
        return when(scores.max() > 2, lambda scores: scores - scores.min(), scores), None

    def run(seed):
        keys = jax.random.key_data(jax.random.split(jax.random.key(seed), 4))

        def turn(now):
            return now[0] + 1, lax.scan(play, now[1], keys + jnp.uint32(now[0]), unroll=True)[0]

        return lax.while_loop(lambda now: now[0] < 5, turn, (0, jnp.zeros(3)))[1]

    seeds, mapped = jnp.arange(7), Lanes(7, 512, on_cpu=False, apart=9).map(run, (-1,))
    np.testing.assert_allclose(jax.jit(mapped)(seeds).T, jax.jit(jax.vmap(run))(seeds), atol=1e-5)
    (loop,) = (equation for equation in jax.make_jaxpr(mapped)(seeds).eqns if equation.primitive.name == "while")
    names = [equation.primitive.name for equation in loop.params["body_jaxpr"].eqns]
    assert names.count("threefry") == 1
    assert {"while", "scan", "argmin", "reduce_min", "reduce_max", "scatter-add", "gather"}.isdisjoint(names)


def test_rounds_that_write_a_large_array_do_not_share_a_kernel():
    def barriers(rows):
        def play(ring, t):
            ring = ring.at[t % rows].set(t)
            return ring, ring[(t + 1) % rows]

        def run(seed):
            def turn(now):
                return now[0] + 4, lax.scan(play, now[1], now[0] + jnp.arange(4), unroll=True)[0]

            return lax.while_loop(lambda now: now[0] < 20, turn, (0, jnp.full(rows, seed)))[1]

        mapped = Lanes(7, 512, on_cpu=False, apart=9).map(run, (-1,))
        return str(jax.make_jaxpr(mapped)(jnp.arange(7))).count("optimization_barrier")

    assert barriers(rows=5000) == barriers(rows=1000) + 2  # four kernels, against two


@pytest.mark.parametrize(
    ("mark", "platform", "kept"),
    [(materialize, "cpu", True), (materialize, "cuda", False), (materialize_always, "cuda", True)],
)
def test_barriers_follow_the_device_that_is_compiled_for(mark, platform, kept):
    lowered = jax.jit(lambda x: mark(x + 1)).trace(1.0).lower(lowering_platforms=(platform,))
    assert ("optimization_barrier" in lowered.as_text()) == kept


THUNKS = """\
001: kWhile [source | sink]
condition:
    002: kCustomKernel [source | sink]
  body:
    000: k{group} [source | sink]
        003: kCopy [source | sink]
        004: kWhile [source | sink]
condition:
            005: kCustomKernel [source | sink]
          body:
            006: kCustomKernel [source | sink]
    007: kCustomKernel [source | sink]
"""


HLO = """\
%adding (a: f32[9]) -> f32[9] {
  ROOT %sum = f32[9]{0} add(%a, %a)
}
%one_row (a: f32[9]) -> f32[9] {
  ROOT %changed = f32[9]{0} scatter(%a, %b, %c)
}
ENTRY %main () -> f32[] {
  %table = f32[1000,250]{1,0} parameter(0)
  %flags = pred[10]{0} parameter(1)
  %dense = f32[1000,250]{1,0} fusion(%table), kind=kLoop, calls=%adding
  %sparse = f32[1000,250]{1,0} fusion(%table, %flags), kind=kLoop, calls=%one_row
  %rounds = () while(%a), backend_config={"known_trip_count":{"n":"50"}}
  %retries = () while(%b)
}
"""
NAMES = {1: "rounds", 4: "retries", 6: "sparse", 7: "dense"}
METADATA = "".join(f'profile_annotation: "{name}"\n thunk_id: {number}\n' for number, name in NAMES.items())


@pytest.mark.parametrize(("group", "kernels", "waits"), [("CommandBuffer", 200, 0), ("Sequential", 150, 50)])
def test_a_loop_of_unknown_length_waits_for_the_host_unless_it_is_in_a_graph(group, kernels, waits):
    work = launches.count(launches.parse(THUNKS.format(group=group), METADATA), HLO, 1e15, {})
    assert work == launches.Work(kernels, waits, pytest.approx(kernels * 3e-6 + waits * 10e-6))


def test_a_kernel_takes_the_time_to_move_the_arrays_that_it_touches_whole():
    whole = launches.parse(THUNKS.format(group="CommandBuffer"), METADATA)
    work = launches.count(whole, HLO, 1e9, {"retries": 2})
    assert work.kernels == 50 * (2 + 3 * 2 + 2)
    assert work.seconds == pytest.approx(50 * 2e6 / 1e9 + 450 * 3e-6)
