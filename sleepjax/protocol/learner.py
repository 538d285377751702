"""What a learner declares, and what it is shown. Whatever its protocol does not disclose is `None`.

K is the number of arms. Fields that may be `None` are typed `Any`, so that a learner whose `Needs` promise one can use
it without a test.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from jax import Array
from jax.typing import ArrayLike

from sleepjax.errors import check_choice, check_count
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.experts import ExpertLayout
from sleepjax.protocol.pytrees import PyTree, pytree, static
from sleepjax.protocol.sparse import Sightings

THRESHOLDS = 16


class Analysis(NamedTuple):
    """A graph's parameters at `THRESHOLDS` thresholds, worked out on the host.

    Row m describes the graph that keeps the edges of probability at least `threshold[m]`. Thresholds ascend, row 0 is
    the support, and the last row is repeated to fill the table. Numbers that are not exact are upper bounds.
    """

    threshold: Any  # float32 (M,)
    observable: Any  # bool (M,): some edge enters every arm
    strong: Any  # bool (M,): every arm is strongly observable
    independence: Any  # float32 (M,): alpha
    dominating: Any  # bool (M, K): a smallest set that sees every weakly observable arm; delta is its size
    cover: Any  # float32 (K,): least plays z such that each arm that can be seen is seen once in expectation


SelfLoops = Literal["certain", "faulty", "missing", "unknown"]
MAX_PAIRED_ARMS = 1000  # for which a learner keeps a table of all pairs, if waking is not steady


@dataclass(frozen=True)
class Needs:
    """What a learner must be shown or promised. An environment that cannot provide it refuses the pairing.

    Attributes:
        all_losses: every awake arm's loss is shown after each round, whatever was played.
        graph: "known" for the edge probabilities in `problem.graph`; "before" for each round's realised graph in
            `obs.graph`; "after" for it in `obs.last.graph`; "chances" for each round's edge probabilities
            in `obs.graph`.
        analysis: the known graph's parameters in `problem.analysis`, or the experts' subset graph.
        regions: the awake sets are numbered, in `obs.region`.
        max_regions: where there are too many awake sets to list, number up to this many as they first appear.
        bounded: losses lie in [0, 1].
        abstention: the learner is defined only on `Abstention`.
        view: how `Abstention` appears. "sleeping": the predicting experts are awake, and so is arm K, which abstains.
            "experts": all K are awake, and one that abstains loses the cost.
        features: each round has a context, in `obs.features` and `obs.last.features`.
        largest_feature: the learner's arithmetic fails on features beyond this size, which are then a fault.
        all_awake: no arm ever sleeps.
        delay: the learner can use feedback that arrives late, from round `obs.last.t`.
        sparse: a large graph with few edges may be given as a `SparseGraph`, and not as a matrix.
        self_loops: it learns only from the played arm's own loss, so a graph known to lack a self-loop is refused.
        confidence: where abstention experts come from models that say how sure they are, the learner is shown that.
        censored: the learner allows for a graph that follows from the losses. Others then see only their own loss.
        observable: it must see every arm, so an `Environment` whose one fixed graph hides an arm is refused.
    """

    all_losses: bool = False
    graph: Literal["known", "before", "after", "chances"] | None = None
    analysis: bool = False
    regions: bool = False
    max_regions: int | None = None
    bounded: bool = False
    abstention: bool = False
    view: Literal["sleeping", "experts"] = "sleeping"
    features: bool = False
    all_awake: bool = False
    delay: bool = False
    sparse: bool = False
    confidence: bool = False
    largest_feature: float | None = None
    censored: bool = False
    self_loops: bool = False
    observable: bool = False

    def __post_init__(self) -> None:
        check_choice("graph need", self.graph, (None, "known", "before", "after", "chances"))
        check_choice("view", self.view, ("sleeping", "experts"))
        if self.max_regions is not None:
            check_count("max_regions", self.max_regions, high=2**29)


@pytree
class Problem:
    """What a learner knows before round 1.

    Attributes:
        num_regions: how many awake sets are numbered.
        binary: every loss is 0 or 1.
        all_awake: no arm ever sleeps.
        cost: the cost of abstaining; its mean, if each input has its own. It leaves out any `hidden_cost`.
        graph: (K, K). Entry (i, j) is the probability that playing i reveals j.
        analysis: that graph's parameters at several thresholds.
        experts: abstention only: how the experts are laid out.
        feature_shape: of `obs.features`: (d,) for one vector a round, or (num_arms, d) for one an arm.
        delay: how many rounds late feedback arrives.
        max_edges: at least the number of edges that can ever be seen, if the graph is large and sparse.
        own_only: no loss but the played arm's is ever seen.
        self_loops: whether the played arm's own loss is seen. "certain": always. "faulty": with some chance, for every
            arm. "missing": never, for some arm. "unknown": any of these, since the graph is made round by round.
        steady_waking: each round's awake set is drawn afresh with the same chances, and the means do not depend on it.
        bounded: the problem promises that every loss lies in [0, 1].
        signal_only: the game defines its own outcome, and `obs.last.signal` is all the feedback that there is.
        idle: in a game whose actions are not arms, an action of the right form.
    """

    num_arms: int = static()
    horizon: int = static()
    num_regions: int | None = static(default=None)
    binary: bool = static(default=False)
    all_awake: bool = static(default=False)
    cost: Any = None
    graph: Any = None
    analysis: Analysis | None = None
    experts: ExpertLayout | None = None
    feature_shape: tuple[int, ...] | None = static(default=None)
    delay: int = static(default=0)
    max_edges: int | None = static(default=None)
    own_only: bool = static(default=False)
    self_loops: SelfLoops = static(default="certain")
    steady_waking: bool = static(default=False)
    bounded: bool = static(default=False)
    signal_only: bool = static(default=False)
    idle: PyTree = None


@pytree
class Feedback:
    """What the last round showed. In round 1 the action is -1 and nothing was seen.

    Attributes:
        t: (), the round that this is about: the last one unless feedback is delayed, and 0 until the first arrives.
        action, awake, region, features, cost, levels: those of that round, shaped as in `Obs`.
        seen, losses: (K,), which arms' losses were shown, and those losses (0 where unseen).
        seen_own, loss: (), the same for the played arm alone, which costs no work on the other arms.
        sightings: on a sparse graph, `seen` and `losses` again as a list. `dataclasses.replace` drops it.
        graph: (K, K), the realised graph.
        accepts: (functions,), abstention only: which abstention functions predicted.
        labelled: (), abstention only: whether the label was shown.
        errors: abstention only: the predictors' losses, shaped as `ExpertLayout.error_shape` (0 where unseen).
        model_losses: (models,), with `levels`: each one's loss, even if its experts abstained (0 without a label).
        signal: that of a game's own `Outcome`. `seen`, `losses`, `seen_own` and `loss` are then None.
    """

    action: Array
    awake: Array
    seen: Array
    losses: Array
    seen_own: Array
    loss: Array
    region: Any = None
    graph: Any = None
    accepts: Any = None
    labelled: Any = None
    errors: Any = None
    t: Any = None
    features: Any = None
    cost: Any = None
    levels: Any = None
    model_losses: Any = None
    signal: PyTree = None
    sightings: Sightings | None = field(default=None, init=False)  # so that changed feedback has no stale list

    def listing(self, sightings: Sightings | None) -> "Feedback":
        """This feedback, which must be new, with its `sightings` filled in."""
        object.__setattr__(self, "sightings", sightings)
        return self


@pytree
class Obs:
    """What a learner sees before it plays round `t`, which counts from 1.

    Attributes:
        key: this round's random key.
        awake: (K,), the arms that may be played.
        last: the latest feedback.
        region: (), the number of the awake set.
        graph: (K, K), this round's realised graph, or its edge probabilities.
        features: (d,) or (K, d), the round's context; under abstention, the input.
        accepts: (functions,), abstention only: which abstention functions predict on it.
        cost: (), abstention only: the cost of abstaining on it, with a lower confidence bound for any `hidden_cost`.
        levels: (models,), for `Needs.confidence`: how sure each is of it, from 0 up, by quantiles of the model's own.
        offers: (models,), with `levels`: for each, an expert that predicts with it on this input, or -1.
    """

    t: Array
    key: Array
    awake: Array
    last: Feedback
    region: Any = None
    graph: Any = None
    features: Any = None
    accepts: Any = None
    cost: Any = None
    levels: Any = None
    offers: Any = None


class Learner(Settings):
    """Base of the built-in learners. Any pytree with `init` and `step` is a learner; the rest is optional.

    A learner may also define `recommend(state)`, the arm that it would name as the best, and `done(state)`, whether it
    has finished. Both are asked of a state that has had all the feedback so far. A run that is done plays no more.
    If `recommend` has a parameter `key`, it is given one with which to break ties.
    """

    label: ClassVar[str]

    @property
    def needs(self) -> Needs:
        return Needs()

    def init(self, problem: Problem) -> PyTree:
        """The state before round 1."""
        raise NotImplementedError

    def step(self, state: PyTree, obs: Obs) -> tuple[PyTree, Array]:
        """Learn from `obs.last`, then choose an awake arm."""
        raise NotImplementedError

    def diagnostics(self, state: PyTree) -> dict[str, Array]:
        """Numbers that `record=` may ask for by name."""
        return {}


class AnyLearner(Protocol):
    """The least that a learner has. See `Learner` for what it may add."""

    def init(self, problem: Problem, /) -> PyTree: ...

    def step(self, state: PyTree, obs: Obs, /) -> tuple[PyTree, ArrayLike]: ...


def needs_of(learner: object) -> Needs:
    return getattr(learner, "needs", Needs())


def is_built_in(part: object) -> bool:
    """Whether `part` is of one of the package's own classes, which keep the protocol without being watched."""
    return type(part).__module__.startswith("sleepjax.")


def label_of(learner: object) -> str:
    return str(getattr(learner, "label", type(learner).__name__))
