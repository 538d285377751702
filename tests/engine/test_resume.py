"""`out=` within one process: what is saved, what is redone, and what is refused."""

import pickle
import resource
import signal

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from sleepjax.engine.saving import journal, storage
from sleepjax.engine.sweeps import runner
from sleepjax.engine.sweeps.machine import Budget
from tests.engine.helpers import ENV, MEANS, SMALL, assert_same_numbers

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

    def run_batches(batches, threads, report, tick, keep_carry):
        for batch in batches:
            batch.load()
            while batch.t < 60:
                if meter.rounds == meter.limit:
                    raise KeyboardInterrupt
                batch.advance(batch.t + 10, keep_carry)
                meter.rounds += 10
                report(batch.tiles[0], batch.progress[0])
                tick()

    monkeypatch.setattr("sleepjax.engine.sweeps.execution.run_batches", run_batches)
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


def test_a_finished_result_is_read_back(meter, out):
    first = simulate(out=out)
    xr.testing.assert_identical(simulate(sj.AUERN(beta=5), out=out, horizon=60.0, seeds=list(range(12))), first)
    assert simulate(out=out, attrs={"why": "later"}).why == sj.load(out).why == "later"
    assert meter.rounds == ROUNDS


def test_a_smaller_machine_keeps_the_saved_widths(meter, out, monkeypatch):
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
    monkeypatch.setattr(journal, "SAVE_SECONDS", seconds)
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
        with pytest.raises(sj.InputError, match=words):
            simulate(out=out, **second)
        assert contents(out.parent) == before


def test_rules_that_agree_on_the_first_draw_are_told_apart(out):
    first = drawn_means(lambda rng: rng.random(3)).draw().losses.means[0]
    rules = [
        lambda rng, other=other: MEANS if np.float32(rng.random()) == first else other for other in (MEANS, [0] * 3)
    ]
    simulate(env=drawn_means(rules[0]), draws=2, out=out)
    with pytest.raises(sj.InputError, match="other data"):
        simulate(env=drawn_means(rules[1]), draws=2, out=out)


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
        with pytest.raises(sj.InputError, match=f"{message}.*overwrite=True"):
            simulate(out=out)
        assert out.read_bytes() == content


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_work(unbroken, meter, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runner.Batch, "load", lambda batch, load=runner.Batch.load: (out.write_text("a"), load(batch)))
        with pytest.raises(sj.InputError, match="left as it is"):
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
