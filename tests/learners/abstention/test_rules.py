"""The abstention learners' factored rules against dense loops, and against values from a separate implementation."""

import dataclasses

import numpy as np
import pytest
from scipy.stats import chisquare

import sleepjax as sj
from tests.learners import dense_loops as loops
from tests.learners.dense_loops import assert_fair, follow, play
from tests.problems.given_experts import KINDS, READINGS, ROWS, Given, given

LEARNERS = [sj.UCBABS(), sj.KLABS(), sj.UCBGT(), sj.UCBNT(), sj.UCB(), sj.FS()]
each_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.label)


def choices(learner, actions, dense, members):
    everyone, arms = np.ones_like(dense.predicts), dense.losses.shape[1]
    beta = getattr(learner, "beta", None) or (2 if learner.label == "UCB" else 5)  # None stands for the paper's
    match learner.label:
        case "KL-ABS":
            return loops.kl_abs(actions, dense, members, learner.borrow)
        case "UCB":
            return loops.ucb1(actions, dense.losses, everyone, [np.eye(arms, dtype=bool)] * ROWS, beta)
        case "FS":
            return loops.fs(actions, dense.losses, everyone)
        case "AUER-N" | "UCB-SLG":
            awake = np.column_stack([dense.predicts, everyone[:, 0]])
            losses = np.column_stack([dense.losses, np.full(ROWS, dense.cost)])
            graph = np.vstack([np.ones((arms, arms + 1), bool), np.arange(arms + 1) == arms])
            regions = dense.region if learner.label == "UCB-SLG" else None
            return loops.auer_n(actions, losses, awake, [graph] * ROWS, beta, regions)
    loop = {"UCB-ABS": loops.ucb_abs, "UCB-GT": loops.ucb_gt, "UCB-NT": loops.ucb_nt}[learner.label]
    return loop(actions, dense, beta)


def follow_runs(learner, kind):
    """Runs at several costs, with the default setting and with one that settles sooner."""
    other = {"KL-ABS": {"borrow": 5.0}, "FS": {}}.get(learner.label, {"beta": 0.4})
    places = []
    for seed, cost in enumerate([0.0625, 0.25, 0.375, 0.75]):
        experts, player = given(kind, seed), dataclasses.replace(learner, **other) if seed % 2 else learner
        actions = play(player, experts.env(cost), ROWS, key=seed)
        places += follow(actions, choices(player, actions, experts.dense(cost), 4 if kind in READINGS else None))
    return places


@each_learner
@pytest.mark.slow
def test_actions_follow_the_dense_rule(learner):
    assert_fair([place for kind in KINDS for place in follow_runs(learner, kind)])


@pytest.mark.parametrize("learner", [sj.AUERN(), sj.UCBSLG()], ids=lambda learner: learner.label)
def test_the_general_learners_follow_their_rules_in_the_sleeping_view(learner):
    assert_fair([place for kind in READINGS for place in follow_runs(learner, kind)])


