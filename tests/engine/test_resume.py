"""`out=` within one process: what is saved, what is redone, and what is refused."""

import json
import pickle
import resource
import signal

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from sleepjax.engine.saving import resume, storage
from sleepjax.engine.sweeps.program import Program
from sleepjax.engine.sweeps.sweep import Budget
from sleepjax.errors import OtherWorkError
from tests.engine.helpers import ENV, MEANS, SMALL, Fixed, assert_same_numbers

ROUNDS = 3 * 60  # three tiles


def simulate(learner=None, env=ENV, **changes):
    return sj.simulate({"mine": learner or sj.AUERN()}, env, **SMALL | {"seeds": 12} | changes)


@pytest.fixture(scope="module")
def unbroken():
    return simulate()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "result.nc"


@pytest.fixture
def meter(monkeypatch):
    """Runs tiles one at a time in chunks of 10 rounds, counts their `rounds`, and stops when it reaches `limit`."""

    class Meter:
        rounds, limit = 0, None

        def stop_after(self, limit, **arguments):
            self.rounds, self.limit = 0, limit
            with pytest.raises(KeyboardInterrupt):
                simulate(**arguments)
            self.rounds, self.limit = 0, None

    meter = Meter()

    def next_stop(program, t, times):
        if meter.rounds == meter.limit:
            raise KeyboardInterrupt
        meter.rounds += 10
        return t + 10

    def in_turn(jobs, threads, tick):
        for job in jobs:
            for _ in job:
                tick()

    monkeypatch.setattr(Program, "next_stop", next_stop)
    monkeypatch.setattr("sleepjax.engine.sweeps.runner.in_threads", in_turn)
    return meter


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("stops", [[0], [10], [60], [100], [170], [20, 20, 50, 40]])
def test_interrupted_work_is_not_done_again(stops, unbroken, meter, out, monkeypatch):
    for loader in ("load", "loads"):
        monkeypatch.delattr(pickle, loader)
    for stop in stops:
        meter.stop_after(stop, out=out)
    assert not out.exists()
    assert_same_numbers(simulate(out=out), unbroken)
    assert meter.rounds == ROUNDS - sum(stops)
    assert list(out.parent.iterdir()) == [out]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_bfloat16_state_is_resumed(meter, out):
    @sj.pytree
    class Halves:
        def init(self, problem):
            return jnp.zeros(problem.num_arms, jnp.bfloat16)

        def step(self, state, obs):
            state += (obs.last.losses / 3).astype(jnp.bfloat16)
            return state, jnp.where(obs.awake, state, jnp.inf).argmin()

    meter.stop_after(30, learner=Halves(), out=out)
    resumed = simulate(Halves(), out=out)
    assert meter.rounds == ROUNDS - 30
    assert_same_numbers(resumed, simulate(Halves()))


def test_a_finished_result_is_read_back(meter, out):
    first = simulate(sj.AUERN(beta=5.0), out=out)
    xr.testing.assert_identical(simulate(sj.AUERN(beta=5), out=out, horizon=60.0, seeds=list(range(12))), first)
    assert simulate(sj.AUERN(beta=5.0), out=out, attrs={"why": "later"}).why == sj.load(out).why == "later"
    assert meter.rounds == ROUNDS


def test_a_smaller_machine_keeps_the_saved_widths(meter, out, monkeypatch):
    monkeypatch.setattr("sleepjax.compiler.widths._COMPILING", 0)  # as in a long sweep, which fits its machine
    monkeypatch.setattr("sleepjax.compiler.widths._TILE", 0)
    monkeypatch.setattr(Budget, "here", lambda: Budget("cpu", 3, 2**30))
    whole = simulate(batch_size=None)
    meter.stop_after(100, out=out, batch_size=None)
    monkeypatch.setattr(Budget, "here", lambda: Budget("cpu", 1, 2**30))
    resumed = simulate(out=out, batch_size=None)
    assert (resumed.batch_width, meter.rounds) == (whole.batch_width, ROUNDS - 100)
    assert_same_numbers(resumed, whole)


