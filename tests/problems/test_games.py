"""Users' games: the examples against plain loops, and what is asked of a game and its rounds."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from examples.games import Corrupted, Hearsay, Stalker, Sticky, paid, switches
from sleepjax.protocol.keys import round_keys, streams_of
from tests.problems.probe import assert_cumulative, assert_frequency, probe

T, MEANS = 200, np.array([0.6, 0.2, 0.5, 0.8], np.float32)
ROUNDS = np.arange(T - 1)


def for_each_round(draw):
    """What `draw` makes of the key that a game is given in each round."""
    keys = jax.vmap(lambda t: round_keys(streams_of(0), t).losses)(jnp.arange(1, T))
    return np.asarray(jax.vmap(draw)(keys))


def in_hindsight(run, losses):
    return np.cumsum(losses[ROUNDS, run.action][:, None] - losses, axis=0).max(1)


def test_an_adaptive_adversary():
    run, chances, habit, losses = probe(Stalker(4), T), for_each_round(lambda k: jax.random.uniform(k, (4,))), 0, []
    for chance, action in zip(chances, run.action, strict=True):
        losses.append((chance < 0.1 + 0.8 * habit).astype(float))
        habit = 0.9 * habit + 0.1 * np.eye(4)[action]
    assert_cumulative(run.loss, np.array(losses)[ROUNDS, run.action])
    np.testing.assert_array_equal(run.regret, in_hindsight(run, np.array(losses)))
    np.testing.assert_array_equal(run.seen, np.eye(4)[run.action])
    assert "hindsight" in run.name


def test_noisy_side_observations():
    run = probe(Hearsay(MEANS), T)
    losses = for_each_round(lambda key: jax.random.uniform(jax.random.split(key)[0], (4,))) < MEANS
    shown = losses + 0.3 * for_each_round(lambda key: jax.random.normal(jax.random.split(key)[1], (4,)))
    seen = (np.arange(4) - run.action[:, None]) % 4 != 2
    np.testing.assert_allclose(run.losses, shown * seen, atol=1e-6)
    np.testing.assert_allclose(run.own_loss, shown[ROUNDS, run.action], atol=1e-6)
    assert_cumulative(run.loss, losses[ROUNDS, run.action])
    assert_cumulative(run.regret, MEANS[run.action] - 0.2)


def test_corruption():
    run, left = probe(Corrupted(MEANS, budget=20), T), 20
    losses = for_each_round(lambda key: jax.random.uniform(key, (4,))) < MEANS
    for row, action, shown in zip(losses, run.action, run.own_loss, strict=True):
        framed = action == 1 and left > 0 and not row[1]
        assert shown == row[action] + framed
        left -= framed
    assert left == 0
    assert_cumulative(run.loss, losses[ROUNDS, run.action])


def test_switching_costs_and_metrics():
    record = ["action", paid, switches]
    run = sj.rollout(sj.UCB(), Sticky(MEANS, 0.5), 0, horizon=T - 1, checkpoints="all", record=record)
    coins, actions = for_each_round(lambda key: jax.random.uniform(key, (4,))) < MEANS, np.asarray(run.action)
    changes = np.array([0, *(old != new for old, new in itertools.pairwise(actions))])
    losses = coins[ROUNDS, actions] + 0.5 * changes
    assert_cumulative(run.loss, losses)
    assert_cumulative(run.switches, changes)
    assert_cumulative(run.paid, losses[:, None] - coins)


@sj.pytree
class Given(sj.Game):
    """The round that `parts` makes of its key and number."""

    parts: object = sj.static()
    binary: bool = sj.static(default=False)
    bounded: bool = sj.static(default=False)

    def round(self, state, key, t):
        return sj.Round(**{"losses": MEANS} | self.parts(key, t))


def test_sleeping_arms_features_and_uncertain_edges():
    def parts(key, t):
        awake = jax.random.bernoulli(key, 0.5, (4,))
        losses = jnp.where(awake, MEANS, jnp.nan)
        return {"losses": losses, "means": losses, "awake": awake, "features": t[None], "graph": jnp.full((4, 4), 0.3)}

    run = probe(Given(parts, bounded=True), 1000, features=True, regions=True)
    np.testing.assert_array_equal(run.row, np.arange(1, 1000))
    np.testing.assert_array_equal(run.region, run.awake @ [1, 2, 4, 8])
    np.testing.assert_array_equal(run.action < 0, ~run.awake.any(1))
    np.testing.assert_allclose(run.losses, MEANS * run.seen)
    assert_frequency(run.seen, 0.3, run.awake)
    best = np.where(run.awake, MEANS, 1).min(1)
    assert_cumulative(run.regret, np.where(run.action < 0, 0, MEANS[run.action] - best))


def test_many_awake_sets_are_compared_with_one_arm_while_it_is_awake():
    run = probe(Given(lambda key, t: {"awake": jax.random.bernoulli(key, 0.5, (4,))}), T)
    assert "rounds in which it was awake" in run.name
    np.testing.assert_allclose(run.regret, run.expert_regret, atol=1e-5)
    assert run.regret[-1] > 10


def test_a_graph_that_never_changes_can_be_told():
    @sj.pytree
    class Told:
        needs = sj.Needs(graph="known", analysis=True)

        def init(self, problem):
            return problem.graph.sum(), problem.analysis.independence[0]

        def step(self, state, obs):
            return state, 0

    assert sj.rollout(Told(), Hearsay(MEANS).draw(0, 0), 0, horizon=2).state == (12, 2)
    with pytest.raises(sj.InputError, match=r"Told cannot run.*changes from round to round"):
        sj.rollout(Told(), Given(lambda key, t: {"graph": jnp.eye(4) / t}).draw(0, 0), 0, horizon=2)


@sj.pytree
class Level(sj.Game):
    scale: float = 1.0
    level: float = 0.0

    def draw(self, rng):
        return dataclasses.replace(self, level=rng.random())

    def round(self, state, key, t):
        return sj.Round(jnp.full(2, self.scale * self.level))


def test_a_game_is_drawn_swept_saved_and_sharded(tmp_path):
    game, sizes = Level(scale=sj.over("scale", [1, 2])), {"horizon": 1, "seeds": 1, "draws": 4}
    whole = sj.simulate(sj.Uniform(), game, out=tmp_path / "level.nc", **sizes)
    levels = [Level().draw(0, index).drawn.level for index in range(4)]
    assert len(set(levels)) == 4
    np.testing.assert_allclose(whole.loss.squeeze(), np.outer([1, 2], levels), rtol=1e-6)
    shards = [sj.simulate(sj.Uniform(), game, shard=(index, 2), **sizes) for index in range(2)]
    np.testing.assert_array_equal(sj.merge(shards).loss, sj.load(tmp_path / "level.nc").loss)


def test_each_method_has_a_key_of_its_own():
    @sj.pytree
    class Echo(sj.Game):
        def start(self, key):
            return jax.random.uniform(key)

        def round(self, state, key, t):
            return sj.Round(jnp.array([state, jax.random.uniform(key)]))

        def react(self, state, round, action, key):
            return jax.random.uniform(key)

    assert len(np.unique(probe(Echo(), 30, all_losses=True).losses)) == 58


BAD_ROUNDS = [
    (lambda t: {"losses": jnp.zeros((2, 2))}, {}, r"losses must be numbers of shape \(any,\)"),
    (lambda t: {"means": jnp.zeros(3)}, {}, r"means must be numbers of shape \(4,\), but is float32\[3\]"),
    (lambda t: {"awake": jnp.ones(4)}, {}, "awake must be booleans"),
    (lambda t: {"features": jnp.ones((3, 2))}, {}, r"features must be .* or \(4, any\)"),
    (lambda t: {"shown": "high"}, {}, "shown must be numbers"),
    (lambda t: {"losses": MEANS / (t - 7)}, {}, "non-finite loss.* round 7"),
    (lambda t: {"features": jnp.log(3.5 - t)[None]}, {}, "non-finite .*feature.* round 4"),
    (lambda t: {"shown": MEANS * t}, {"bounded": True}, "promise `bounded`, in round 2"),
    (lambda t: {}, {"binary": True}, "promise `binary`"),
    (lambda t: {"graph": jnp.eye(4) * t}, {}, "probability is not in .* round 2"),
    (lambda t: {"means": 1e7 + MEANS}, {}, "too large for float32"),
]


@pytest.mark.parametrize(("parts", "promises", "words"), BAD_ROUNDS, ids=[words for *_, words in BAD_ROUNDS])
def test_a_bad_round_is_refused_in_words(parts, promises, words):
    with pytest.raises(sj.InputError, match=words):
        sj.rollout(sj.Uniform(), Given(lambda key, t: parts(t), **promises), 0, horizon=10, checkpoints=1)


@pytest.mark.parametrize(
    ("needs", "words"),
    [({"features": True}, "features"), ({"all_awake": True}, "every arm to be awake"), ({"bounded": True}, "Given")],
)
def test_needs_that_a_game_does_not_meet(needs, words):
    with pytest.raises(sj.InputError, match=f"probe cannot run.*{words}"):
        probe(Given(lambda key, t: {"awake": MEANS < 0.7}), T, **needs)


@sj.pytree
class Scaled(sj.Game):
    scale: float = 1.0
    size: int = sj.static(default=3)
    comparator: str = sj.static(default=None)

    def round(self, state, key, t):
        losses = jax.random.uniform(key, (self.size,))
        return sj.Round(losses, features=losses * self.scale, awake=losses < 0.9)


def test_features_beyond_the_regressions_arithmetic_are_a_fault():
    assert np.isfinite(sj.rollout(sj.LinUCB(), Scaled(1e5), 0, horizon=20).loss[-1])
    with pytest.raises(sj.RunError, match="feature too large"):
        sj.rollout(sj.LinUCB(), Scaled(1e9), 0, horizon=20)


def test_a_swept_horizon_keeps_one_comparator():
    sizes = {"horizon": sj.over("horizon", [20, 300]), "seeds": 1}
    with pytest.raises(sj.InputError, match="At some horizons"):
        sj.simulate(sj.Uniform(), Scaled(), **sizes)
    assert (
        Scaled(comparator="region").as_instance().referee(sj.Needs(), 20).comparator
        == Scaled().as_instance().referee(sj.Needs(), 300).comparator
    )
    with pytest.raises(sj.InputError, match="comparator"):
        Scaled(comparator="mean").as_instance().referee(sj.Needs(), 20)


@pytest.mark.parametrize("field", ["size", "delay"])
def test_a_field_that_must_be_static_is_refused_in_words(field):
    game = sj.pytree(type("Loose", (Scaled,), {"__annotations__": {field: int}, field: 3}))()
    with pytest.raises(sj.InputError, match=r"sj\.static"):
        jax.jit(lambda game: sj.rollout(sj.UCB(), game, 0, horizon=5))(game)


@sj.pytree
class Blind(sj.Game):
    """Arm 0 sees its own loss with the chance `loop`."""

    loop: float
    bounded = True

    def round(self, state, key, t):
        return sj.Round(jax.random.uniform(key, (3,)), graph=jnp.ones((3, 3)).at[0, 0].set(self.loop))


@pytest.mark.parametrize("learner", [sj.Exp3(), sj.TsallisINF(), sj.SleepingExp3()], ids=lambda one: one.label)
def test_a_learner_that_needs_self_loops_is_refused_a_game_that_lacks_one(learner):
    refusal = f"{learner.label} cannot run.*lacks a self-loop"
    with pytest.raises(sj.InputError, match=refusal):
        sj.rollout(learner, Blind(0.0), 0, horizon=5)
    with pytest.raises(sj.InputError, match=refusal):
        sj.simulate(learner, Blind(sj.over("loop", [0.5, 0.0])), horizon=5, seeds=1)
    assert Blind(0.1).as_instance().referee(learner.needs, 5).problem.self_loops == "unknown"
