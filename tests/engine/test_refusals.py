"""Bad input is refused before anything is compiled, and a violation names its learner, run and round."""

import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.engine.sweeps.program import Program
from tests.engine.helpers import ENV, MEANS, SMALL, Fixed, compilations


@sj.pytree
class Hoarder(Fixed):
    def init(self, problem):
        return jnp.zeros((10**4,) * 3)

    def diagnostics(self, state):
        return {}


@sj.pytree
class Clashing(Fixed):
    def diagnostics(self, state):
        return {"seed": state, "a/b": state}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 10**9, "draws": 10**6}, "result would take .* 1,000,000,000,000,000 runs x 4 checkpoints"),
        ({"seeds": range(5, 10**9), "draws": 10**6, "shard": (1, 2)}, "result would take"),
        ({"seeds": 10**7, "horizon": 10**5, "checkpoints": "all"}, "result would take 8 TB"),
        ({"learners": Hoarder()}, "One run of Hoarder on 3 arms needs"),
        ({"horizon": 10**9 + 1}, "horizon is limited to 1,000,000,000"),
        ({"horizon": 10**9, "checkpoints": "all"}, "checkpoints is limited to 10,000,000"),
        ({"horizon": 10**9, "checkpoints": range(1, 10**9)}, "checkpoints is limited to 10,000,000"),
        *(({"horizon": horizon}, "horizon must be") for horizon in (0, 2.5, "60", None, [60], np.nan, True)),
        *(({"seeds": seeds}, "seeds must be") for seeds in (0, -1, 1.5, [], [-1], [0.5], [[1], [2, 3]], "5", None)),
        ({"seeds": 10**12}, "seeds is limited"),
        ({"seeds": [1, 2, 1]}, "seeds repeats"),
        ({"draws": [2**31]}, "draws must be"),
        *(({"checkpoints": one}, "checkpoints") for one in (0, [], [0], [61], [1.5], "every", None, [[1], [2, 3]])),
        *(({"key": key}, "key") for key in (-1, 0.5, "a", None, [1, 2])),
        ({"batch_size": 0}, "batch_size"),
        ({"record": ["pull"]}, "Did you mean 'pulls'"),
        ({"record": True}, "record must hold names"),
        ({"learners": Clashing(), "record": "seed"}, "variable named 'seed'"),
        ({"learners": Clashing(), "record": "a/b"}, "variable named 'a/b'"),
        ({"learners": []}, "no learners"),
        ({"learners": [sj.UCB]}, "call it"),
        ({"learners": ["UCB"]}, "not a learner"),
        ({"learners": [sj.UCB(), sj.UCB(beta=1)]}, "share the label 'UCB'"),
        ({"learners": {"a\0": sj.UCB()}}, "cannot be saved"),
        ({"learners": Fixed(2**32)}, "Fixed.arm is 4294967296"),
        ({"learners": sj.UCBABS()}, "UCB-ABS cannot run"),
        *(({"env": env}, "env must be") for env in (None, ENV.losses, sj.Environment, ENV.draw())),
        *(({"shard": shard}, "shard") for shard in ("1/2", (3, 2), (0, 0), (0, 5), 1)),
        *(({"attrs": attrs}, "attr") for attrs in ("a", {"shard": "1"}, {"a/b": ""}, {"a": 1}, {"a": "\0"})),
    ],
)
def test_bad_input_is_refused_without_compiling_or_allocating(changes, message):
    arguments = {"learners": sj.AUERN(), "env": ENV, "seeds": 4} | SMALL | changes
    tracemalloc.start()
    try:
        with compilations() as compiled, pytest.raises(sj.InputError, match=message):
            sj.simulate(**arguments)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert not compiled
    assert peak < 50e6


def test_an_endless_list_of_seeds_is_refused():
    with pytest.raises(sj.InputError, match="limited to 10,000,000"):
        sj.simulate(sj.AUERN(), ENV, seeds=itertools.repeat(1), **SMALL)


