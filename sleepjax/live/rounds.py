"""Turns what a user tells `Live` into the calls with which an environment would have made the same feedback."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.graphs.base import named_matrix, to_matrix
from sleepjax.graphs.matrices import check_matrix, dense, is_sparse
from sleepjax.live.input import Labels, features_of, losses_of, mask_of, refuse_given, require
from sleepjax.problems.availability import listed_regions
from sleepjax.problems.bandit.environment import Environment
from sleepjax.problems.bandit.generators import MAX_ARMS, RandomWalk
from sleepjax.problems.bandit.losses import LARGEST_LOSS
from sleepjax.problems.feedback import ExpertView, reveal
from sleepjax.protocol.learner import MAX_PAIRED_ARMS, ExpertLayout, Needs, Problem

DEFAULT_PATTERNS = 1024
Shape = tuple[int, ...] | None


class Shown(NamedTuple):
    """The fields of `Obs` that come from the user."""

    awake: np.ndarray
    region: Any
    graph: Any = None
    features: Any = None
    accepts: Any = None
    cost: Any = None
    levels: Any = None
    offers: Any = None


class Regions:
    """Numbers the distinct masks as they first appear, up to `capacity`. Without a capacity it numbers none."""

    def __init__(self, capacity: int | None) -> None:
        self.capacity, self.first = capacity, None if capacity is None else np.int32(0)
        self.numbers: dict[bytes, int] = {}

    def number(self, mask: np.ndarray) -> np.int32 | None:
        if self.capacity is None:
            return None
        number = self.numbers.get(mask.tobytes(), len(self.numbers))
        if number == self.capacity:
            raise InputError(f"There is room for only {self.capacity:,} regions. Give Live a larger max_regions=.")
        return np.int32(number)

    @property
    def masks(self) -> np.ndarray:
        """Those that have been numbered, in order."""
        return np.array([np.frombuffer(mask, bool) for mask in self.numbers])

    @masks.setter
    def masks(self, masks: np.ndarray) -> None:
        self.numbers = {mask.tobytes(): number for number, mask in enumerate(masks)}

    def keep(self, shown: Shown) -> None:
        if self.capacity is not None:
            self.numbers[(shown.awake if shown.accepts is None else shown.accepts).tobytes()] = int(shown.region)


class ArmRounds:
    """The rounds of a bandit with side observations and sleeping arms.

    Attributes:
        own_only: the learner reads no loss but the played arm's.
        identity: what must be the same, besides the problem, for a save to be loaded.
        pending: what must be saved, besides `Shown`, of a round that awaits its feedback.
    """

    pending: Any = None

    def __init__(
        self, needs: Needs, num_arms: int, horizon: int, graph: Any, sleeping: bool, features: Shape, binary: bool
    ) -> None:
        if needs.abstention:
            raise InputError("it is defined only for abstention, so it needs cost=.")
        self.needs, self.size, self.own_only = needs, check_count("num_arms", num_arms, high=MAX_ARMS), False
        told = graph is not None or needs.graph in ("known", "chances") or needs.analysis
        named = named_matrix(graph, num_arms=self.size) if told else None
        matrix: Any = named and named.probabilities
        self.arms, self.columns = (
            Labels(self.size, named.names if named else None),
            Labels(features[-1] if features else 0),
        )
        self.graph, self.identity = (
            matrix,
            (matrix.indptr, matrix.indices, matrix.data) if is_sparse(matrix) else matrix,
        )
        # An environment of the same form works out the problem. Its losses are never drawn.
        like = Environment(RandomWalk(self.size), self.graph, 0.5 if sleeping else None, comparator="mean")
        problem = like.draw(analyse=needs.analysis).referee(dataclasses.replace(needs, features=False), horizon).problem
        self.problem = dataclasses.replace(
            problem,
            binary=binary,
            feature_shape=features,
            own_only=False,
            max_edges=problem.max_edges if told else None,
            self_loops=problem.self_loops if told else "unknown",
            steady_waking=self.size > MAX_PAIRED_ARMS,  # unknown, so assumed only where it must be
        )
        self.regions = Regions(self.problem.num_regions)

    def blank(self) -> Shown:
        """A round in which nobody is awake."""
        graph = np.zeros((self.size,) * 2, bool) if self.needs.graph == "before" else self._chances(None)
        return Shown(np.zeros(self.size, bool), self.regions.first, graph, _zeros(self.problem.feature_shape))

    def show(self, awake: Any, graph: Any, accepts: Any, features: Any) -> Shown:
        refuse_given("without cost=", accepts=accepts)
        refuse_given("unless Live is given feature_shape=", features=None if self.problem.feature_shape else features)
        awake = self.arms.rows("awake", awake) if getattr(awake, "dtype", None) == np.bool_ else awake
        graph, features = self.arms.matrix("graph", graph), self._in_order(features)
        awake = np.ones(self.size, bool) if awake is None else mask_of("awake", awake, self.size)
        if self.problem.all_awake and not awake.all():
            raise InputError(f"Arm {awake.argmin()} is asleep, but this learner was started for arms that never sleep.")
        graph = self._chances(graph) if self.needs.graph == "chances" else self._realised(graph, "before", "act")
        return Shown(awake, self.regions.number(awake), graph, features_of(features, self.problem.feature_shape))

    def _in_order(self, features: Any) -> Any:
        if not hasattr(features, "iloc"):
            return features
        features = self.columns.rows("features", features.T).T
        return self.arms.rows("features", features) if features.ndim == 2 and self.arms.knows(features) else features

    def abstains(self, shown: Shown, action: int) -> bool:
        return False

    def feedback(self, t: int, shown: Shown, action: int, losses: Any, graph: Any) -> Partial:
        losses, graph = self.arms.rows("losses", losses), self.arms.matrix("graph", graph)
        if self.needs.graph == "before" and graph is None:
            graph = shown.graph
        else:
            graph = self._realised(graph, "after", "observe", required=action >= 0)
        if losses is not None and not isinstance(losses, Mapping) and np.ndim(losses) == 0:
            losses = {action: losses}
        seen, values = losses_of("arm", losses, shown.awake, self.needs.bounded)
        if self.problem.binary and not np.isin(values, (0, 1)).all():
            raise InputError("Live was given binary=True, so every loss must be 0 or 1.")
        chances = next((one for one in (graph, shown.graph, self.graph) if one is not None), None)
        self._check_seen(seen, shown.awake, action, chances, isinstance(losses, Mapping))
        more = {"region": shown.region, "graph": graph, "features": shown.features if self.needs.features else None}
        parts = shown.awake, seen, values, seen[action], values[action]
        return Partial(reveal, np.int32(t), np.int32(action), *parts, **more)

    def _check_seen(self, seen: np.ndarray, awake: np.ndarray, action: int, chances: Any, by_name: bool) -> None:
        if (seen & ~awake).any():
            raise InputError(f"Arm {(seen & ~awake).argmax()} was asleep, so its loss cannot have been seen.")
        if self.needs.all_losses:
            require("arm", awake, seen, "this learner needs the loss of every awake arm")
        elif chances is not None and action >= 0:
            chances = dense(chances[[action]])[0]
            require("arm", awake & (chances == 1), seen, f"by the graph, arm {action} reveals it")
            if (extra := seen & (chances == 0)).any():
                raise InputError(f"By the graph, arm {action} does not reveal arm {extra.argmax()}.")
        elif self.own_only and by_name and (extra := seen & (np.arange(self.size) != action)).any():
            raise InputError(
                f"This learner learns only from the arm that it has just played, {action}, and would throw away the "
                f"loss of arm {extra.argmax()}. For late or side observations use a learner that can, such as UCB-N."
            )

    def _chances(self, graph: Any) -> np.ndarray | None:
        """The round's edge probabilities, if the learner is shown them: by default those of the one graph."""
        if self.needs.graph != "chances":
            return None
        return dense(self.graph if graph is None else to_matrix(graph, num_arms=self.size)).astype(np.float32)

    def _realised(self, graph: Any, when: str, method: str, required: bool = True) -> np.ndarray | None:
        """The round's graph, if the learner is shown it at this moment."""
        if self.needs.graph != when:
            if graph is not None:
                raise InputError(f"This learner is not shown the graph {when} playing, so {method} takes no graph=.")
            return None
        if graph is None and not required:
            return np.zeros((self.size,) * 2, bool)
        if graph is None and self.graph is not None and self.graph.dtype == bool:
            return dense(self.graph)
        if graph is None:
            raise InputError(f"This learner is shown each round's realised graph {when} playing: give {method} graph=.")
        graph = dense(check_matrix("The realised graph", graph))
        if graph.dtype != bool or len(graph) != self.size:
            raise InputError(f"The realised graph must be a {self.size} x {self.size} matrix of 0 and 1.")
        return graph


