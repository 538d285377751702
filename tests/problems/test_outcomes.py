"""Games with actions and signals of their own."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from examples.greedy import EpsilonGreedy
from tests.replay import watch

LOSSES = np.array([0.6, 0.2, 0.9])


@sj.pytree
class Duel(sj.Game):
    edge: float = 0.5
    delay: int = sj.static(default=0)

    def idle(self):
        return jnp.zeros(2, int)

    def round(self, state, key, t):
        return sj.Round(losses=jnp.array(LOSSES), info=jax.random.uniform(key))

    def outcome(self, round, action):
        first, second = round.losses[action]
        loss, won = (first + second) / 2, round.info < 0.5 + self.edge * (second - first)
        return sj.Outcome(loss, loss - round.losses.min(), won, valid=action[0] != action[1])


@sj.pytree
class Rotating:
    """Plays the three pairs in turn, and counts the first arm's wins."""

    gap: int = 1
    needs = sj.Needs(delay=True)

    def init(self, problem):
        return jnp.zeros(problem.num_arms)

    def step(self, wins, obs):
        return wins.at[obs.last.action[0]].add(obs.last.signal), jnp.stack([obs.t, obs.t + self.gap]) % 3


@sj.pytree
class Threshold(sj.Game):
    """No arms, no regret, and a dict for an action and for a signal."""

    def idle(self):
        return {"level": 0.0, "ask": False}

    def start(self, key):
        return 0.0

    def round(self, state, key, t):
        return sj.Round(info={"score": jax.random.uniform(key), "last": state})

    def outcome(self, round, action):
        missed = round.info["score"] > action["level"]
        return sj.Outcome(missed, signal={"missed": missed, "last": round.info["last"]})

    def react(self, state, round, action):
        return action["level"]


@sj.pytree
class Tracker:
    rate: float = 0.05

    def init(self, problem):
        return 0.0

    def step(self, level, obs):
        level += self.rate * (obs.last.signal["missed"] - 0.1)
        return level, {"level": level, "ask": obs.t > 2}


@sj.pytree
class AppleTasting(sj.Game):
    """Plain arms, of which only arm 1 shows anything."""

    binary = True

    def round(self, state, key, t):
        rotten = jax.random.bernoulli(key, 0.3)
        return sj.Round(jnp.array([~rotten, rotten]), awake=jnp.array([t % 4 != 0, t % 2 == 1]))

    def outcome(self, round, action):
        return sj.Outcome(round.losses[action], signal=jnp.where(action == 1, 1 + round.losses[1], 0))


@pytest.mark.parametrize("delay", [0, 2])
def test_the_learner_is_told_the_signal_and_nothing_else(delay):
    rounds = watch(Rotating(), Duel(delay=delay), 600)
    for one in rounds[: delay + 1]:
        assert (one.obs.last.action.tolist(), one.obs.last.signal) == ([0, 0], False)
    for one, told in zip(rounds, rounds[delay + 1 :], strict=False):
        assert told.obs.last.action.tolist() == one.action.tolist()
    assert all(getattr(rounds[5].obs.last, name) is None for name in ("losses", "seen", "loss", "seen_own"))
    np.testing.assert_allclose(rounds[-1].state / 200, 0.5 + (np.roll(LOSSES, -1) - LOSSES) / 2, atol=0.1)


def test_a_sweep_is_saved_and_has_the_outcomes_loss_and_regret(tmp_path):
    def simulate(game):
        repeats = sj.Metric("repeats", lambda play: play.action[0] == play.previous_action[1])
        record = ["action", repeats, sj.Metric("coin", lambda play: play.round.info)]
        return sj.simulate(Rotating(), game, horizon=300, seeds=3, record=record, out=tmp_path / "duel.nc")

    result = simulate(Duel(sj.over("edge", [0.1, 0.5])))
    last = sj.final(result)
    np.testing.assert_allclose(last.loss, 100 * LOSSES.sum(), rtol=1e-6)
    np.testing.assert_allclose(last.regret, 100 * LOSSES.sum() - 60, rtol=1e-6)
    np.testing.assert_allclose(last.coin, 150, atol=20)
    assert (last.repeats == 299).all()
    assert (last.action == xr.DataArray([0, 1], dims="action_0")).all()
    xr.testing.assert_identical(simulate(Duel(sj.over("edge", [0.1, 0.5]))), result)

    edited = sj.pytree(type("Duel", (Duel,), {"outcome": lambda self, round, action: sj.Outcome(0.5, 0.1, False)}))
    with pytest.raises(sj.InputError, match="other data"):
        simulate(edited(sj.over("edge", [0.1, 0.5])))


