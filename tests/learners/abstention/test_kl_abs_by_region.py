"""What KL-ABS is for: low regret, exploring for ever, and borrowing only where it is safe.

Its rule is checked against a dense loop with the other abstention learners'.
"""

import numpy as np
import pytest

import sleepjax as sj
from tests.problems.given_experts import Given

T, MEMBERS, REGIONS = 20_000, 20, 8
SIMILAR = np.tile(np.linspace(0.2, 0.6, MEMBERS), (REGIONS, 1))


def experts_with(means, seed=0):
    """Independent errors with these means in each region. The regions take turns."""
    pattern = np.arange(T) % REGIONS
    errors = np.random.default_rng(seed).random((T, MEMBERS)) < means[pattern]
    return Given(errors.astype(np.uint8), pattern, ~np.eye(REGIONS, dtype=bool))


def run(experts, cost, **settings):
    """A replay, with `predicted` and `borrowed` laid out as (visits, regions)."""
    record = ("action", "borrowed")
    trace = sj.rollout(sj.KLABS(**settings), experts.env(cost).draw(), 0, horizon=T, checkpoints="all", record=record)
    predicted = np.asarray(trace.action) < REGIONS * MEMBERS
    return predicted.reshape(-1, REGIONS), np.asarray(trace.borrowed).reshape(-1, REGIONS), np.asarray(trace.regret)


@pytest.mark.parametrize(("others", "unlucky"), [(0.05, 3), (0.9, 1), (0.9, 3)])
def test_unlucky_first_labels_do_not_lock_it_into_abstaining(others, unlucky):
    """Every predictor is wrong on the first labels that region 0 asks for, though it errs on only 5%.

    The other regions either speak against that bad luck, or seem to confirm it.
    """
    means = np.full((REGIONS, MEMBERS), others)
    means[0] = 0.05
    experts = experts_with(means)
    for label in range(unlucky):
        experts.errors[REGIONS * np.flatnonzero(run(experts, 0.3)[0][:, 0])[label]] = 1
    predicted = run(experts, 0.3)[0][:, 0]
    assert experts.errors[::REGIONS][predicted][:unlucky].all()
    assert not predicted[:50].all()
    assert predicted[-1000:].all()


def test_it_keeps_asking_for_labels_ever_more_rarely():
    predicted = run(experts_with(SIMILAR + 0.3), 0.3)[0]
    labels = predicted.cumsum(0)
    assert (labels[-1] > labels[249]).all()
    assert (labels[-1] < 4 * labels[249]).all()
    assert labels[-1].max() < 100


def test_borrowing_helps_where_regions_agree():
    experts = [experts_with(SIMILAR, seed) for seed in range(4)]
    alone, together = (sum(run(one, 0.7, borrow=borrow)[2][-1] for one in experts) for borrow in (0.0, 1000.0))
    assert together < 0.6 * alone
    assert np.median(run(experts[0], 0.7)[1][-1]) > 500


def test_borrowing_fades_where_regions_differ():
    means = SIMILAR.copy()
    means[0] = means[0, ::-1]
    _, borrowed, regret = run(experts_with(means), 0.7)
    assert borrowed[100:, 0].max() < 10
    assert np.diff(regret, prepend=0)[::REGIONS][-1000:].mean() < 0.005


def test_one_good_predictor_is_found_in_a_region_that_otherwise_agrees():
    """The hardest case: the others' labels say to abstain, and 19 predictors of 20 bear them out."""
    means = np.full((REGIONS, MEMBERS), 0.5)
    means[0, 7] = 0.1
    for seed in range(8):
        predicted, _, regret = run(experts_with(means, seed), 0.25)
        assert predicted[-1000:, 0].all()
        assert predicted[-1000:, 1:].mean() < 0.1
        assert np.diff(regret, prepend=0)[::REGIONS][-1000:].max() < 1e-3


def test_borrowing_never_locks_a_good_region_into_abstaining():
    """Nine regions of coin flips speak against the one where a predictor errs on 10%."""
    rng = np.random.default_rng(0)
    pattern = rng.integers(10, size=T)
    wrong = rng.random(T) < np.where(pattern == 4, 0.1, 0.5)
    experts = Given(np.stack([wrong, ~wrong], axis=1).astype(np.uint8), pattern, ~np.eye(10, dtype=bool))
    result = sj.simulate(sj.KLABS(), experts.env(0.2, replay=False), horizon=40_000, seeds=256, checkpoints=1)
    assert result.regret.quantile(0.99) < 200  # 400 if the good region is lost


def test_extreme_costs():
    experts = experts_with(np.ones((REGIONS, MEMBERS)))
    assert run(experts, 0.0)[0].sum() == REGIONS  # a label for each region
    assert run(experts, 1.0)[2][-1] == 0
    assert run(experts, 7.0)[0].all()


@pytest.mark.parametrize("borrow", [-1, np.inf, [1, 2]])
def test_bad_borrow(borrow):
    with pytest.raises(sj.InputError, match="borrow"):
        sj.KLABS(borrow=borrow)


@pytest.mark.slow
def test_it_has_far_less_regret_than_ucb_abs_on_real_data(data_dir):
    env = sj.Abstention(sj.load_dataset("cifar", folder=data_dir), cost=sj.over("cost", [0.2, 0.7]))
    result = sj.simulate([sj.UCBABS(), sj.KLABS()], env, horizon=10_000, draws=8, seeds=1, key=1, checkpoints=1)
    ucb_abs, kl_abs = result.regret.mean(["draw", "seed", "t"]).values
    assert (ucb_abs > [10, 1.2] * kl_abs).all()
