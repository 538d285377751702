import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from examples.games import Corrupted, Stalker

MEANS = np.array([0.02, 0.5], np.float32)


@sj.pytree
class Coins(sj.Game):
    shift: float = 0.0
    bounded = True

    def round(self, state, key, t):
        return sj.Round(jax.random.bernoulli(key, MEANS), means=MEANS)


def changed(**methods):
    return sj.pytree(type("Changed", (Coins,), {**methods, "__module__": __name__}))()


FAULTS = {
    "no round": ({"round": lambda self, state, key, t: MEANS}, "must return an sj.Round"),
    "numpy": ({"round": lambda self, state, key, t: sj.Round(np.random.rand(2))}, "NumPy's global random"),
    "branch": ({"round": lambda self, state, key, t: sj.Round(MEANS if t > 1 else -MEANS)}, r"under jit.*line \d+"),
    "promise": ({"round": lambda self, state, key, t: sj.Round(MEANS * t)}, "`bounded`, in round 3"),
    "means": ({"round": lambda self, state, key, t: sj.Round(MEANS, MEANS / 2)}, "Arm 0's losses lie 0.01 above"),
    "state": ({"react": lambda self, state, round, action: action}, "state changes structure"),
    "draw": ({"draw": lambda self, rng: dataclasses.replace(self, shift=np.random.rand())}, "same draw differs"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_named(fault):
    methods, words = FAULTS[fault]
    with pytest.raises(sj.InputError, match=f"Changed fails check_environment(.|\n)*{words}"):
        sj.check_environment(changed(**methods))


@pytest.mark.parametrize(
    "env", [Coins(), Stalker(), Corrupted(MEANS), sj.Table(np.eye(3))], ids=lambda env: type(env).__name__
)
def test_sound_problems_pass(env):
    assert sj.check_environment(env)


def test_what_is_not_a_pytree():
    class Plain(sj.Game):
        def round(self, state, key, t):
            return sj.Round(jnp.zeros(2))

    assert "must be a pytree" in str(sj.check_environment(Plain(), raises=False))


def test_a_short_problem_is_played_for_as_long_as_it_lasts():
    data = sj.Dataset(np.arange(40.0), np.arange(40) % 2)
    assert sj.check_environment(sj.Environment(sj.Bernoulli(MEANS), awake=np.eye(2, dtype=bool)))
    assert sj.check_environment(sj.Abstention(data, 0.3, sj.experts.Hyperplanes(2, rings=2), order="shuffled"))
    assert sj.check_learner(sj.Uniform(), sj.Contextual(data))