def test_an_action_may_be_any_pytree_and_regret_may_be_absent():
    abstained = sj.Metric("abstained", lambda play: play.action["ask"])
    result = sj.simulate(Tracker(), Threshold(), horizon=4000, seeds=4, record=["action", abstained])
    assert set(result) == {"loss", "abstained", "action_level", "action_ask"}
    np.testing.assert_allclose(sj.final(result).loss / 4000, 0.1, atol=0.01)
    trace = sj.rollout(Tracker(), Threshold(), sj.run_key(0, 0, 1), horizon=4000)
    np.testing.assert_allclose(trace.loss, result.loss[0, 0, 1], atol=2)
    rounds = list(sj.steps(Tracker(), Threshold(), 0, horizon=4))
    assert rounds[3].obs.last.signal["last"] == rounds[1].action["level"]


def test_plain_arms_keep_their_rules():
    rounds = watch(sj.Uniform(), AppleTasting(), 40)
    assert rounds[0].obs.last.action == -1
    assert all((one.action == -1) == (one.t % 4 == 0) for one in rounds)
    assert all((one.feedback.signal > 0) == (one.action == 1) for one in rounds)
    result = sj.final(sj.simulate(sj.Uniform(), AppleTasting(), horizon=40, seeds=2, record="pulls"))
    assert (result.pulls.sum("arm") == 30).all()


def test_an_invalid_action_stops_the_run_with_its_round():
    with pytest.raises(sj.RunError, match=r"not valid in this game.* round 1 \(draw 0, seed 0, gap=3\)"):
        sj.simulate(Rotating(sj.over("gap", [1, 3])), Duel(), horizon=9, seeds=1)
    assert "not valid" in str(sj.check_learner(Rotating(3), Duel(), raises=False))


@pytest.mark.parametrize(
    ("learner", "game", "words"),
    [
        (sj.UCB(), Duel(), "UCB cannot run .* actions of its own"),
        (sj.Uniform(), Duel(), "Uniform cannot run .* actions of its own"),
        (sj.Exp3(), AppleTasting(), "Exp3 cannot run .* only a signal"),
        (sj.Hedge(), AppleTasting(), "Hedge cannot run .* only a signal"),
    ],
)
def test_built_in_learners_are_refused_by_name(learner, game, words):
    with pytest.raises(sj.InputError, match=words):
        sj.simulate(learner, game, horizon=5, seeds=1)
    with pytest.raises(sj.InputError, match=words):
        sj.check_learner(learner, game)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (0, r"action is int32\[\], but the game's idle action has int32\[2\]"),
        (jnp.array([0.5, 1]), r"action is float32\[2\]"),
        ({"first": 0}, "action must be numbers"),
    ],
)
def test_an_action_of_another_form_is_refused(action, words):
    fixed = sj.pytree(type("Fixed", (), {"init": lambda *_: None, "step": lambda *_: (None, action)}))
    with pytest.raises(sj.InputError, match=words):
        sj.rollout(fixed(), Duel(), 0, horizon=5)


@pytest.mark.parametrize("name", ["pulls", "observations", "expert_regret", "optimal_plays"])
def test_counts_of_arms_are_refused(name):
    with pytest.raises(sj.InputError, match=f"'{name}' has no meaning"):
        sj.rollout(Rotating(), Duel(), 0, horizon=5, record=name)


@pytest.mark.parametrize(
    ("learner", "game"), [(Rotating(), Duel()), (Tracker(), Threshold()), (sj.Uniform(), AppleTasting())]
)
def test_sound_games_and_learners_pass_both_checks(learner, game):
    assert sj.check_environment(game)
    assert sj.check_learner(learner, game)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda outcome, round: dataclasses.replace(outcome, loss=jnp.log(round.info["score"] - 0.01)), "non-finite"),
        (lambda outcome, round: dataclasses.replace(outcome, loss=np.random.default_rng().random()), "impure"),
        (lambda outcome, round: dataclasses.replace(outcome, loss=jnp.zeros(2)), "loss must be numbers"),
        (lambda outcome, round: (outcome.loss, outcome.signal), "must return an sj.Outcome"),
    ],
)
def test_the_check_finds_a_bad_outcome(change, words):
    @sj.pytree
    class Broken(Threshold):
        def outcome(self, round, action):
            return change(Threshold.outcome(self, round, action), round)

    assert words in str(sj.check_environment(Broken(), raises=False))


