"""A learner that plays at random and writes down all that it is shown."""

import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import sleepjax as sj
from sleepjax.learners.rules.choosing import sample
from sleepjax.protocol.randomness import uniform

RECORD = ("action", "pulls", "observations", "expert_regret")


def shapes_of_notes(arms):
    shapes = dict.fromkeys(("region", "row", "last_action", "last_region", "seen_own", "own_loss", "labelled"), ())
    shapes |= dict.fromkeys(("awake", "last_awake", "seen", "losses"), (arms,))
    return shapes | dict.fromkeys(("graph", "last_graph"), (arms, arms))


@sj.pytree
class Notebook:
    """All of a round's notes are in one row, which is quicker to compile than an array for each."""

    rows: jax.Array
    arms: int = sj.static()

    def read(self):
        shapes = shapes_of_notes(self.arms)
        parts = np.split(np.asarray(self.rows), np.cumsum(list(map(math.prod, shapes.values())))[:-1], axis=1)
        return {name: part.reshape(-1, *shapes[name]) for name, part in zip(shapes, parts, strict=True)}


@sj.pytree
class Probe(sj.Learner):
    needs: sj.Needs = sj.static(default=sj.Needs())
    label = "probe"

    def init(self, problem):
        width = sum(map(math.prod, shapes_of_notes(problem.num_arms).values()))
        return Notebook(jnp.zeros((problem.horizon, width)), problem.num_arms)

    def step(self, state, obs):
        last = obs.last
        shown = {"awake": obs.awake, "region": obs.region, "graph": obs.graph, "labelled": last.labelled}
        shown |= {"last_action": last.action, "last_awake": last.awake, "last_region": last.region}
        shown |= {"seen": last.seen, "losses": last.losses, "seen_own": last.seen_own, "own_loss": last.loss}
        shown |= {"last_graph": last.graph, "row": None if obs.features is None else obs.features[0]}
        notes = [
            jnp.full(shape, -9.0 if shown[name] is None else shown[name], jnp.float32).ravel()
            for name, shape in shapes_of_notes(state.arms).items()
        ]
        rows = state.rows.at[obs.t - 1].set(jnp.concatenate(notes))
        return Notebook(rows, state.arms), sample(obs.awake, uniform(obs.key))


def probe(env, horizon, key=0, **needs):
    """One run's records and the probe's notes, a row for each round. What was not disclosed is None.

    Feedback stands in the row of the round that it is about, so the last round is dropped.
    """
    instance = env.draw(analyse=False)
    trace = sj.rollout(Probe(sj.Needs(**needs)), instance, key, horizon=horizon, checkpoints="all", record=RECORD)
    notes, recorded = trace.state.read(), jax.device_get(trace.recorded)
    assert notes["last_action"][0] == -1
    for name in ("seen", "losses", "last_awake", "seen_own", "own_loss"):
        assert not notes[name][0].any(), f"round 1 was shown {name}"
    before = ("awake", "region", "graph", "row")
    notes = {name: tape[:-1] if name in before else tape[1:] for name, tape in notes.items()}
    types = dict.fromkeys(("region", "row", "last_action", "last_region"), int)
    types |= {"losses": float, "own_loss": float}
    notes = {name: None if (tape == -9).all() else tape.astype(types.get(name, bool)) for name, tape in notes.items()}
    return SimpleNamespace(**notes, **{name: values[:-1] for name, values in recorded.items()}, name=trace.comparator)


def assert_cumulative(recorded, per_round):
    np.testing.assert_allclose(recorded, np.cumsum(per_round, axis=0), atol=2e-4, rtol=1e-5)


def assert_frequency(happened, chance, possible=None):
    """Each column of `happened` is true as often as `chance` says, within 4.5 standard errors."""
    trials = len(happened) if possible is None else possible.sum(0)
    chance = np.asarray(chance, float)
    assert (np.abs(happened.sum(0) - trials * chance) <= 4.5 * np.sqrt(trials * chance * (1 - chance))).all()
