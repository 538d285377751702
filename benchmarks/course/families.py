"""The families of problem. Those of one track have the same shapes, so a learner is compiled once for all of them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import sleepjax as sj
from sleepjax.problems.bandit.losses import WithContext
from sleepjax.protocol.randomness import coins, uniform

PHASES = 4
SETS = 4  # awake sets, where the means depend on them
ROWS = 4000  # of a data set for abstention


class Family(NamedTuple):
    """How a family differs from a bandit with fixed means, evenly spread up to some jitter.

    Attributes:
        means: the least and the greatest chance of the higher loss. In abstention, of a model's mistake.
        low, unit: a loss is `low` or `low + unit`.
        graph: "own", "side", "faint" (self-loops fail unequally), "loopless" or "revealing".
        twist: a change to the means or to who is awake, which the track's drawing function makes.
    """

    track: str
    means: tuple[float, float] = (0.2, 0.8)
    low: float = 0.0
    unit: float = 1.0
    graph: str = "own"
    twist: str = ""


class Track(NamedTuple):
    arms: int = 6
    sleeping: bool = False
    bounded: bool = True
    delay: int = 0


TRACKS = {
    "awake": Track(),
    "sleeping": Track(sleeping=True),
    "many arms": Track(arms=40),
    "delay": Track(sleeping=True, delay=50),
    "awake sets": Track(sleeping=True),
    "wide": Track(bounded=False),
    "abstention": Track(arms=3),
}
FAMILIES = {
    "ordinary": Family("awake"),
    "side observations": Family("awake", graph="side"),
    "means near 0": Family("awake", means=(0.005, 0.15)),
    "means near 1": Family("awake", means=(0.85, 0.995)),
    "small losses": Family("awake", unit=0.1),
    "shifted losses": Family("awake", low=0.7, unit=0.3),
    "one good arm": Family("awake", means=(0.3, 0.5), twist="one good"),
    "faint loops": Family("awake", graph="faint"),
    "no loops": Family("awake", graph="loopless"),
    "a revealing arm": Family("awake", graph="revealing"),
    "the best changes": Family("awake", twist="switch"),
    "contexts": Family("awake", twist="contexts"),
    "contexts, a rare winner": Family("awake", means=(0.1, 0.3), twist="rare winner"),
    "contexts, no loops": Family("awake", graph="loopless", twist="contexts"),
    "unequal waking": Family("sleeping", twist="unequal"),
    "unequal waking, faint loops": Family("sleeping", graph="faint", twist="unequal"),
    "unequal waking, no loops": Family("sleeping", graph="loopless", twist="unequal"),
    "better arms arrive": Family("sleeping", graph="side", twist="arrivals"),
    "the best arms leave": Family("sleeping", graph="side", twist="departures"),
    "arrivals in hard times": Family("sleeping", means=(0.05, 0.45), graph="side", twist="hard times"),
    "means depend on who is awake": Family("awake sets", twist="dependent"),
    "means depend on who is awake, side observations": Family("awake sets", graph="side", twist="dependent"),
    "many arms": Family("many arms"),
    "many arms, side observations": Family("many arms", graph="side"),
    "delay": Family("delay", graph="side", twist="unequal"),
    "tiny losses": Family("wide", unit=0.001),
    "wide losses": Family("wide", low=-30, unit=100),
    "a high level": Family("wide", low=1000, unit=3),
    "contexts, wide losses": Family("wide", low=-30, unit=100, twist="contexts"),
    "confidence tells": Family("abstention", means=(0.15, 0.35), twist="informative"),
    "confidence says nothing": Family("abstention", means=(0.12, 0.4)),
    "no model is worth asking": Family("abstention", means=(0.3, 0.45)),
    "a rare class": Family("abstention", means=(0.03, 0.3), twist="imbalance"),
}


@sj.pytree
class Phased(WithContext):
    """Losses of two values, whose chances are linear in one feature. They and the arms present go through phases."""

    chances: Any  # (phases, arms)
    slopes: Any
    present: Any  # (phases, arms)
    low: Any
    unit: Any
    period: Any
    num_arms: int = sj.static()
    bounded: bool = sj.static()
    has_gaps: bool = sj.static()
    feature_shape = (2,)

    def start(self, key):
        return jnp.float32(0)

    def advance(self, state, key, t):
        return 2 * uniform(key) - 1

    def features_in(self, state, t):
        return jnp.stack([state, jnp.float32(1)])

    def present_in(self, state, t):
        return self._now(self.present, t)

    def expected(self, state, t, region):
        return self.low + self.unit * jnp.clip(self._now(self.chances, t) + state * self.slopes, 0, 1)

    def sample(self, means, key, arms):
        return self.low + self.unit * coins(key, (means - self.low) / self.unit)

    def _now(self, rows, t):
        return rows[jnp.clip((t - 1) // self.period, 0, PHASES - 1)]


def draw(family, horizon, reverse, rng):
    """An instance with the best arm or model first, or with `reverse` the same one numbered backwards."""
    track = TRACKS[family.track]
    ranks = np.linspace(0, 1, track.arms) + np.r_[0, rng.uniform(-0.3, 0.3, track.arms - 2), 0] / track.arms
    order = np.arange(track.arms)[:: -1 if reverse else 1]
    if family.track == "abstention":
        return draw_abstention(family, np.interp(ranks, [0, 1], family.means), order, rng)
    if family.track == "awake sets":
        return draw_awake_sets(family, np.interp(ranks, [0, 1], family.means), order, rng)
    return draw_arms(family, np.interp(ranks, [0, 1], family.means), order, horizon, rng)


def draw_arms(family, means, order, horizon, rng):
    track, size = TRACKS[family.track], len(means)
    phase, arm = np.ogrid[:PHASES, :size]
    chances, slopes, present, awake = np.tile(means, (PHASES, 1)), np.zeros(size), phase + arm >= 0, np.full(size, 0.95)
    match family.twist:
        case "one good":
            chances[:, 1:] = means[-1]
        case "switch":
            chances[1:] = np.roll(means, size // 2)
        case "contexts":
            chances, slopes = 0.5 + (chances - 0.5) / 4, rng.permutation(np.linspace(-0.4, 0.4, size))
        case "rare winner":
            chances[:, -1], slopes[-1] = 0.7, -0.9
        case "unequal":
            awake = rng.permutation(np.linspace(0.15, 0.95, size))
        case "arrivals":
            present = arm >= PHASES - 1 - phase
        case "departures":
            present = arm >= phase
        case "hard times":
            present, chances = arm >= PHASES - 1 - phase, chances + 0.17 * phase
    numbers = map(np.float32, (chances[:, order], slopes[order], family.low, family.unit))
    losses = Phased(
        **dict(zip(("chances", "slopes", "low", "unit"), numbers, strict=True)),
        present=present[:, order],
        period=np.int32(horizon // PHASES),
        num_arms=size,
        bounded=track.bounded,
        has_gaps=track.sleeping,
    )
    graph = draw_graph(family.graph, size, rng)[order][:, order]
    return sj.Environment(losses, graph, awake[order] if track.sleeping else None, comparator="mean", delay=track.delay)


def draw_awake_sets(family, means, order, rng):
    """Each awake set lacks another arm, and has the means in an order of its own."""
    size = len(means)
    sets = np.arange(size) != rng.permutation(size)[:SETS, None]
    rows = np.array([rng.permutation(means) for _ in sets])
    graph = draw_graph(family.graph, size, rng)[order][:, order]
    awake = sj.AwakeSets(sets[:, order], np.arange(1, SETS + 1) / (SETS * (SETS + 1) / 2))
    return sj.Environment(sj.Bernoulli(rows[:, order]), graph, awake, comparator="mean")


def draw_graph(kind, size, rng):
    loops, edges = np.eye(size), rng.uniform(0.3, 0.9, (size, size))
    match kind:
        case "own":
            graph = loops
        case "side":
            graph = np.maximum(loops, edges * (rng.random((size, size)) < 0.3))
        case "faint":
            graph = np.diag(rng.permutation(np.geomspace(0.15, 1, size)))
        case "loopless":
            graph = edges * (1 - loops)
        case "revealing":
            graph = edges * (np.arange(size) == size - 1)[:, None]
    graph[-1, 0] = max(graph[-1, 0], 1e-6)  # so that no graph is stored as booleans, which would be another program
    return graph


def draw_abstention(family, errors, order, rng):
    """Models with these rates of error, at a cost of 0.2. Each is one expert, which predicts on every row."""
    labels = rng.random(ROWS) < (0.03 if family.twist == "imbalance" else 0.5)
    sureness = rng.random((len(errors), ROWS))
    wrong = rng.random(sureness.shape) < errors[:, None] * (2 * expit(6 - 12 * sureness) if family.twist else 1)
    scores = np.where(wrong != labels, 1, -1) * (1.1 + 4 * sureness)
    data = sj.Dataset(np.c_[sureness.mean(0), np.ones(ROWS)], labels)
    return sj.Abstention(data, 0.2, sj.experts.FromScores(list(scores[order]), quantiles=[0]))
