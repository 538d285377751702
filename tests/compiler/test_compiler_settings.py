"""The compiler's settings give way to the user's, and to XLA's own on a failure. SLEEPJAX_PLAIN drops the passes."""

import jax
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.compiler import cache
from sleepjax.compiler.compiling import Executable, compiler_options
from sleepjax.compiler.lanes import Batch
from sleepjax.engine import rollout
from sleepjax.engine.sweeps.program import Program, cached_program
from tests.engine.helpers import Fixed, assert_same_numbers, compilations

ENV = sj.Environment(sj.Bernoulli([0.2, 0.5, 0.8]))
OPTIONS = compiler_options("cpu", 100)
BAD_GRAPH = "INTERNAL: Failed to update CUDA graph"


class Failing:
    """A compiled program that raises `error` in every call after the first few."""

    def __init__(self, compiled, error, good_calls=0):
        self.compiled, self.error, self.good_calls = compiled, error, good_calls

    def __call__(self, *arguments):
        self.good_calls -= 1
        if self.good_calls < 0:
            raise self.error
        return self.compiled(*arguments)


@pytest.fixture
def compiler(monkeypatch):
    """Lists whether each compilation had settings. Those that had give programs that fail, once `error` is set."""

    class Compiler(list):
        error, good_calls, plain_too = None, 0, False

    def compile_(lowered, options=None, real=jax.stages.Lowered.compile):
        seen.append(bool(options))
        fails = seen.error and (options or seen.plain_too)
        return Failing(real(lowered, options), seen.error, seen.good_calls) if fails else real(lowered, options)

    seen = Compiler()
    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_)
    cached_program.cache_clear()
    yield seen
    cached_program.cache_clear()


def doubling(function=lambda x: 2 * x, options=OPTIONS):
    return Executable(None, lambda: jax.jit(function).lower(1.0), jax.devices()[:1], options)


