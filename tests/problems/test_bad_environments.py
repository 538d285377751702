"""Bad input to an environment, and pairings that are undefined, get errors that name the cause."""

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.experts import Hyperplanes
from tests.problems.probe import Probe

COINS = sj.Bernoulli([0.2, 0.5, 0.7])
DATA = sj.Dataset(np.arange(12.0).reshape(6, 2), [0, 1] * 3)
PAIRS = sj.AwakeSets([[0, 1], [1, 2]])


def coins(**parts):
    return sj.Environment(COINS, **parts)


SETTINGS = [
    (lambda: sj.Bernoulli([0.2, 1.5]), r"means.*\[0, 1\].*1.5 at index 1"),
    (lambda: sj.Bernoulli([0.2, np.nan]), "means.*NaN at index 1"),
    (lambda: sj.Bernoulli([]), "means is empty"),
    (lambda: sj.Bernoulli(0.5), "means must be a vector"),
    (lambda: sj.Bernoulli([[0.1, 0.2], [0.3]]), "regular array"),
    (lambda: sj.Gaussian([0, 1], sd=-1), "sd.*-1"),
    (lambda: sj.Gaussian([0, 1], sd=[1, 1, 1]), "2 arms, but sd for 3"),
    (lambda: sj.Gaussian([0, np.inf]), "means.*inf"),
    (lambda: sj.Table([0.1, 0.2]), "losses must be a matrix"),
    (lambda: sj.Table([[0.1, np.inf]]), "inf at index 0, 1"),
    (lambda: sj.Table([[np.nan, np.nan]]), "all NaN"),
    (lambda: coins(delay=-1), "delay must be at least 0"),
    (lambda: sj.RandomMeans(3, 0.8, 0.2), "high"),
    (lambda: sj.Environment(sj.Bernoulli(sj.RandomMeans(3, 0, 1.01))), r"RandomMeans.*\[0, 1\]"),
    (lambda: sj.Environment([0.2, 0.5]), "losses must be Bernoulli"),
    (lambda: sj.Environment(sj.Bernoulli([[0.1, 0.2]] * 2)), "awake must be sj.AwakeSets"),
    (lambda: sj.Environment(sj.Bernoulli([[0.1, 0.2, 0.3]] * 3), awake=PAIRS), "3 rows of means but 2 awake sets"),
    (lambda: coins(awake=1.2), "awake.*1.2"),
    (lambda: coins(awake=np.nan), "awake.*NaN"),
    (lambda: coins(awake=[0.5, 0.5]), r"awake has shape \(2,\).*3 arms"),
    (lambda: coins(awake=np.full((9, 3), 0.5)), "awake must be boolean"),
    (lambda: coins(awake=np.ones((9, 4), bool)), r"awake has shape \(9, 4\)"),
    (lambda: coins(awake=sj.AwakeSets([[0, 3]])), "arm of awake set 0.*2.*3"),
    (lambda: coins(awake=sj.AwakeSets([[0], [-1]])), "arm of awake set 1.*-1"),
    (lambda: coins(awake=sj.AwakeSets([[2, 2]])), "names an arm twice"),
    (lambda: coins(awake=sj.AwakeSets([[0, 2], [2, 0]])), "distinct"),
    (lambda: coins(awake=sj.AwakeSets([[True, False]])), "2 flags.*3 arms"),
    (lambda: coins(awake=sj.AwakeSets([[0, [1, 2]]])), "awake set 0"),
    (lambda: sj.AwakeSets([0, 1]), "list of sets"),
    (lambda: sj.AwakeSets({(0, 1): 0.9, (1, 2): 0.1}), "list of sets"),
    (lambda: sj.AwakeSets({(0, 1), (1, 2)}, [0.9, 0.1]), "list of sets"),
    (lambda: sj.AwakeSets([[0], [1]], [0.5, 0.6]), "sum to 1.1"),
    (lambda: sj.AwakeSets([[0], [1]], [1.0]), "2 awake sets but 1 probabilities"),
    (lambda: coins(graph=np.eye(4)), "4.*3|3.*4"),
    (lambda: coins(graph=np.ones((3, 2))), "square"),
    (lambda: coins(graph=2 * np.eye(3)), r"\[0, 1\].*2"),
    (lambda: coins(graph=np.full((3, 3), np.nan)), "NaN"),
    (lambda: coins(graph=[np.eye(3)] * 2), "awake must be sj.AwakeSets"),
    (lambda: coins(graph=[np.eye(3)] * 3, awake=PAIRS), "3 graphs but 2 awake sets"),
    (lambda: coins(graph=[[[1, 0, 0], [1]], np.eye(3)], awake=PAIRS), "regular array"),
    (lambda: coins(comparator="regoin"), "Did you mean 'region'"),
    (lambda: coins(comparator="ranking"), "must be a Table"),
    (lambda: coins(awake=sj.over("awake", [0.5, 1])).draw(), "swept over 'awake'"),
    (lambda: sj.Abstention(np.ones((3, 2)), 0.1), "data must come from"),
    (lambda: sj.Abstention(DATA, -0.1), "cost.*-0.1"),
    (lambda: sj.Abstention(DATA, np.nan), "cost.*NaN"),
    (lambda: sj.Abstention(DATA, [0.1, 0.2]), "cost must be a number"),
    (lambda: sj.Abstention(DATA, 0.1, experts=100), "experts must come from"),
    (lambda: sj.Abstention(sj.Dataset(np.arange(6.0), list("abcabc")), 0.1), "two classes.*positive="),
    (lambda: Hyperplanes(0), "hyperplanes must be at least 1"),
    (lambda: Hyperplanes(rings=2.5), "rings must be a whole number"),
    (lambda: Hyperplanes(abstain="in ring"), "Did you mean 'inside ring'"),
]


