"""The hard instances behind the lower bounds, as functions that return an `Environment`; and two markets.

Those whose gap depends on the horizon take it first, so `simulate` can be given the function itself:

>>> import sleepjax as sj
>>> result = sj.simulate([sj.Exp3()], sj.instances.strongly_observable, horizon=sj.over("horizon", [500]), seeds=2)

Their `scale` multiplies the gap, which is capped at 1/2. The proofs use small constants, at which no learner does
better than uniform play; the default leaves something to learn at horizons from 10^4 to 10^6.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from sleepjax import graphs
from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.graphs.base import Matrix, named_matrix
from sleepjax.graphs.matrices import dense, max_probability
from sleepjax.graphs.parameters import CLASS_NAMES, ArmThresholds
from sleepjax.problems.availability import AwakeSets
from sleepjax.problems.bandit.changing import Switching
from sleepjax.problems.bandit.environment import Environment
from sleepjax.problems.bandit.losses import Bernoulli
from sleepjax.problems.game.game import Game
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.problem import Round
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sparse import MAX_DENSE_ARMS

__all__ = [
    "dependent",
    "faulty_bandit",
    "first_price_auction",
    "newsvendor",
    "shifting_level",
    "sleeping_pairs",
    "strongly_observable",
    "unobservable",
    "weakly_observable",
]

DEFAULT_ARMS = 10
MAX_LEVELS = 2000  # of a market


def strongly_observable(
    horizon: int, num_arms: int | None = None, eps: float = 1.0, graph: object = None, scale: float = 2.0
) -> Environment:
    """An instance with regret of order sqrt(alpha T / eps).

    The arms of a largest independent set have mean 1/2, and the others lose 1. One arm of the set, hidden anew in
    each draw, is better by scale * sqrt(alpha / (eps T)). If alpha is 1, it hides among all the arms.

    Args:
        num_arms: by default the graph's size, or 10.
        eps: the probability of each edge.
        graph: the edges, by default the self-loops.
    """
    support = _support(graph, num_arms, "strong", default=graphs.Bandit())
    found = graphs.independence_number(support)
    hiding = list(found.members) if len(found.members) > 1 else list(range(support.probabilities.shape[0]))
    means = np.ones(support.probabilities.shape[0])
    means[hiding] = 0.5
    gap = _gap(scale, len(found.members) / _probability(eps), horizon, 1 / 2)
    return Environment(Bernoulli(_HiddenArm(means, hiding, [0.5 - gap])), _with_probability(support, eps))


def weakly_observable(
    horizon: int, num_arms: int | None = None, eps: float = 1.0, graph: object = None, scale: float = 2.0
) -> Environment:
    """An instance with regret of order T^(2/3) / eps^(1/3).

    A weakly observable arm has mean 1/2 plus or minus scale / (eps T)^(1/3), the sign being random in each draw. An
    arm that does not see it has mean 1/2. All others lose 1, so every look at the first arm is paid for. The arguments
    are those of `strongly_observable`, but the default graph is `RevealingArm`.

    Reference: Alon, Cesa-Bianchi, Dekel and Koren 2015, arXiv 1502.07617, Theorem 11.
    """
    support = _support(graph, num_arms, "weak", default=graphs.RevealingArm())
    edges = support.probabilities
    weak = int(ArmThresholds(edges).weak_arms().argmax())
    rival = next(arm for arm in np.flatnonzero(~dense(edges[:, [weak]])) if arm != weak)
    means = np.ones(edges.shape[0])
    means[rival] = 0.5
    gap = _gap(scale, 1 / _probability(eps), horizon, 1 / 3)
    return Environment(Bernoulli(_HiddenArm(means, [weak], [0.5 - gap, 0.5 + gap])), _with_probability(support, eps))


def unobservable(
    horizon: int | None = None, num_arms: int | None = None, eps: float = 1.0, graph: object = None
) -> Environment:
    """An instance with regret of at least T / 4 on average over the draws, the same for every horizon.

    An arm that nothing reveals always loses 0 or always loses 1, at random in each draw. The others have mean 1/2.
    The arguments are those of `strongly_observable`, but the default graph lacks arm 0's self-loop.
    """
    size = DEFAULT_ARMS if num_arms is None else check_count("num_arms", num_arms, 2, MAX_DENSE_ARMS)
    support = _support(graph, num_arms, "unobservable", default=np.diag(np.arange(size) > 0))
    seen = max_probability(support.probabilities, 0)
    means = _HiddenArm(np.full(len(seen), 0.5), [int(seen.argmin())], [0.0, 1.0])
    return Environment(Bernoulli(means), _with_probability(support, eps))


def faulty_bandit(horizon: int, eps: ArrayLike, num_arms: int | None = None, scale: float = 2.0) -> Environment:
    """A bandit whose arms answer with probability `eps`, with regret of order sqrt(K T / eps).

    All means are 1/2, but one arm, hidden anew in each draw, is better by scale * sqrt(K / (eps T)). With an `eps`
    for each arm, the sum of 1 / eps takes the place of K / eps.
    """
    _refuse_axes(horizon, eps, num_arms, scale)
    family = graphs.FaultyBandit(eps, num_arms=num_arms)
    size = check_count("num_arms", family.num_arms or DEFAULT_ARMS, low=2)
    gap = _gap(scale, sum(1 / _probability(one) for one in np.broadcast_to(eps, size)), horizon, 1 / 2)
    return Environment(Bernoulli(_HiddenArm(np.full(size, 0.5), list(range(size)), [0.5 - gap])), family)


def sleeping_pairs(means: ArrayLike) -> Environment:
    """A bandit in which only two arms, neighbours in the order of their means, are awake at a time.

    The pairs are disjoint and equally likely: (1st, 2nd), (3rd, 4th), ... or (2nd, 3rd), (4th, 5th), ..., whichever
    has the larger sum of 1 / gap. That is at least half the sum over all neighbours, and regret is of order ln T times
    it. Mixing the two pairings from round to round would be easier: an arm is learned for free where it is the better.

    Reference: Cortes et al. 2019, Theorem 2 and Appendix B.
    """
    _refuse_axes(means)
    means = check_numbers("means", means, 0, 1, ndim=1)
    size = check_count("The number of means", len(means), 2, MAX_DENSE_ARMS)
    order = np.argsort(means)
    if not (gaps := np.diff(means[order])).all():
        raise InputError(f"The means must be distinct, but {means[order[gaps.argmin()]]:g} is repeated.")
    first = int((1 / gaps[1::2]).sum() > (1 / gaps[::2]).sum())
    pairs = [order[rank : rank + 2].tolist() for rank in range(first, size - 1, 2)]
    return Environment(Bernoulli(means), awake=AwakeSets(pairs))


def dependent(gap: float = 0.4, graph: object = None) -> Environment:
    """Three arms whose losses depend on who is awake.

    Arms 0 and 1 are always awake, and arm 2, which loses 1, in half of the rounds. Arm 0 is better than arm 1 by `gap`
    while arm 2 sleeps, and worse by as much while it is awake. A learner with one mean for each arm, such as AUER-N,
    has regret gap / 2 a round. That of UCB-SLG is logarithmic.
    """
    _refuse_axes(gap)
    half = float(check_numbers("gap", gap, 0, 1, ndim=0)) / 2
    means = [[0.5 - half, 0.5 + half, 1], [0.5 + half, 0.5 - half, 1]]
    return Environment(Bernoulli(means), graph, AwakeSets([[0, 1], [0, 1, 2]]))


def shifting_level(num_arms: int = DEFAULT_ARMS, gap: float = 0.125, graph: object = None) -> Environment:
    """One arm, hidden anew in each draw, is always better by `gap`, while all the means jump up and down together.

    They are 0 and gap in one phase and 1 - gap and 1 in the next, and each phase is 1.6 times as long as the last.
    A learner that averages what it has seen compares arms that it played in different phases, and is misled.
    """
    _refuse_axes(num_arms, gap)
    size = check_count("num_arms", num_arms, 2, MAX_DENSE_ARMS)
    gap = float(check_numbers("gap", gap, 0, 1, ndim=0))
    means = _HiddenArm(np.repeat([[1], [gap]], size, axis=1), list(range(size)), [[1 - gap, 0]])
    return Environment(Switching(means, period=1, growth=1.6), graph, comparator="mean")


@dataclasses.dataclass(frozen=True, eq=False)
class _HiddenArm:
    """Means in which a random one of `arms` has a random one of `values`."""

    means: np.ndarray
    arms: list[int]
    values: list[float] | list[list[float]]

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        means = self.means.copy()
        means[..., rng.choice(self.arms)] = rng.choice(self.values)
        return means


def _refuse_axes(*settings: object) -> None:
    if axis := next(find_axes(settings), None):
        raise InputError(
            f"An instance is built for one value of {axis.name!r}. Give simulate the function itself, with "
            "functools.partial to set its arguments, and it is called at each value."
        )


def _probability(eps: ArrayLike) -> float:
    _refuse_axes(eps)
    if (value := float(check_numbers("eps", eps, 0, 1, ndim=0))) == 0:
        raise InputError("eps must be above 0, or nothing is ever seen.")
    return value


def _gap(scale: float, hardness: float, horizon: int, power: float) -> float:
    _refuse_axes(scale, horizon)
    size = math.pow(hardness / check_count("horizon", horizon), power)
    return min(0.5, float(check_numbers("scale", scale, low=0, ndim=0)) * size)


def _support(graph: object, num_arms: int | None, kind: str, default: graphs.Family | np.ndarray) -> Matrix:
    """One graph of certain edges, of the given observability class."""
    _refuse_axes(graph, num_arms)
    family = graphs.as_family(default if graph is None else graph)
    if family.random:
        raise InputError("The losses are built for one graph. Draw it with sj.graphs.to_matrix(family, num_arms=K).")
    size = (family.num_arms or DEFAULT_ARMS) if num_arms is None else num_arms
    support = named_matrix(family, num_arms=check_count("num_arms", size, low=2))
    if support.probabilities.dtype != bool:
        raise InputError("The graph's edges must be 0 or 1, since eps= gives their probability.")
    if (found := graphs.observability(support)) != kind:
        raise InputError(f"This instance needs a graph that is {CLASS_NAMES[kind]}, but it is {CLASS_NAMES[found]}.")
    return support


def _with_probability(support: Matrix, eps: float) -> graphs.Family:
    return support if _probability(eps) == 1 else graphs.Stochastic(support, eps)


@pytree
class _Levels(Game):
    """A game whose arms are evenly spaced levels from 0 to 1."""

    num_arms: int = static()
    bounded = True

    def check(self) -> None:
        vars(self)["num_arms"] = check_count("num_arms", self.num_arms, 2, MAX_LEVELS)

    @property
    def levels(self) -> Array:
        return arms(self.num_arms).astype(jnp.float32) / (self.num_arms - 1)


@pytree
class FirstPriceAuction(_Levels):
    censored = True

    def round(self, state: None, key: Array, t: Array) -> Round:
        value, price = uniform(key, 0), uniform(key, 1)
        bids = self.levels
        wins = bids >= price
        above = bids[None] >= bids[:, None]
        losses = (1 - jnp.where(wins, value - bids, 0)) / 2
        means = (1 - bids * (value - bids)) / 2  # A bid wins with a chance equal to itself.
        graph = jnp.where(wins[:, None], above, above.T)
        return Round(losses, means, jnp.append(value, 1), graph=graph)


@pytree
class Newsvendor(_Levels):
    cost: float
    censored = False

    def check(self) -> None:
        super().check()
        check_numbers("cost", self.cost, 0, 1, ndim=0)

    def round(self, state: None, key: Array, t: Array) -> Round:
        floor = 0.6 * uniform(key, 0)
        orders = self.levels
        sales = jnp.minimum(orders, floor + 0.4 * uniform(key, 1))
        reach = jnp.clip(orders - floor, 0, 0.4)
        mean_sales = jnp.minimum(orders, floor) + reach - reach**2 / 0.8
        losses = 1 - self.cost - (sales - self.cost * orders)
        means = 1 - self.cost - (mean_sales - self.cost * orders)
        return Round(losses, means, jnp.stack([floor, floor**2, 1]), graph=orders[None] <= orders[:, None])


def first_price_auction(num_arms: int = 20) -> Game:
    """Bid for an item whose value, the feature, is uniform on [0, 1], against a hidden price that is too.

    The arms are evenly spaced bids from 0 to 1, and the loss is (1 - profit) / 2. A losing bid learns that all lower
    bids lose, and a winning one that all higher bids win. That is no fair sample, so the game is `censored`: only a
    learner that allows for it is shown more than its own loss. The features are the value and a constant.
    """
    return FirstPriceAuction(num_arms)


def newsvendor(num_arms: int = 20, cost: float = 0.3) -> Game:
    """Order stock at `cost` a unit and sell it at 1, seeing only the sales: an order reveals all smaller ones.

    The arms are evenly spaced orders from 0 to 1, and the loss is 1 - cost - profit. Demand is a floor, uniform on
    [0, 0.6], plus noise that is uniform on [0, 0.4]. The features are the floor, its square and a constant.
    """
    return Newsvendor(num_arms, cost)