class ExpertRounds:
    """The rounds of an abstention problem, in the view that the learner asks for."""

    own_only = False
    identity: Any = None
    pending: Any = None

    def __init__(
        self, needs: Needs, experts: int, horizon: int, cost: float, predictors: Any, subsets: Any, features: Shape
    ) -> None:
        self.needs = needs
        self.cost = np.float32(check_numbers("cost", cost, 0, 1 if needs.bounded else LARGEST_LOSS, ndim=0))
        experts = check_count("num_arms", experts, high=MAX_ARMS)
        members = 1 if predictors is None else check_count("predictors", predictors)
        functions, left = divmod(experts, members)
        if left:
            raise InputError(f"{experts} experts cannot be {members} predictors paired with each abstention function.")
        self.shared = predictors == 1  # the layout has no form for one predictor, so each function gets a copy
        self.subsets = None if subsets is None else check_matrix("subsets", subsets)
        if self.subsets is not None and (self.subsets.dtype != bool or len(self.subsets) != functions):
            raise InputError(f"subsets must be a {functions} x {functions} matrix of 0 and 1.")
        nested = (
            np.eye(functions, dtype=bool) | (False if subsets is None else self.subsets) if needs.analysis else None
        )
        unnested = nested is not None and int(nested.sum()) == functions
        self.layout = ExpertLayout(functions, members, binary=False, unnested=unnested, subsets=nested)
        self.view = ExpertView(self.layout, needs.view == "sleeping")
        room = needs.max_regions or min(listed_regions(functions) or DEFAULT_PATTERNS, DEFAULT_PATTERNS)
        self.regions = Regions(room if needs.regions else None)
        self.problem = Problem(
            num_arms=self.view.num_arms,
            horizon=horizon,
            num_regions=self.regions.capacity,
            all_awake=not self.view.sleeping,
            cost=self.cost,
            experts=self.layout,
            feature_shape=features,
            steady_waking=True,
        )

    def blank(self) -> Shown:
        accepts, features = np.zeros(self.layout.functions, bool), _zeros(self.problem.feature_shape)
        return Shown(
            np.asarray(self.view.awake(accepts)), self.regions.first, self._graph(accepts), features, accepts, self.cost
        )

    def show(self, awake: Any, graph: Any, accepts: Any, features: Any) -> Shown:
        refuse_given("under abstention, where accepts= says who predicts", awake=awake, graph=graph)
        if accepts is None:
            raise InputError("Under abstention act needs accepts=: which abstention functions predict on this input.")
        accepts = mask_of("accepts", accepts, self.layout.functions)
        if self.subsets is not None and len(wrong := np.argwhere(self.subsets & np.outer(~accepts, accepts))):
            raise InputError("Function {1} accepts where function {0} does not, against subsets=.".format(*wrong[0]))
        awake, features = np.asarray(self.view.awake(accepts)), features_of(features, self.problem.feature_shape)
        return Shown(awake, self.regions.number(accepts), self._graph(accepts), features, accepts, self.cost)

    def _graph(self, accepts: np.ndarray) -> np.ndarray | None:
        return np.asarray(self.view.graph(accepts), np.float32) if self.needs.graph else None

    def abstains(self, shown: Shown, action: int) -> bool:
        function = action // self.layout.members
        return action < 0 or function == self.layout.functions or not shown.accepts[function]

    def feedback(self, t: int, shown: Shown, action: int, losses: Any, graph: Any) -> Partial:
        refuse_given("under abstention", graph=graph)
        accepts, predicted = shown.accepts, not self.abstains(shown, action)
        labelled = predicted or self.needs.all_losses
        if losses is not None and not labelled:
            raise InputError("The learner abstained, and cannot use a label that comes after that: call observe().")
        own, size = self.layout.members == 1 and not self.shared, max(self.layout.error_shape)
        wanted = labelled & (accepts if own else np.full(1 if self.shared else size, accepts.any()))
        given, values = losses_of("predictor", losses, wanted, bounded=True)
        require("predictor", wanted, given, "a label shows the loss of every predicting expert")
        errors = np.resize(values, size)
        loss = errors[action % size] if predicted else shown.cost
        more = {"region": shown.region, "features": shown.features if self.needs.features else None}
        parts = accepts, np.bool_(labelled), errors, shown.cost, loss
        return Partial(ExpertView.feedback, self.view, np.int32(t), np.int32(action), *parts, **more)


def _zeros(shape: Shape) -> np.ndarray | None:
    return None if shape is None else np.zeros(shape, np.float32)
