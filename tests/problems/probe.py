"""A learner that plays at random and writes down all that it is shown."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import sleepjax as sj
from sleepjax.learners.rules.choosing import sample
from sleepjax.protocol.randomness import uniform

RECORD = ("action", "pulls", "observations", "expert_regret")


@sj.pytree
class Probe(sj.Learner):
    needs: sj.Needs = sj.static(default=sj.Needs())
    label = "probe"

    def init(self, problem):
        arms = problem.num_arms
        shapes = dict.fromkeys(("region", "row", "last_action", "last_region", "seen_own", "own_loss", "labelled"), ())
        shapes |= dict.fromkeys(("awake", "last_awake", "seen", "losses"), (arms,))
        shapes |= dict.fromkeys(("graph", "last_graph"), (arms, arms))
        return {name: jnp.full((problem.horizon, *shape), -9.0) for name, shape in shapes.items()}

    def step(self, state, obs):
        last = obs.last
        shown = {"awake": obs.awake, "region": obs.region, "graph": obs.graph, "labelled": last.labelled}
        shown |= {"last_action": last.action, "last_awake": last.awake, "last_region": last.region}
        shown |= {"seen": last.seen, "losses": last.losses, "seen_own": last.seen_own, "own_loss": last.loss}
        shown |= {"last_graph": last.graph, "row": None if obs.features is None else obs.features[0]}
        state = state | {
            name: state[name].at[obs.t - 1].set(value.astype(jnp.float32))
            for name, value in shown.items()
            if value is not None
        }
        return state, sample(obs.awake, uniform(obs.key))


def probe(env, horizon, key=0, **needs):
    """One run's records and the probe's notes, a row for each round. What was not disclosed is None.

    Feedback stands in the row of the round that it is about, so the last round is dropped.
    """
    instance = env.draw(analyse=False)
    trace = sj.rollout(Probe(sj.Needs(**needs)), instance, key, horizon=horizon, checkpoints="all", record=RECORD)
    notes, recorded = jax.device_get((trace.state, trace.recorded))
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
