"""Learners and checks that the engine's tests share."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

import sleepjax as sj

MEANS = [0.3, 0.5, 0.7]
ENV = sj.Environment(sj.Bernoulli(MEANS), awake=0.8)
# One shape for most tests, so that they share their programs.
SMALL = {"horizon": 60, "checkpoints": [1, 7, 30, 60], "batch_size": 4}


@sj.pytree
class Fixed:
    """Always plays `arm`, and so has a regret that is known exactly."""

    arm: int = 0

    def init(self, problem):
        return jnp.int32(0)

    def step(self, state, obs):
        return state + 1, jnp.asarray(self.arm)

    def diagnostics(self, state):
        return {"rounds": state}


def assert_same_numbers(one, other):
    """Bit for bit, with NaN equal to NaN."""
    assert set(one.data_vars) == set(other.data_vars)
    for name in one.data_vars:
        np.testing.assert_array_equal(one[name].values, other[name].values, err_msg=name, strict=True)


def assert_run_is_rollout(run, learner, env, key=0, record=(), horizon=SMALL["horizon"]):
    """`run` is one learner, point, draw and seed of a result."""
    draw, seed, run = int(run.draw), int(run.seed), run.sel(t=slice(horizon))
    instance, key = env.draw(key, draw), sj.run_key(key, draw, seed)
    trace = sj.rollout(learner, instance, key, horizon=horizon, checkpoints=run.t.values, record=record)
    for name, values in trace.recorded.items():
        found = run[name].values[:, : values.shape[1]] if values.ndim == 2 else run[name].values
        np.testing.assert_allclose(found, values, rtol=1e-6, atol=1e-6, err_msg=name)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that is compiled."""
    found = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            found.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
