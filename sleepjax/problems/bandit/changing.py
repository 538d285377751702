"""Losses that change with time, fixed before the learner plays: switching, drifting, wandering and adversarial."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.problems.bandit.losses import CoinFlips, GivenMeans, Losses
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform

NEVER = 2**31 - 1  # later than any round
MAX_PHASES = 2**20
MAX_ARMS = 10**7


@pytree
class _Phased(GivenMeans, CoinFlips):
    """Coin flips whose means go through the rows of `means` in turn, and then start again."""

    def check(self) -> None:
        if not callable(self.means):
            self._store_means(0, 1, ndim=2)

    def _row(self, phase: Array) -> Array:
        return take(self.means, phase % len(self.means))


@pytree
class Switching(_Phased):
    """Losses of 0 or 1 whose means jump from each row of `means` to the next, and from the last to the first.

    Args:
        means: a row for each phase and a column for each arm, or a function of a NumPy generator that draws them.
        period: the number of rounds in the first phase.
        times: instead of `period`, the last round of each phase. The phase after the last of them never ends.
        growth: phase n, counted from 0, lasts period * growth^n rounds, to the nearest whole number.

    >>> Switching([[0.2, 0.8], [0.8, 0.2]], period=10, growth=2).schedule[:4].tolist()
    [10, 30, 70, 150]
    """

    period: int | None = None
    times: ArrayLike | None = None
    growth: float = 1.0
    schedule: Any = dataclasses.field(default=None, init=False, repr=False)  # the period, or each phase's last round

    def check(self) -> None:
        super().check()
        growth = float(check_numbers("growth", self.growth, 1, NEVER, ndim=0))
        if (self.period is None) == (self.times is None):
            raise InputError("Switching needs either period= or times=, and not both.")
        if self.times is None:
            period = check_count("period", self.period, high=NEVER)
            self._set(schedule=np.int32(period) if growth == 1 else _growing_phases(period, growth))
        elif growth != 1:
            raise InputError("growth= lengthens a period=, so it cannot be given with times=.")
        else:
            times = check_numbers("times", self.times, 1, NEVER, ndim=1)
            if (times != np.round(times)).any() or (np.diff(times) <= 0).any():
                raise InputError(f"times must be whole numbers in increasing order, not {self.times!r:.80}.")
            schedule = times.astype(np.int32)
            self._set(times=schedule, schedule=schedule)

    def expected(self, state: None, t: Array, region: Array | None) -> Array:
        if self.schedule.ndim == 0:
            return self._row((t - 1) // self.schedule)
        method = "compare_all" if len(self.schedule) <= 64 else "scan_unrolled"
        return self._row(jnp.searchsorted(self.schedule, t, method=method))


def _growing_phases(period: int, growth: float) -> np.ndarray:
    """Each phase's last round, in a table whose size is a power of two, so that settings share compiled code."""
    count = math.log1p(NEVER * (growth - 1) / period) / math.log(growth) + 1
    if count > MAX_PHASES / 2:
        raise InputError(f"With growth {growth!r} the phases hardly lengthen. Use growth=1, or a larger one.")
    phases = np.arange(max(64, 2 ** math.ceil(math.log2(count))))
    with np.errstate(over="ignore"):
        lengths = np.minimum(np.floor(period * growth**phases + 0.5), NEVER)
    return np.minimum(lengths.cumsum(), NEVER).astype(np.int32)


@pytree
class Drifting(_Phased):
    """Losses of 0 or 1 whose means glide from each row of `means` to the next along half a cosine wave.

    Args:
        means: as for `Switching`. Round 1 has the first row, and the last row leads back to it.
        period: the number of rounds from one row to the next.

    >>> Drifting([[0, 1], [1, 0]], period=100).expected(None, jnp.int32(101), None).tolist()
    [1.0, 0.0]
    """

    period: int

    def check(self) -> None:
        super().check()
        self._set(period=np.int32(check_count("period", self.period, high=NEVER)))

    def expected(self, state: None, t: Array, region: Array | None) -> Array:
        phase, elapsed = jnp.divmod(t - 1, self.period)  # in integers, since float32 cannot count past 2^24
        share = jnp.sin(jnp.pi / 2 * elapsed.astype(jnp.float32) / jnp.asarray(self.period, jnp.float32)) ** 2
        start = self._row(phase)
        return start + share * (self._row(phase + 1) - start)


@pytree
class RandomWalk(Losses):
    """Each arm's loss starts uniform on [0, 1] and moves each round by a uniform amount in [-step, step], clipped.

    Each seed has its own walk, which all learners share.
    """

    num_arms: int = static()
    step: float = 0.1
    bounded = True

    def check(self) -> None:
        self._set(num_arms=check_count("num_arms", self.num_arms, high=MAX_ARMS))
        self._store("step", 0, 1, ndim=0)

    def start(self, key: Array) -> Array:
        return uniform(key, arms(self.num_arms))

    def advance(self, state: Array, key: Array, t: Array) -> Array:
        return jnp.clip(state + self.step * (2 * uniform(key, arms(self.num_arms)) - 1), 0, 1)

    def expected(self, state: Array, t: Array, region: Array | None) -> Array:
        return state


@pytree
class Adversarial(Losses):
    """A fixed sequence on which learners that trust their averages have regret linear in `horizon`.

    1. For half of the horizon the arms take turns to lose 1 while the others lose 1/2. Round 1 staggers the totals so
       that the leader always loses next, which defeats following the leader.
    2. For a twentieth, arm 0 loses 0 and the others 1, which lures a learner to arm 0.
    3. From then on arm 0 loses 0.4 and the others 0. Its mean stays below their old ones, and their confidence
       intervals are by now too narrow for UCB to try them again.

    >>> [Adversarial(1000).expected(None, jnp.int32(t), None).tolist() for t in (1, 2, 3, 501)]
    [[0.5, 0.75], [1.0, 0.5], [0.5, 1.0], [0.0, 1.0]]
    """

    horizon: int
    num_arms: int = static(default=2)
    bounded = True

    def check(self) -> None:
        self._set(horizon=np.int32(check_count("horizon", self.horizon, high=NEVER)))
        self._set(num_arms=check_count("num_arms", self.num_arms, low=2, high=MAX_ARMS))

    def expected(self, state: None, t: Array, region: Array | None) -> Array:
        arm, half = arms(self.num_arms), self.horizon // 2
        turn = (arm == (t - 2) % self.num_arms).astype(jnp.float32)
        rotation = (1 + jnp.where(t == 1, arm.astype(jnp.float32) / self.num_arms, turn)) / 2
        lure, trap = jnp.where(arm == 0, 0.0, 1.0), jnp.where(arm == 0, 0.4, 0.0)
        return jnp.where(t <= half, rotation, jnp.where(t <= half + self.horizon // 20, lure, trap))