@pytest.mark.parametrize(("pattern", "redone"), [("finished-*", 60), ("running*", 40)])
@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + bytes([old[-1] ^ 1])])
def test_damaged_saved_work_is_done_again(pattern, redone, damage, unbroken, meter, out):
    meter.stop_after(100, out=out)
    (file,) = out.parent.glob(f"*/{pattern}")
    file.write_bytes(damage(file.read_bytes()))
    assert_same_numbers(simulate(out=out), unbroken)
    assert meter.rounds == ROUNDS - 100 + redone


@pytest.mark.parametrize(
    ("limit", "seconds", "name"), [(300, 0, "running"), (8000, 0, "result.nc"), (8000, 9, "result.nc")]
)
def test_a_failed_write_loses_nothing_that_was_saved(limit, seconds, name, unbroken, meter, out, monkeypatch):
    meter.stop_after(70, out=out)
    monkeypatch.setattr(resume, "SAVE_SECONDS", seconds)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError, match=f"Could not write .*{name}[.a-z]*: File too large"):
            simulate(out=out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not out.exists()
    assert not list(out.parent.rglob("*.tmp"))
    meter.rounds = 0
    assert_same_numbers(simulate(out=out), unbroken)
    assert meter.rounds == (ROUNDS - 70 if name == "running" else 0)


def edited_learner(table):
    """Learners that differ only in a constant inside their code."""

    @sj.pytree
    class Mine(sj.AUERN):
        def step(self, state, obs):
            return state, jnp.argmax(jnp.where(obs.awake, jnp.asarray(table)[obs.t], -1))

    return Mine()


def drawn_means(rule):
    return sj.Environment(sj.Bernoulli(lambda rng: rule(rng)), awake=0.8)


TABLE = np.ones((500, 3), np.float32)
EDITED = np.where(np.arange(500)[:, None] == 250, 2, TABLE)
CHANGES = [
    ({}, {"key": 1}, "other settings"),
    ({}, {"seeds": 13}, "other settings"),
    ({}, {"learner": sj.AUERN(beta=5.5)}, "other settings"),
    ({"shard": (0, 2), "seeds": 24}, {"shard": (1, 2), "seeds": 24}, "another shard"),
    ({"env": drawn_means(lambda _: MEANS)}, {"env": drawn_means(lambda _: MEANS[::-1])}, "other data"),
    ({"learner": edited_learner(TABLE)}, {"learner": edited_learner(EDITED)}, "other learner code"),
]


@pytest.mark.parametrize(("first", "second", "words"), CHANGES)
def test_other_work_is_neither_mixed_nor_overwritten(first, second, words, meter, out):
    for finished in (False, True):
        simulate(out=out, **first) if finished else meter.stop_after(100, out=out, **first)
        before = contents(out.parent)
        with pytest.raises(OtherWorkError, match=words):
            simulate(out=out, **second)
        assert contents(out.parent) == before


def differing_in(draw):
    """An environment that differs from those of other `draw`s only there. It tells a draw by its first number."""
    marked = drawn_means(lambda rng: rng.random(3)).draw(0, draw).losses.means[0]
    return drawn_means(lambda rng: MEANS[::-1] if np.float32(rng.random()) == marked else list(MEANS))


def test_a_finished_result_is_compared_in_every_draw(out):
    runs = {"draws": 100, "seeds": 1, "out": out}
    first = simulate(env=differing_in(98), **runs)
    xr.testing.assert_identical(simulate(env=differing_in(98), **runs), first)
    with pytest.raises(OtherWorkError, match="other data in some of its draws"):
        simulate(env=differing_in(99), **runs)


def test_saved_work_on_a_draw_that_has_changed_is_done_again(meter, out):
    runs = {"draws": 3, "seeds": 4}
    expected = simulate(env=differing_in(7), **runs)
    meter.stop_after(160, env=differing_in(1), out=out, **runs)
    assert_same_numbers(simulate(env=differing_in(7), out=out, **runs), expected)
    assert meter.rounds == 60 + 20


def test_shards_and_added_seeds_are_compared_in_their_draws(out):
    runs = {"draws": 100, "seeds": 1}
    shards = [simulate(env=differing_in(draw), shard=(n, 2), **runs) for n, draw in [(0, 98), (1, 98), (1, 99)]]
    with pytest.raises(sj.InputError, match="other data"):
        sj.merge(shards[::2])
    with pytest.raises(sj.InputError, match="other data in some of the draws"):
        sj.merge([sj.merge(shards[:2]), simulate(env=differing_in(99), draws=100, seeds=[1])])
    sj.save(sj.merge(shards[:2]), out)
    assert_same_numbers(simulate(env=differing_in(98), out=out, **runs), sj.merge(shards[:2]))


def test_the_digests_do_not_depend_on_the_runs_or_the_other_learners():
    env = sj.Environment(sj.Bernoulli(sj.RandomMeans(3)), sj.graphs.Full())
    alone = sj.simulate(Fixed(), env, draws=3, seeds=1, **SMALL)
    beside = sj.simulate([Fixed(), Analyst()], env, draws=3, seeds=[7, 8], **SMALL)
    one, other = json.loads(alone.digests), json.loads(beside.digests)
    assert (one["env"], one["learners"]["Fixed"]) == (other["env"], other["learners"]["Fixed"])
    assert alone.draws_checksum == beside.draws_checksum


def test_other_learners_on_an_edited_game_are_not_merged():
    def run(label, gap):
        @sj.pytree
        class Mine(sj.Game):
            def round(self, state, key, t):
                return sj.Round(losses=jnp.array([0, gap]))

        return sj.simulate({label: Fixed()}, Mine(), seeds=1, **SMALL)

    assert sj.merge([run("a", 0.5), run("b", 0.5)]).learner.values.tolist() == ["a", "b"]
    with pytest.raises(sj.InputError, match="other data or code"):
        sj.merge([run("a", 0.5), run("b", 0.25)])


@sj.pytree
class Analyst(Fixed):
    needs = sj.Needs(graph="known", analysis=True)


def test_overwrite_starts_afresh_and_can_itself_be_resumed(unbroken, meter, out):
    simulate(out=out, key=2)
    meter.stop_after(170, out=out, key=1, overwrite=True)
    meter.stop_after(30, out=out, overwrite=True)
    assert_same_numbers(simulate(out=out, overwrite=True), unbroken)
    assert meter.rounds == ROUNDS - 30
    assert_same_numbers(sj.load(out), unbroken)
    assert list(out.parent.iterdir()) == [out]


def test_a_file_that_is_not_the_whole_result_is_refused(out):
    result = simulate(out=out)
    whole = out.read_bytes()
    part = sj.save(result.isel(seed=[0]), out, overwrite=True).read_bytes()
    for content, message in [(part, "only a part"), (whole[:-100], "damaged"), (b"notes", "damaged")]:
        out.write_bytes(content)
        with pytest.raises(OtherWorkError, match=f"{message}.*overwrite=True"):
            simulate(out=out)
        assert out.read_bytes() == content


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_work(unbroken, meter, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Program, "place", lambda *given, place=Program.place: (out.write_text("a"), place(*given))[1])
        with pytest.raises(OtherWorkError, match="left as it is"):
            simulate(out=out)
    assert out.read_text() == "a"
    out.unlink()
    assert_same_numbers(simulate(out=out), unbroken)
    assert meter.rounds == ROUNDS


def test_a_claim_ends_with_its_holder(out):
    with storage.claimed(out), pytest.raises(sj.InputError, match="Another process is working"):
        simulate(out=out)
    simulate(out=out)
    assert list(out.parent.iterdir()) == [out]