@pytest.mark.parametrize(("make", "cause"), SETTINGS, ids=[cause for _, cause in SETTINGS])
def test_bad_settings(make, cause):
    with pytest.raises(sj.InputError, match=cause):
        make()


PAIRINGS = [
    (sj.UCB(), sj.Environment(sj.Table(np.zeros((9, 2)))), "loss table has 9 rows.*horizon of 100"),
    (sj.UCB(), coins(awake=np.ones((9, 3), bool)), "awake table has 9 rows"),
    (sj.UCB(), sj.Abstention(DATA, 0.1, replay=True), "6 rows, fewer than the horizon"),
    (sj.UCB(), sj.Environment(sj.Table(np.zeros((100, 5))), awake=0.5), "32 awake sets share 100 rounds.*comparator="),
    (sj.UCBSLG(), sj.Environment(sj.Bernoulli([0.5] * 13), awake=0.5), r"UCB-SLG.*2\^13.*max_regions="),
    *[(learner(), coins(), "only for sj.Abstention") for learner in (sj.UCBABS, sj.KLABS, sj.UCBNT, sj.UCBGT)],
    (Probe(sj.Needs(bounded=True)), sj.Environment(sj.Gaussian([0, 1])), r"losses in \[0, 1\].*Gaussian"),
    (Probe(sj.Needs(bounded=True)), sj.Abstention(DATA, 1.5), "cost is above 1"),
    (Probe(sj.Needs(graph="known")), coins(graph=[np.eye(3)] * 2, awake=PAIRS), "one graph beforehand"),
    (Probe(sj.Needs(graph="after")), sj.Abstention(DATA, 0.1), "needs a feedback graph"),
]


@pytest.mark.parametrize(("learner", "env", "cause"), PAIRINGS, ids=[cause for *_, cause in PAIRINGS])
def test_undefined_pairings(learner, env, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.simulate([learner], env, horizon=100, seeds=1)


@sj.pytree
class Stubborn(sj.Learner):
    arm: int

    def init(self, problem):
        return ()

    def step(self, state, obs):
        return state, self.arm


@pytest.mark.parametrize(("arm", "cause"), [(0, "sleeping arm"), (-1, "out of range"), (99, "out of range")])
@pytest.mark.parametrize(
    "env", [coins(awake=[0, 1, 1]), sj.Abstention(sj.Dataset([0.0, 1, 2], [0, 1, 1]), 0.1, Hyperplanes(2, rings=2))]
)
def test_forbidden_actions(env, arm, cause):
    with pytest.raises(sj.RunError, match=f"Stubborn.*{cause}"):
        sj.rollout(Stubborn(arm), env.draw(), 0, horizon=50)