@pytest.mark.parametrize("learner", [sj.UCBABS(), sj.KLABS(), sj.UCBNT()], ids=lambda learner: learner.label)
@pytest.mark.slow
def test_many_hyperplanes_follow_the_dense_rule(learner):
    """More functions and members than fit in one word of ties."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 2))
    data = sj.Dataset(x, x[:, 0] + rng.normal(size=ROWS) > 0)
    env = sj.Abstention(data, 0.25, sj.experts.Hyperplanes(35, rings=33), replay=True)
    table, actions = env.table(), play(learner, env, ROWS)
    dense = Given(table.errors, table.pattern, table.accepts).dense(0.25)
    if learner.label == "UCB-NT":  # The graph comes from the rings' geometry, though some rings hold no row.
        graph = np.kron(np.eye(33), np.ones((35, 35))) > 0
        rule = loops.auer_n(actions, dense.losses, np.ones_like(dense.predicts), [graph] * ROWS)
    else:
        rule = choices(learner, actions, dense, 35)
    assert_fair(follow(actions, rule))


def test_ties_between_functions_count_each_tied_member():
    """After one round, function 0 has one expert without loss, and functions 1 to 3 have four each."""
    errors = np.tile(np.array([0, 1, 1, 1], np.uint8), (ROWS, 1))
    env = Given(errors, np.zeros(ROWS, int), np.eye(4, dtype=bool)).env(0.0)
    second = [play(sj.FS(), env, ROWS, key)[1] for key in range(260)]
    counts = np.bincount(second, minlength=16)
    assert not counts[1:4].any()
    assert chisquare(np.delete(counts, [1, 2, 3])).pvalue > 1e-3
    assert counts[0] < 40


def test_ucb_abs_abstains_at_equality():
    """In round 1 the radius and the means are 0."""
    assert play(sj.UCBABS(), given("inside ring").env(0.0), ROWS)[0] == 16
    assert play(sj.UCBABS(), given("inside ring").env(1e-6), ROWS)[0] < 16


@pytest.mark.parametrize("learner", LEARNERS[:-1], ids=lambda learner: learner.label)
@pytest.mark.parametrize("kind", ["inside ring", "coarse"])
def test_hidden_labels_never_change_an_action(learner, kind):
    learner = learner if learner.label == "KL-ABS" else dataclasses.replace(learner, beta=0.4)
    experts = given(kind)
    actions = play(learner, experts.env(0.125), ROWS)
    labelled = np.pad(experts.dense(0.125).predicts, [(0, 0), (0, 1)])[np.arange(ROWS), actions]
    assert (~labelled).sum() > 50

    def with_flipped(rows):
        errors = np.where(rows[:, None], 1 - experts.errors, experts.errors)
        return play(learner, dataclasses.replace(experts, errors=errors).env(0.125), ROWS)

    np.testing.assert_array_equal(with_flipped(~labelled), actions)
    assert (with_flipped(labelled) != actions).any()


@each_learner
def test_relabelling_experts_and_regions_changes_no_distribution(learner):
    experts, order, runs = given("inside ring"), np.array([2, 0, 3, 1]), 100
    renamed = Given(
        experts.errors[:, order], np.argsort(order)[experts.pattern], experts.accepts[order][:, order[::-1]]
    )
    original_arm = np.append(4 * order[::-1, None] + order, 16)
    first = np.array([play(learner, experts.env(0.25), ROWS, key)[:60] for key in range(runs)])
    second = original_arm[[play(learner, renamed.env(0.25), ROWS, runs + key)[:60] for key in range(runs)]]
    first, second = ((actions[..., None] == np.arange(17)).sum(1) for actions in (first, second))
    assert (np.abs(first.mean(0) - second.mean(0)) <= 4.5 * np.sqrt((first.var(0) + second.var(0)) / runs)).all()


# Mean loss per round at T = 10,000 and costs 0.05 and 0.5, over 25 draws of a separate dense implementation.
# Their standard errors are about 0.001.
HIGGS = {"UCB-ABS": [0.112, 0.458], "UCB-GT": [0.288, 0.467], "UCB-NT": [0.430, 0.486], "FS": [0.254, 0.466]}


@pytest.mark.slow
def test_losses_on_higgs_match_a_separate_implementation(data_dir):
    env = sj.Abstention(sj.load_dataset("higgs", folder=data_dir), cost=sj.over("cost", [0.05, 0.5]))
    learners = [learner for learner in LEARNERS if learner.label in HIGGS]
    loss = sj.simulate(learners, env, horizon=10_000, draws=8, seeds=1, checkpoints=1).loss.squeeze() / 10_000
    error = np.sqrt(loss.var("draw", ddof=1) / 8 + 0.001**2)
    assert (np.abs(loss.mean("draw") - list(HIGGS.values())) < 3.5 * error).all()