@sj.pytree
class Unlucky:
    """Plays arm 0 until round `at`. In the run whose key is `key` it then plays `arm` and adds `spoil` to its state."""

    at: int
    key: jax.Array
    arm: int = 0
    spoil: float = 0.0

    def init(self, problem):
        return jnp.float32(0), jnp.zeros(2, jnp.uint32)

    def step(self, state, obs):
        first = jnp.where(obs.t == 1, jax.random.key_data(obs.key), state[1])
        now = (obs.t == self.at) & (first == self.key).all()
        return (state[0] + jnp.where(now, self.spoil, 0), first), jnp.where(now, self.arm, 0)


LAST_ASLEEP = sj.Environment(sj.Bernoulli(MEANS), awake=[1, 1, 0])
LONG = {"horizon": 1000, "checkpoints": [10, 1000]}


@pytest.fixture(scope="module")
def unlucky_key():
    harmless = Unlucky(0, np.zeros(2, np.uint32))
    return sj.rollout(harmless, LAST_ASLEEP.draw(), sj.run_key(0, 1, 6), **LONG).state[1]


@pytest.mark.parametrize("chunk", [64, 1000])
@pytest.mark.parametrize("at", [1, 64, 65, 777, 1000])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"arm": 2}, "a sleeping arm in"),
        ({"arm": 3}, "out of range in"),
        ({"arm": -1}, "out of range in"),
        ({"spoil": np.nan}, "non-finite .* by"),
    ],
)
def test_a_violation_names_the_run_and_the_exact_round(unlucky_key, monkeypatch, chunk, at, fault, words):
    monkeypatch.setattr(Program, "next_stop", lambda _, t, times: min(t + chunk, 1000))
    learners = {"mine": Unlucky(sj.over("at", [0, at]), unlucky_key, **fault)}
    with pytest.raises(sj.RunError, match=rf"^mine .*{words} round {at} \(draw 1, seed 6, at={at}\)"):
        sj.simulate(learners, LAST_ASLEEP, seeds=[9, 6, 2], draws=2, batch_size=4, **LONG)


@pytest.mark.parametrize("chunk", [64, 1000])
def test_an_infinity_is_judged_only_after_the_last_round(unlucky_key, monkeypatch, chunk):
    monkeypatch.setattr(Program, "next_stop", lambda _, t, times: min(t + chunk, 1000))
    runs = {"seeds": [9, 6, 2], "draws": 2, "batch_size": 4, **LONG}
    with pytest.raises(sj.RunError, match=r"non-finite .* by round 1000 \(draw 1, seed 6\)"):
        sj.simulate(Unlucky(5, unlucky_key, spoil=np.inf), LAST_ASLEEP, **runs)


@pytest.mark.parametrize("arms", [13, 50, 1000])
def test_a_rollout_that_cannot_fit_is_refused_without_compiling(arms, monkeypatch):
    monkeypatch.setattr("sleepjax.machine.total_memory", lambda: 2**35)
    instance = sj.Environment(sj.Bernoulli(np.full(arms, 0.5)), awake=0.5).draw(analyse=False)
    with compilations() as compiled, pytest.raises(sj.InputError, match=f"One run of UCB-SLG on {arms:,} arms needs"):
        sj.rollout(sj.UCBSLG(max_regions=10**8), instance, 0, horizon=10**9)
    assert not compiled


def test_a_full_table_of_regions_names_the_round():
    sets = np.eye(13, dtype=bool)
    env = sj.Environment(sj.Bernoulli(np.full(13, 0.5)), awake=np.where(sets[0] | sets[1], 0.5, 1.0))

    with pytest.raises(sj.RunError, match=r"UCB-SLG .*max_regions.* round \d+ \(draw 0, seed 5\)") as raised:
        sj.simulate(sj.UCBSLG(max_regions=3), env, seeds=[5], **SMALL)

    @sj.pytree
    class Spy(Fixed):
        def step(self, state, obs):
            return obs.awake[0] + 2 * obs.awake[1].astype(jnp.int32), jnp.int32(2)

    met = sj.simulate(Spy(), env, horizon=60, seeds=[5], checkpoints="all", record="rounds").rounds.values.ravel()
    assert f"round {np.unique(met, return_index=True)[1].max() + 1} " in str(raised.value)