def variant(base, **members):
    return sj.pytree(type("Variant", (base,), members))


def losses_of(learner, game):
    return [float(one.loss) for one in sj.steps(learner, game, 0, horizon=2)]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"outcome": lambda self, round, action, key: None}, r"must take \(round, action\)"),
        ({"outcome": lambda self, round, action: 1 if action[0] else 0}, "fails under jit.*jnp.where"),
        ({"idle": lambda self: jnp.zeros(self.edge.astype(int))}, r"fails under jit.*sj.static"),
        ({"comparator": "arm"}, "comparator would be ignored"),
    ],
)
def test_a_game_that_cannot_mean_what_it_says_is_refused(members, words):
    with pytest.raises(sj.InputError, match=words):
        sj.rollout(Rotating(), variant(Duel, **members)(), 0, horizon=5)


def test_a_nan_loss_is_a_fault_even_if_the_outcome_hides_it():
    game = variant(
        Duel,
        round=lambda *_: sj.Round(jnp.array([0, 1, jnp.nan])),
        outcome=lambda self, round, action: sj.Outcome(round.losses[2] > 0, signal=round.awake[action].all()),
    )
    with pytest.raises(sj.RunError, match=r"non-finite loss.* round 1"):
        losses_of(Rotating(), game())


def test_a_learner_that_reads_losses_is_sent_to_the_signal():
    with pytest.raises(sj.InputError, match=r"EpsilonGreedy fails .*greedy.py.* the feedback is obs.last.signal"):
        sj.rollout(EpsilonGreedy(), AppleTasting(), 0, horizon=5)


@pytest.mark.parametrize(
    "members",
    [{"num_arms": 4, "round": lambda *_: sj.Round()}, {"round": lambda *_: sj.Round(features=jnp.ones((4, 2)))}],
)
def test_arms_are_counted_without_losses(members):
    game = variant(sj.Game, outcome=lambda self, round, action: sj.Outcome(round.awake.sum()), **members)
    assert losses_of(sj.Uniform(), game()) == [4, 4]


def test_a_narrow_idle_action_does_not_cut_what_is_played():
    fixed = variant(object, init=lambda *_: None, step=lambda *_: (None, np.int64(300)))
    game = variant(Duel, idle=lambda self: np.int8(0), outcome=lambda self, round, action: sj.Outcome(action))
    assert losses_of(fixed(), game()) == [300, 300]


def test_a_jitted_outcome_counts():
    game = variant(AppleTasting, binary=False, outcome=jax.jit(lambda self, round, action: sj.Outcome(7)))
    assert losses_of(sj.Uniform(), game()) == [7, 7]


def test_a_plain_game_may_have_fields_named_outcome_and_idle():
    @sj.pytree
    class WithFields(sj.Game):
        idle: float
        outcome: float
        last: float

        def round(self, state, key, t):
            return sj.Round(jnp.full(2, self.idle + self.outcome + self.last))

    assert losses_of(sj.UCB(), WithFields(1.0, 2.0, 4.0)) == [7, 7]


@pytest.mark.parametrize(
    ("helper", "words"),
    [
        ({"idle": lambda self, t: t % 2}, "idle must take no argument"),
        ({"idle": lambda self: 0}, "defines idle, and so must define outcome"),
        ({"outcome": lambda self, key: 0}, r"outcome must take \(round, action\)"),
        ({"outcome": lambda self, key, t: 0}, "outcome must return an sj.Outcome"),
    ],
)
def test_a_helper_named_outcome_or_idle_is_refused(helper, words):
    game = variant(sj.Game, round=lambda *_: sj.Round(LOSSES), **helper)()
    with pytest.raises(sj.InputError, match=f"{words}.* rename it"):
        sj.simulate(sj.UCB(), game, horizon=5, seeds=1)
