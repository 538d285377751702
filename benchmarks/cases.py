"""One learner on one kind of environment, through one interface."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil

import sleepjax as sj
from benchmarks.timing import spread_means, timed
from sleepjax.engine.sweeps.program import cached_program
from sleepjax.experiments.experiment import load_experiment

KINDS = ("bandit", "sleeping", "awake sets", "stochastic graph", "switching", "abstention")
INTERFACES = ("simulate", "rollout", "cli")
_TRIAL_HORIZON = 2000
_SECONDS = 0.3  # of running, which a case's horizon is chosen to take


class Case(NamedTuple):
    learner: str
    kind: str
    arms: int
    runs: int
    interface: str = "simulate"
    horizon: int | None = None  # by default, long enough to time


def _table(kind, **settings):
    listed = [f"{name} = {value if str(value)[0] == '{' else json.dumps(value)}" for name, value in settings.items()]
    return "{ " + ", ".join([f'type = "{kind}"', *listed]) + " }"


def environment_table(kind, arms):
    """The environment as an experiment file writes it, so that every interface runs the same one."""
    means, graph = spread_means(arms).tolist(), _table("ErdosRenyi", density=0.3)
    losses = _table("Bernoulli", means=means)
    if kind == "abstention":
        rings = int(np.clip(arms // 10, 2, 21))
        experts = _table("Hyperplanes", count=max(1, arms // rings), rings=rings)
        return _table("Abstention", data='{ file = "breast_cancer", quiet = true }', cost=0.2, experts=experts)
    if kind == "awake sets":
        return _table(
            "Environment", losses=losses, graph=graph, awake=_table("AwakeSets", sets=awake_sets(arms).tolist())
        )
    if kind == "switching":
        return _table("Environment", losses=_table("Switching", means=[means, means[::-1]], period=100))
    others = {
        "bandit": {},
        "sleeping": {"graph": graph, "awake": 0.7},
        "stochastic graph": {"graph": _table("Stochastic", graph=graph, p=0.5)},
    }
    return _table("Environment", losses=losses, **others[kind])


def awake_sets(arms):
    return np.unique(np.random.default_rng(0).random((8, arms)) < 0.7, axis=0)


def through_rollout(learner, env, horizon, runs):
    """A function that gives every run's final regret from one compiled call."""
    instance, keys = env.draw(0, 0, analyse=learner.needs.analysis), jax.random.split(jax.random.key(0), runs)
    run = jax.jit(jax.vmap(lambda instance, key: sj.rollout(learner, instance, key, horizon=horizon), (None, 0)))
    return lambda: np.asarray(run(instance, keys).regret)[:, -1]


def through_simulate(learner, env, horizon, runs):
    return lambda: sj.simulate([learner], env, horizon=horizon, seeds=runs, progress=False).regret.values[..., -1]


class Measure(NamedTuple):
    horizon: int
    speed: float  # millions of rounds a second, once compiled
    compile: float  # seconds; for the command line, what a first run takes more than one with the cache filled
    megabytes: float | None = None  # the peak of a process that does nothing else


def _write(case, horizon, folder):
    path = Path(folder) / "case.toml"
    sizes = f'horizon = {horizon}\nseeds = {case.runs}\nlearners = ["{case.learner}"]'
    path.write_text(f"{sizes}\nenv = {environment_table(case.kind, case.arms)}\n")
    return path


def _load(case, horizon):
    with tempfile.TemporaryDirectory() as folder:
        return load_experiment(_write(case, horizon, folder))


def horizon_for(case):
    """The case's horizon. Raises `InputError` where the learner refuses the environment."""
    if case.horizon:
        return case.horizon
    estimate = _load(case, _TRIAL_HORIZON).estimate()
    rounds = _TRIAL_HORIZON * _SECONDS / (estimate.seconds - estimate.compiling)
    return _TRIAL_HORIZON if 0.5 < _TRIAL_HORIZON / rounds < 2 else int(np.clip(float(f"{rounds:.1g}"), 250, 10**7))


def measure(case):
    """Time a case in this process."""
    horizon = horizon_for(case)
    arguments = _load(case, horizon).arguments
    through = through_rollout if case.interface == "rollout" else through_simulate
    cached_program.cache_clear()  # so that the trial has not compiled it already
    timing = timed(through(*arguments["learners"].values(), arguments["env"], horizon, case.runs), repeats=1)
    return Measure(horizon, horizon * case.runs / timing.best / 1e6, timing.compile)


def run_process(*arguments, **options):
    """Run Python with these arguments: its seconds, its peak megabytes and its output.

    Memory is sampled, because the peak that the system reports for a child includes its parent's.
    """
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *arguments], stdout=output, **options)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        if process.returncode:
            raise RuntimeError(f"python {' '.join(arguments)} failed.")
        output.seek(0)
        return time.perf_counter() - start, peak / 1e6, output.read()


def measure_alone(case):
    """Time a case in a new process. The command line's speed counts everything: start-up, saving and the figure."""
    case = case._replace(horizon=horizon_for(case))
    if case.interface != "cli":
        _, megabytes, output = run_process("-m", "benchmarks.cases", json.dumps(case))
        return Measure(*json.loads(output)[:3], megabytes)
    with tempfile.TemporaryDirectory() as folder:
        command = "-m", "sleepjax", "run", str(_write(case, case.horizon, folder)), "--out", f"{folder}/case.nc"
        options = {"env": os.environ | {"SLEEPJAX_CACHE": folder}, "stderr": subprocess.DEVNULL}
        (cold, megabytes, _), (warm, _, _) = (run_process(*command, "--overwrite", **options) for _ in range(2))
    return Measure(case.horizon, case.horizon * case.runs / warm / 1e6, max(cold - warm, 0), megabytes)


if __name__ == "__main__":
    print(json.dumps(measure(Case(*json.loads(sys.argv[1])))))
