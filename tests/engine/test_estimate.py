"""`estimate`, and the machine's limits that it and `simulate` go by."""

import tracemalloc
from types import SimpleNamespace

import jax
import pytest

import sleepjax as sj
from sleepjax import machine
from sleepjax.engine import estimate
from sleepjax.engine.sweeps.program import Program
from sleepjax.engine.sweeps.sweep import Budget
from tests.engine import test_stopping as stopping
from tests.engine.helpers import ENV, SMALL, compilations


def test_sizes_match_the_result(tmp_path):
    learners = {"swept": sj.AUERN(beta=sj.over("beta", [1, 2])), "plain": sj.AUERN()}
    arguments = SMALL | {"seeds": 500, "draws": 2, "record": "pulls", "out": tmp_path / "result.nc"}
    guess = sj.estimate(learners, ENV, **arguments)
    assert not list(tmp_path.iterdir())
    with compilations() as compiled:
        result = sj.simulate(learners, ENV, **arguments)
    assert not compiled
    assert (guess.runs, guess.rounds, guess.fits) == (3000, 180_000, True)
    assert guess.disk == sum(one.nbytes for one in result.values()) < guess.memory
    assert guess.disk < arguments["out"].stat().st_size < guess.disk + 50_000
    assert str(guess).startswith("3,000 runs, 180,000 rounds: about ")


def test_time_is_scaled_up_from_the_trial(monkeypatch):
    """On a clock by which every round of a tile takes 0.01 s."""
    clock, chunks_of = SimpleNamespace(now=0.0), estimate.chunks_of

    def timed(*arguments):
        for progress in chunks_of(*arguments):
            clock.now += 0.06
            yield progress

    monkeypatch.setattr(estimate, "chunks_of", timed)
    monkeypatch.setattr(Program, "next_stop", lambda _, t, times: t + 6)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(Budget, "here", lambda: Budget("cpu", 2, 2**30))
    assert sj.estimate(sj.AUERN(), ENV, seeds=40, **SMALL).seconds == pytest.approx(10 * 0.6 / 2)
    assert sj.estimate(sj.AUERN(), ENV, seeds=40, shard=(0, 10), **SMALL).seconds == pytest.approx(0.6)
    assert sj.estimate(sj.AUERN(), ENV, seeds=4, draws=10**6, **SMALL).seconds == pytest.approx(10**6 * 0.6 / 2)


def test_a_slow_start_is_not_taken_for_the_time_of_a_round(monkeypatch):
    """On a clock by which each call takes 1 s, and each round 0.001 s more."""
    clock = SimpleNamespace(now=0.0)

    def chunks(*_):
        t = 0
        for rounds in [1, 5, 25, 125, 600, 2000, 3300] + [4000] * 100:
            t, clock.now = t + rounds, clock.now + 1 + rounds / 1000
            yield [SimpleNamespace(t=t)]

    monkeypatch.setattr(estimate, "chunks_of", chunks)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    guess = sj.estimate(sj.AUERN(), ENV, seeds=4, **SMALL | {"horizon": 400_000, "checkpoints": 1})
    assert guess.seconds == pytest.approx(100 + 400, rel=0.1)
    assert clock.now < 15


def test_a_sweep_that_cannot_fit_is_estimated_without_allocating():
    tracemalloc.start()
    guess = sj.estimate(sj.AUERN(), ENV, seeds=2 * 10**9, draws=10**9, **SMALL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (guess.runs, guess.fits) == (2 * 10**18, False)
    assert "more than is free" in str(guess)
    assert peak < 200e6


@pytest.mark.parametrize("files", [["nvidia0", "nvidiactl"], ["nvidiactl"]])
def test_a_gpu_that_is_left_idle_is_mentioned_once(files, tmp_path, monkeypatch, capsys):
    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setattr(machine, "_DEVICE_FILES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    machine.mention_idle_gpu.cache_clear()
    with jax.default_device("cpu"):
        for _ in range(2):
            sj.simulate(sj.AUERN(), ENV, seeds=4, **SMALL)
    assert capsys.readouterr().err.count("has an NVIDIA GPU") == ("nvidia0" in files)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/memory.max": "1000000", "job/step/memory.max": "max"}),
        (
            "3:cpu,cpuacct:/job\n2:memory:/job",
            {
                "cpu/job/cpu.cfs_quota_us": "50000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
)
def test_a_schedulers_limits_are_kept(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert (machine.usable_cores(), machine.total_memory(), machine.free_memory()) == (1, 10**6, 0)


@pytest.mark.parametrize("lead", [3.0, 1e9])
def test_a_cap_gives_an_upper_bound(lead):
    guess = sj.estimate(stopping.Race(lead), stopping.ENV, horizon=10**8, seeds=16)
    assert str(guess).startswith("16 runs, at most 1,600,000,000 rounds: at most about ")
    assert guess.is_capped
    assert guess.seconds > guess.compiling