@pytest.mark.parametrize(
    ("platform", "name", "value"),
    [
        ("gpu", "xla_gpu_enable_command_buffer", ""),
        ("gpu", "xla_gpu_enable_command_buffer", "-WHILE"),
        ("gpu", "xla_gpu_graph_min_graph_size", "5"),
        ("cpu", "xla_cpu_prefer_vector_width", "256"),
        ("cpu", "xla_disable_hlo_passes", "fusion"),
    ],
)
def test_a_flag_that_the_user_has_set_is_left_alone(platform, name, value, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--{name}_other=1")
    ours = compiler_options(platform, 100)
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_hlo_as_text --{name}={value}")
    assert set(ours) - set(compiler_options(platform, 100)) == {name}


def test_a_sweep_goes_on_to_the_same_result_when_its_program_fails_midway(compiler, monkeypatch):
    monkeypatch.setattr(Program, "next_stop", lambda _, t, times: min(t + 7, 50))
    sizes = {"horizon": 50, "seeds": 24, "batch_size": 4}
    expected = sj.simulate(sj.Exp3(), ENV, **sizes)
    cached_program.cache_clear()
    compiler.error, compiler.good_calls = jax.errors.JaxRuntimeError(BAD_GRAPH), 3
    with pytest.warns(RuntimeWarning, match="CUDA graph"):
        assert_same_numbers(sj.simulate(sj.Exp3(), ENV, **sizes), expected)
    assert_same_numbers(sj.simulate(sj.Exp3(), ENV, **sizes), expected)
    assert compiler == [True, True, False]


def test_a_program_from_disk_that_fails_is_compiled_anew(disk_cache, monkeypatch):
    def both():
        cached_program.cache_clear()
        swept = sj.simulate(Fixed(), ENV, horizon=20, seeds=2).loss.values
        return swept, sj.rollout(Fixed(), ENV.draw(), 0, horizon=20).loss

    expected = both()
    monkeypatch.setattr(cache, "load", lambda *_: Failing(None, jax.errors.JaxRuntimeError(BAD_GRAPH)))
    with pytest.warns(RuntimeWarning, match="CUDA graph") as caught:
        np.testing.assert_equal(jax.device_get(both()), jax.device_get(expected))
    assert len(caught) == 2


@pytest.mark.parametrize(
    "error", [ValueError(BAD_GRAPH), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: no memory to instantiate graph")]
)
def test_other_forms_of_a_graphs_failure_are_mended_too(error, compiler):
    compiler.error = error
    with pytest.warns(RuntimeWarning):
        assert doubling()(4.0) == 8


@pytest.mark.parametrize(
    "error", [jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes."), ValueError("shape")]
)
def test_an_error_that_no_setting_causes_compiles_nothing(error, compiler):
    compiler.error = error
    with pytest.raises(type(error), match=str(error)):
        doubling()(4.0)
    assert compiler == [True]


@pytest.mark.parametrize("good_calls", [0, 2])
def test_a_callback_that_raises_is_not_called_again(good_calls, compiler):
    calls = []

    def on_host(x):
        calls.append(1)
        return x * np.float32(1 / (len(calls) <= good_calls))

    executable = doubling(lambda x: jax.pure_callback(on_host, jax.ShapeDtypeStruct((), np.float32), x))
    for _ in range(good_calls):
        executable(4.0)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="ZeroDivisionError"):
        executable(4.0)
    assert (len(calls), compiler) == (good_calls + 1, [True])


@pytest.mark.parametrize(("options", "compiled"), [(OPTIONS, [True, False]), ({}, [False])])
def test_an_error_that_stays_is_raised_after_one_plain_compilation(options, compiled, compiler):
    compiler.error, compiler.plain_too = jax.errors.JaxRuntimeError("INTERNAL: illegal address"), True
    executable = doubling(options=options)
    for _ in range(3):
        with pytest.raises(jax.errors.JaxRuntimeError, match="illegal address"):
            executable(4.0)
    assert compiler == compiled


def by_simulate(**options):
    return sj.simulate(Fixed(1), ENV, horizon=20, seeds=32, **options).loss.values


def by_rollout(key=0):
    return sj.rollout(Fixed(1), ENV.draw(), key, horizon=20).loss


def by_vmap():
    return jax.jit(jax.vmap(lambda key: by_rollout(key)))(jax.random.split(jax.random.key(0), 32))


def forget_programs():
    cached_program.cache_clear()
    rollout._jitted.clear_cache()


@pytest.mark.parametrize("run", [by_simulate, by_rollout, by_vmap])
def test_plain_uses_no_pass_and_no_program_that_did(run, disk_cache, monkeypatch):
    forget_programs()
    expected = run()
    monkeypatch.setenv("SLEEPJAX_PLAIN", "1")
    monkeypatch.setattr(Batch, "evaluate", lambda *_: pytest.fail("A pass ran."))
    with compilations() as compiled:
        np.testing.assert_array_equal(run(), expected)
    assert compiled
    assert len(list(disk_cache.glob("*/*"))) == (0 if run is by_vmap else 2)


@pytest.mark.parametrize(("first", "then"), ["01", "10"])
def test_a_saved_sweep_resumes_with_or_without_the_passes(first, then, monkeypatch, tmp_path):
    expected, starts = by_simulate(), []

    def next_stop(program, t, times):
        starts.append(t)
        if starts == [0, 10]:
            raise KeyboardInterrupt
        return t + 10

    monkeypatch.setattr(Program, "next_stop", next_stop)
    monkeypatch.setenv("SLEEPJAX_PLAIN", first)
    with pytest.raises(KeyboardInterrupt):
        by_simulate(out=tmp_path / "sweep.nc")
    monkeypatch.setenv("SLEEPJAX_PLAIN", then)
    np.testing.assert_array_equal(by_simulate(out=tmp_path / "sweep.nc"), expected)
    assert starts == [0, 10, 10]


def test_an_unclear_value_of_plain_is_refused(monkeypatch):
    monkeypatch.setenv("SLEEPJAX_PLAIN", "yes")
    with pytest.raises(sj.InputError, match="SLEEPJAX_PLAIN must be 1"):
        by_simulate()
