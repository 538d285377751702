"""Each program is compiled once, in this process or an earlier one, and a bad cache costs only time."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.compiler import cache
from sleepjax.engine.sweeps.program import cached_program
from sleepjax.protocol.keys import streams_of, streams_on_host
from tests.engine.helpers import Fixed, assert_same_numbers, compilations

ENV = sj.Environment(sj.Bernoulli(sj.RandomMeans(4)), sj.graphs.ErdosRenyi(density=0.4))


def simulate(learner=None, **changes):
    return sj.simulate(learner or sj.Exp3(), ENV, **{"horizon": 50, "seeds": 1} | changes)


def forget():
    """As if Python had been restarted."""
    cached_program.cache_clear()


@pytest.mark.parametrize(
    "changes",
    [{"draws": 700}, {"seeds": 3000}, {"checkpoints": 3}, {"checkpoints": "all", "horizon": 600}, {"key": 9}],
    ids=str,
)
def test_other_runs_and_checkpoints_compile_nothing(changes):
    first = simulate()
    with compilations() as compiled:
        other = simulate(**changes)
    assert (compiled, other.batch_width) == ([], first.batch_width)


def test_more_runs_leave_the_first_as_they_were():
    few = simulate(draws=2, seeds=3)
    assert_same_numbers(simulate(draws=40, seeds=30).isel(draw=slice(2), seed=slice(3)), few)


def test_a_long_sweep_has_the_width_that_suits_it(monkeypatch):
    monkeypatch.setattr("sleepjax.engine.sweeps.runner.in_threads", lambda jobs, *_: next(jobs))
    monkeypatch.setattr("sleepjax.engine.sweeps.program.Compiler.start", lambda *_: None)
    widths = [json.loads(simulate(horizon=horizon).batch_width)["Exp3"] for horizon in (10**4, 10**8)]
    assert widths[0][0] >= 64
    assert widths[1] == [1]


def test_a_swept_horizon_shares_one_program_and_keeps_each_rate():
    simulate()
    with compilations() as compiled:
        swept = simulate(horizon=sj.over("horizon", [70, 900]), checkpoints=1)
    assert not compiled
    for horizon in 70, 900:
        given = simulate(sj.Exp3(eta=np.sqrt(2 * np.log(4) / (4 * horizon))), horizon=horizon)
        assert swept.regret.sel(horizon=horizon, t=horizon).item() == given.regret.sel(t=horizon).item()


def test_the_hosts_streams_are_jaxs():
    key, draws, seeds = np.array([5, 2**32 - 1], np.uint32), np.array([0, 7, 2**31 - 1]), np.array([3, 0, 2**31 - 1])
    expected = [streams_of(sj.run_key(key, *run)) for run in zip(draws.tolist(), seeds.tolist(), strict=True)]
    np.testing.assert_array_equal(np.transpose(streams_on_host(key, draws, seeds)), expected)


def by_rollout(learner):
    return sj.rollout(learner, ENV.draw(), 0, horizon=50).regret[-1].item()


def by_simulate(learner):
    return simulate(learner).regret.values[..., -1].item()


@pytest.mark.parametrize("run", [by_simulate, by_rollout])
def test_a_program_is_loaded_after_a_restart(run, disk_cache):
    settings = dict(jax.config.values)
    forget()
    first = run(Fixed(1))
    forget()
    with compilations() as compiled:
        assert run(Fixed(1)) == first
    assert not compiled
    assert len(list(disk_cache.glob("*/*"))) == 1
    assert jax.config.values == settings


def cut_short(file, patch):
    file.write_bytes(file.read_bytes()[:-9])


def one_bit_flipped(file, patch):
    content = file.read_bytes()
    file.write_bytes(content[:5000] + bytes([content[5000] ^ 1]) + content[5001:])


def whole_but_unreadable(file, patch):
    file.write_bytes(cache._checksum(file, b"from the future") + b"from the future")


def of_another_sleepjax(file, patch):
    patch.setattr(cache, "_COMPILER", "newer")


def under_other_flags(file, patch):
    patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")


@pytest.mark.parametrize(
    "harm", [cut_short, one_bit_flipped, whole_but_unreadable, of_another_sleepjax, under_other_flags]
)
def test_a_damaged_or_stale_program_is_compiled_again_and_replaced(harm, disk_cache, monkeypatch):
    forget()
    first = by_simulate(Fixed(1))
    harm(*disk_cache.glob("*/*"), monkeypatch)
    for count in 1, 0:
        forget()
        with compilations() as compiled:
            assert by_simulate(Fixed(1)) == first
        assert len(compiled) == count


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_to_is_not_used(disk_cache):
    forget()
    by_simulate(Fixed(1))
    (folder,) = disk_cache.iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    folder.chmod(0o777)
    forget()
    with compilations() as compiled:
        by_simulate(Fixed(1))
    assert compiled


def test_a_full_disk_leaves_nothing_behind(disk_cache, monkeypatch):
    def write_some(path, content, write=cache.Path.write_bytes):
        write(path, content[:10])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache.Path, "write_bytes", write_some)
    forget()
    assert by_simulate(Fixed(1)) >= 0
    assert not list(disk_cache.glob("*/*"))


def test_jaxs_switch_turns_it_off(disk_cache):
    jax.config.update("jax_enable_compilation_cache", False)
    forget()
    by_simulate(Fixed(1))
    assert not disk_cache.exists()


def test_the_least_recently_used_entries_go(tmp_path):
    for age, name in enumerate(["new-cache", "old-cache", "other"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (0, 1000 - age))
    cache.trim(tmp_path, 15)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new-cache", "other"]


def test_a_new_process_loads_the_program_unless_its_learner_was_edited(disk_cache):
    program = """
import sys, jax, jax.numpy as jnp, sleepjax as sj
from tests.engine.helpers import compilations

@sj.pytree
class Solves:
    def init(self, problem):
        return ()

    def step(self, state, obs):
        return state, jnp.linalg.solve(obs.t * jnp.eye(3), jnp.arange(3.0) != int(sys.argv[1])).argmin()

with compilations() as compiled:
    result = sj.simulate(Solves(), sj.Environment(sj.Bernoulli([0, 0.5, 1])), horizon=10, seeds=1)
print(result.regret.values.max(), len(compiled))
"""
    outputs = [subprocess.check_output([sys.executable, "-c", program, arm], text=True).split() for arm in "112"]
    assert outputs == [["5.0", "1"], ["5.0", "0"], ["10.0", "1"]]


def test_an_axis_that_shadows_xarray_is_refused_in_a_first_sweep_too():
    program = (
        "import sys, sleepjax as sj; simulate = sj.simulate; assert 'xarray' not in sys.modules;"
        "simulate(sj.UCB(sj.over('mean', [1, 2])), sj.Environment(sj.Bernoulli([0, 1])), horizon=5, seeds=1)"
    )
    assert (
        "'mean' would shadow" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize(("progress", "expected"), [(None, "Compiling Exp3 (1 of 1)\n"), (False, "")])
def test_a_log_is_told_what_is_being_compiled(progress, expected, monkeypatch, capsys):
    monkeypatch.setattr("sleepjax.engine.sweeps.runner.QUIET_SECONDS", 0)
    forget()
    simulate(progress=progress)
    assert capsys.readouterr().err == expected
    simulate(progress=progress)
    assert capsys.readouterr().err == ""


def test_an_estimate_includes_compiling():
    forget()
    cold, warm = (sj.estimate(sj.Exp3(), ENV, horizon=50, seeds=1) for _ in range(2))
    assert cold.seconds > cold.compiling > warm.compiling
