import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from examples.duels import Duels
from tests.replay import watch

T = 150
MEANS = [0.6, 0.2, 0.8, 0.4]
FLAKY = sj.graphs.Stochastic(sj.graphs.Ring(), 0.6)
KEY = sj.run_key(0, 0, 0)


@sj.pytree
class Recorder:
    """Keeps what it was last shown, and plays a random awake arm."""

    needs: sj.Needs = sj.static()

    def init(self, problem):
        return None

    def step(self, state, obs):
        return obs.last, jnp.argmax(jnp.where(obs.awake, jax.random.uniform(obs.key, obs.awake.shape), -1))


def seen_losses(feedback):
    return {int(arm): feedback.losses[arm] for arm in np.flatnonzero(feedback.seen)}


@pytest.mark.parametrize(
    ("learner", "graph", "awake"),
    [
        (sj.UCBSLG(), FLAKY, 0.5),
        (sj.FS(), None, 0.5),
        (sj.Exp3G(), FLAKY, 0.5),
        (sj.Thompson(), sj.graphs.Star(), 0.5),
        (sj.OTCG(), FLAKY, None),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
@pytest.mark.slow
def test_same_choices_as_rollout(learner, graph, awake):
    env = sj.Environment(sj.Bernoulli(MEANS), graph, awake)
    live, rounds, actions = sj.Live(learner, 4, horizon=T, key=KEY, graph=graph), watch(learner, env, T), []
    for one in rounds:
        actions.append(live.act(one.obs.awake))
        if actions[-1] >= 0:
            live.observe(seen_losses(one.feedback), graph=one.feedback.graph)
    assert actions == [one.action for one in rounds]
    assert (-1 in actions) == (awake is not None)


def test_plain_losses_follow_rollout_on_a_table():
    table = np.random.default_rng(0).random((T, 4))
    trace = sj.rollout(
        sj.Exp3(), sj.Environment(sj.Table(table)).draw(), 5, horizon=T, checkpoints="all", record="action"
    )
    live = sj.Live(sj.Exp3(), 4, horizon=T, key=5)
    for losses, action in zip(table, trace.action.tolist(), strict=True):
        assert live.act() == action
        live.observe(losses[action])
    with pytest.raises(sj.InputError, match="horizon of 150"):
        live.act()


def abstention(predictors=3):
    x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    return sj.Abstention(sj.Dataset(x, x[:, 0] > 0.2), 0.1, sj.experts.Hyperplanes(predictors, 4, "inside ball"))


@pytest.mark.parametrize(
    ("learner", "predictors"),
    [(sj.UCBABS(beta=0.1), 3), (sj.UCBABS(beta=0.1), 1), (sj.UCBNT(), 3), (sj.FS(), 3), (sj.AUERN(), 3)],
    ids=lambda value: getattr(value, "label", value),
)
def test_same_choices_under_abstention(learner, predictors):
    env = abstention(predictors)
    options = {"cost": 0.1, "predictors": predictors if predictors > 1 else None, "subsets": env.table().subsets}
    live, abstentions = sj.Live(learner, 4 * predictors, horizon=T, key=KEY, **options), 0
    for one in watch(learner, env, T):
        assert live.act(accepts=one.obs.accepts) == one.action
        live.observe(one.feedback.errors.ravel() if one.feedback.labelled else None)
        assert learner.needs.all_losses or live.abstained != one.feedback.labelled
        abstentions += live.abstained
    assert 0 < abstentions < T


@pytest.mark.parametrize("view", ["sleeping", "experts"])
def test_a_label_after_abstaining_is_refused(view):
    live = sj.Live(Recorder(sj.Needs(view=view)), 2, horizon=T, cost=0.25, predictors=1)
    for _ in range(20):
        live.act(accepts=[0])
        if abstained := live.abstained:
            with pytest.raises(sj.InputError, match="abstained"):
                live.observe([1.0])
        live.observe(None if abstained else [1.0])
        live.act(accepts=[])
        assert live.state.errors.ravel().tolist() == [not abstained, 0]
        assert live.state.loss == (0.25 if abstained else 1)
        live.observe()


def test_graph_shown_before_playing():
    live = sj.Live(Recorder(sj.Needs(graph="before")), 2, horizon=T)
    with pytest.raises(sj.InputError, match="give act graph="):
        live.act()
    assert live.act([1], graph=[[0, 1], [1, 0]]) == 1
    live.observe()
    live.act(graph=np.eye(2))
    assert live.state.graph.tolist() == [[False, True], [True, False]]


def test_refused_calls_change_nothing():
    live, twin = (sj.Live(sj.Exp3(), 4, horizon=T) for _ in range(2))
    with pytest.raises(sj.InputError, match="call act first"):
        live.observe(0.5)
    for awake, words in ([4], "limited to 3"), ([1, 0, 1, 1], "booleans"), ([True], "4 booleans"), (0.5, "list"):
        with pytest.raises(sj.InputError, match=words):
            live.act(awake)
    assert live.act({0, 1, 2}) == twin.act([True, True, True, False])
    with pytest.raises(sj.InputError, match="Call observe"):
        live.act()
    for losses, words in (np.nan, "NaN"), (2, r"\[0, 1\]"), ({3: 0}, "asleep"), ({-1: 0}, "at least 0"), ([0], "each"):
        with pytest.raises(sj.InputError, match=words):
            live.observe(losses)
    for _ in range(20):
        live.observe(0.5)
        twin.observe(0.5)
        assert live.act() == twin.act()


def test_feedback_must_be_what_the_learner_was_promised():
    for learner, graph, losses, words in [
        (sj.FS(), None, 0.5, "every awake arm"),
        (sj.UCB(), sj.graphs.Full(), 0.5, "reveals it"),
        (sj.UCBMaxN(), None, MEANS, "does not reveal"),
        (Recorder(sj.Needs(graph="after")), FLAKY, 0.5, "give observe graph="),
    ]:
        live = sj.Live(learner, 4, horizon=T, graph=graph)
        live.act()
        with pytest.raises(sj.InputError, match=words):
            live.observe(losses)


def test_a_game_is_refused():
    with pytest.raises(sj.InputError, match=r"not a Game.*sj\.steps"):
        sj.Live(sj.UCB(), Duels(np.arange(3.0)), horizon=5)


def test_limits_are_named():
    with pytest.raises(sj.InputError, match=r"UCB-ABS.*needs cost="):
        sj.Live(sj.UCBABS(), 4, horizon=T)
    with pytest.raises(sj.InputError, match="max_regions="):
        sj.Live(sj.UCBSLG(), 20, horizon=T)
    with pytest.raises(sj.InputError, match="never sleep"):
        sj.Live(sj.EdgeCatcher(), 4, horizon=T).act([0])
    live = sj.Live(sj.UCBABS(), 2, horizon=T, cost=0.5, max_regions=1)
    live.act(accepts=[0, 1])
    with pytest.raises(sj.InputError, match="predictor 1 is missing"):
        live.observe({0: 1})
    live.observe([1, 0])
    with pytest.raises(sj.InputError, match="larger max_regions="):
        live.act(accepts=[0])


def test_a_learner_that_breaks_the_protocol_is_stopped():
    @sj.pytree
    class Stubborn:
        def init(self, problem):
            return jnp.float32(0)

        def step(self, state, obs):
            return jnp.log(1 - obs.last.loss), 0

    live = sj.Live(Stubborn(), 2, horizon=T)
    with pytest.raises(sj.RunError, match="sleeping arm in round 1"):
        live.act([1])
    live.act()
    live.observe(2)
    with pytest.raises(sj.RunError, match="non-finite"):
        live.act()


@pytest.mark.parametrize("learner", [sj.Exp3(), sj.TsallisINF(), sj.UCB(), sj.UCBN()], ids=lambda one: one.label)
def test_another_arms_loss_is_used_or_refused(learner):
    live = sj.Live(learner, 2, horizon=T)
    late = {1 - live.act(): 1.0}
    if learner.label != "UCB-N":
        with pytest.raises(sj.InputError, match="would throw away"):
            live.observe(late)
    else:
        live.observe(late)
        assert live.act() not in late


def test_a_saved_run_goes_on_as_it_would_have(tmp_path):
    def play(live, rounds):
        for awake in rounds:
            live.observe(MEANS[live.act(awake)])
        return jax.tree.leaves(live.state)

    rounds, path = (np.random.default_rng(0).random((30, 4)) < 0.6) | [True, False, False, False], tmp_path / "live"
    live = sj.Live(sj.UCBSLG(), 4, horizon=T, key=7)
    play(live, rounds[:15])
    live.save(path)
    live.act()
    live.save(path)
    twin = sj.Live(sj.UCBSLG(), 4, horizon=T).load(path)
    assert twin.t == 16
    for one in live, twin:
        one.observe(1)
    np.testing.assert_equal(*(jax.device_get(play(one, rounds[15:])) for one in (live, twin)))
    with pytest.raises(sj.InputError, match="other settings"):
        sj.Live(sj.UCBSLG(beta=1), 4, horizon=T).load(path)
    with pytest.raises(sj.InputError, match=r"live\.save"):
        twin.state = live.state
    path.write_text("notes")
    for method in live.save, live.load:
        with pytest.raises(sj.InputError, match="left as it is"):
            method(path)
    assert path.read_text() == "notes"


@sj.pytree
class KeepsBounds:
    """An arm's bound is infinite from round 1 until it is seen."""

    def init(self, problem):
        return jnp.zeros(problem.num_arms), jnp.zeros(problem.num_arms)

    def step(self, state, obs):
        count = state[0] + obs.last.seen
        bounds = jnp.where(count > 0, count, -jnp.inf)
        return (count, bounds), bounds.argmin()


@pytest.mark.parametrize(("horizon", "sound"), [(3, False), (6, True)])
def test_an_infinity_is_a_fault_only_if_it_lasts_wherever_it_is_played(horizon, sound):
    def live():
        run = sj.Live(KeepsBounds(), 4, horizon=horizon)
        for _ in range(horizon):
            run.observe(MEANS[run.act()])

    env = sj.Environment(sj.Bernoulli(MEANS))
    assert bool(sj.check_learner(KeepsBounds(), env, horizon=horizon, raises=False)) == sound
    for play in live, lambda: sj.rollout(KeepsBounds(), env.draw(), 0, horizon=horizon):
        with contextlib.nullcontext() if sound else pytest.raises(sj.RunError, match="non-finite"):
            play()


def test_binary_losses_give_the_choices_of_a_simulation():
    data = sj.Dataset(np.sin(np.arange(80.0)), np.sin(np.arange(80.0)) > 0)
    instance = sj.Contextual(data, order="given").draw()
    actions = sj.rollout(sj.SquareCB(), instance, KEY, horizon=80, checkpoints="all", record=["action"]).action
    live = sj.Live(sj.SquareCB(), 2, horizon=80, key=KEY, feature_shape=2, binary=True)
    for features, label, action in zip(instance.losses.features, data.targets, actions.tolist(), strict=True):
        assert live.act(features=features) == action
        with pytest.raises(sj.InputError, match="0 or 1"):
            live.observe(0.5)
        live.observe(float(action != label))


def test_features_that_cannot_be_used_are_refused():
    with pytest.raises(sj.InputError, match="a row for each arm"):
        sj.Live(sj.LinUCB(), 4, horizon=5, feature_shape=(5, 3))
    with pytest.raises(sj.RunError, match="feature too large"):
        sj.Live(sj.LinUCB(), 2, horizon=5, feature_shape=1).act(features=[1.7e9])


def test_a_save_knows_its_sparse_graph_and_whether_arms_sleep(tmp_path):
    def start(**options):
        return sj.Live(sj.UCBN(), 30_000, horizon=5, graph=sj.graphs.Ring(), **options)

    live = start()
    arm = live.act()
    live.observe({(arm + step) % 30_000: 0.5 for step in (-1, 0, 1)})
    live.save(tmp_path / "live.npz")
    assert start().load(tmp_path / "live.npz").act() == live.act()
    with pytest.raises(sj.InputError, match="another problem"):
        start(sleeping=False).load(tmp_path / "live.npz")


def test_the_default_radius_follows_wide_losses():
    """The better arm's first loss is a large one, after which a radius for [0, 1] would never return to it."""
    live, plays = sj.Live(sj.UCB(), 2, horizon=300), [0, 0]
    for _ in range(300):
        arm = live.act()
        plays[arm] += 1
        live.observe(10.0 * (-1) ** plays[arm] + 5 if arm else 30.0 * (plays[arm] == 1))
    assert plays[0] > 150
