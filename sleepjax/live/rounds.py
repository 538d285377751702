"""Checks what a user tells `Live` of a round, and turns it into what a referee would have shown the learner.

`ArmRounds` and `ExpertRounds` stand where a referee does in a simulation. `show` gives the round before the play.
`feedback` gives the arguments for the referees' own functions in `sleepjax.problems.feedback`, which `Live` applies in
the next compiled step.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.graphs.base import named_matrix, to_matrix
from sleepjax.graphs.matrices import Adjacency, check_matrix, dense, is_sparse
from sleepjax.problems.availability import listed_regions
from sleepjax.problems.bandit.changing import MAX_ARMS, RandomWalk
from sleepjax.problems.bandit.environment import Environment
from sleepjax.problems.bandit.losses import LARGEST_LOSS
from sleepjax.problems.feedback import reveal, reveal_experts
from sleepjax.problems.labels import Names, are_arm_numbers, is_pandas, order_of
from sleepjax.protocol.experts import ExpertLayout
from sleepjax.protocol.learner import MAX_PAIRED_ARMS, Needs, Obs, Problem

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_PATTERNS = 1024  # of accepting experts that there is room for
Shape = tuple[int, ...] | None


def new_obs(awake: np.ndarray, **fields: Any) -> Obs:
    """What the user says of a round, in NumPy. The compiled step fills in `t`, `key` and `last`."""
    unknown: Any = None
    return Obs(t=unknown, key=unknown, awake=cast(Any, awake), last=unknown, **fields)


class Regions:
    """Numbers the distinct masks as they first appear, up to `capacity`. Without a capacity it numbers none.

    It is a dict on the host. A run's `RegionTable` would be copied in each round, at a cost that grows with its room.
    """

    def __init__(self, capacity: int | None) -> None:
        self.capacity = capacity
        self.first = None if capacity is None else np.int32(0)
        self.numbers: dict[bytes, int] = {}

    def number(self, mask: np.ndarray) -> np.int32 | None:
        """The mask's number. A new one takes up room only once `keep` is called, when the round has been played."""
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

    def keep(self, shown: Obs) -> None:
        if self.capacity is not None:
            self.numbers[(shown.awake if shown.accepts is None else shown.accepts).tobytes()] = int(shown.region)


class ArmRounds:
    """The rounds of a bandit with side observations and sleeping arms.

    Attributes:
        own_only: the learner reads no loss but the played arm's.
        labels: the orders in which labelled input is read.
        identity: what must be the same, besides the problem, for a save to be loaded.
        pending: what must be saved, besides its `Obs`, of a round that awaits its feedback.
    """

    own_only = False
    pending: Any = None

    def __init__(
        self, needs: Needs, num_arms: int, horizon: int, graph: object, sleeping: bool, features: Shape, binary: bool
    ) -> None:
        if needs.abstention:
            raise InputError("it is defined only for abstention, so it needs cost=.")
        self.needs = needs
        self.size = check_count("num_arms", num_arms, high=MAX_ARMS)
        has_graph = graph is not None or needs.graph in ("known", "chances") or needs.analysis
        named = named_matrix(graph, num_arms=self.size) if has_graph else None
        matrix: Any = named and named.probabilities
        self.graph = matrix
        self.identity = (matrix.indptr, matrix.indices, matrix.data) if is_sparse(matrix) else matrix
        self.arms = Labels(self.size, named.names if named else None)
        self.feature_names = Labels(features[-1] if features else 0)
        self.labels = [self.arms, self.feature_names]
        # The learner is posed the problem of an environment with this graph, less all that only its losses promise.
        like = Environment(RandomWalk(self.size), matrix, 0.5 if sleeping else None, comparator="mean")
        problem = like.draw(analyse=needs.analysis).referee(dataclasses.replace(needs, features=False), horizon).problem
        self.problem = dataclasses.replace(
            problem,
            binary=binary,
            bounded=binary or needs.bounded,
            feature_shape=features,
            own_only=False,
            max_edges=problem.max_edges if has_graph else None,
            self_loops=problem.self_loops if has_graph else "unknown",
            steady_waking=self.size > MAX_PAIRED_ARMS,  # unknown, so assumed only where it must be
        )
        self.regions = Regions(self.problem.num_regions)

    def blank(self) -> Obs:
        """A round in which nobody is awake."""
        graph = np.zeros((self.size,) * 2, bool) if self.needs.graph == "before" else self._chances(None)
        features = _zeros(self.problem.feature_shape)
        return new_obs(np.zeros(self.size, bool), region=self.regions.first, graph=graph, features=features)

    def show(
        self, awake: ArrayLike | None, graph: ArrayLike | None, accepts: ArrayLike | None, features: ArrayLike | None
    ) -> Obs:
        refuse_given("without cost=", accepts=accepts)
        refuse_given("unless Live is given feature_shape=", features=None if self.problem.feature_shape else features)
        if getattr(awake, "dtype", None) == np.bool_:
            awake = self.arms.rows("awake", awake)
        graph = self.arms.matrix("graph", graph)
        features = self.feature_names.columns("features", features)
        if is_pandas(features) and features.ndim == 2 and self.arms.knows(features):
            features = self.arms.rows("features", features)
        mask = np.ones(self.size, bool) if awake is None else mask_of("awake", awake, self.size)
        if self.problem.all_awake and not mask.all():
            raise InputError(f"Arm {mask.argmin()} is asleep, but this learner was started for arms that never sleep.")
        matrix = self._chances(graph) if self.needs.graph == "chances" else self._realised(graph, "before", "act")
        features = features_of(features, self.problem.feature_shape)
        return new_obs(mask, region=self.regions.number(mask), graph=matrix, features=features)

    def abstains(self, shown: Obs, action: int) -> bool:
        return False

    def feedback(self, t: int, shown: Obs, action: int, losses: Any, graph: Any) -> Partial:
        """What the user says was seen in round `t`, if it agrees with the graph and with what the learner needs."""
        losses = self.arms.rows("losses", losses)
        graph = self.arms.matrix("graph", graph)
        if self.needs.graph == "before" and graph is None:
            graph = shown.graph
        else:
            graph = self._realised(graph, "after", "observe", required=action >= 0)
        if losses is not None and not isinstance(losses, Mapping) and np.ndim(losses) == 0:
            losses = {action: losses}
        awake = np.asarray(shown.awake)
        seen, values = _losses_of("arm", losses, awake, self.needs.bounded)
        if self.problem.binary and not np.isin(values, (0, 1)).all():
            raise InputError("Live was given binary=True, so every loss must be 0 or 1.")
        chances = next((one for one in (graph, shown.graph, self.graph) if one is not None), None)
        self._check_seen(seen, awake, action, chances, isinstance(losses, Mapping))
        more = {"region": shown.region, "graph": graph, "features": shown.features if self.needs.features else None}
        parts = awake, seen, values, seen[action], values[action]
        return Partial(reveal, np.int32(t), np.int32(action), *parts, **more)

    def _check_seen(
        self, seen: np.ndarray, awake: np.ndarray, action: int, graph: Adjacency | None, by_name: bool
    ) -> None:
        if (seen & ~awake).any():
            raise InputError(f"Arm {(seen & ~awake).argmax()} was asleep, so its loss cannot have been seen.")
        if self.needs.all_losses:
            _require("arm", awake, seen, "this learner needs the loss of every awake arm")
        elif graph is not None and action >= 0:
            chances = dense(graph[[action]])[0]
            _require("arm", awake & (chances == 1), seen, f"by the graph, arm {action} reveals it")
            if (extra := seen & (chances == 0)).any():
                raise InputError(f"By the graph, arm {action} does not reveal arm {extra.argmax()}.")
        elif self.own_only and by_name and (extra := seen & (np.arange(self.size) != action)).any():
            raise InputError(
                f"This learner learns only from the arm that it has just played, {action}, and would throw away the "
                f"loss of arm {extra.argmax()}. For late or side observations use a learner that can, such as UCB-N."
            )

    def _chances(self, graph: object) -> np.ndarray | None:
        """The round's edge probabilities, if the learner is shown them: by default those of the one graph."""
        if self.needs.graph != "chances":
            return None
        return dense(self.graph if graph is None else to_matrix(graph, num_arms=self.size)).astype(np.float32)

    def _realised(self, graph: object, when: str, method: str, required: bool = True) -> np.ndarray | None:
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
        matrix = dense(check_matrix("The realised graph", graph))
        if matrix.dtype != bool or len(matrix) != self.size:
            raise InputError(f"The realised graph must be a {self.size} x {self.size} matrix of 0 and 1.")
        return matrix


class ExpertRounds:
    """The rounds of an abstention problem, in the view that the learner asks for. See `ArmRounds`."""

    own_only = False
    labels: Sequence["Labels"] = ()
    identity: Any = None
    pending: Any = None

    def __init__(
        self,
        needs: Needs,
        experts: int,
        horizon: int,
        cost: float,
        predictors: int | None,
        subsets: object,
        features: Shape,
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
        nested = None
        if needs.analysis:
            nested = np.eye(functions, dtype=bool) | (False if subsets is None else self.subsets)
        unnested = nested is not None and int(nested.sum()) == functions
        sleeping = needs.view == "sleeping"
        self.layout = ExpertLayout(functions, members, sleeping, binary=False, unnested=unnested, subsets=nested)
        room = needs.max_regions or min(listed_regions(functions) or DEFAULT_PATTERNS, DEFAULT_PATTERNS)
        self.regions = Regions(room if needs.regions else None)
        self.problem = Problem(
            num_arms=self.layout.num_arms,
            horizon=horizon,
            num_regions=self.regions.capacity,
            all_awake=not sleeping,
            cost=self.cost,
            experts=self.layout,
            feature_shape=features,
            steady_waking=True,
        )

    def blank(self) -> Obs:
        """A round in which no expert predicts."""
        accepts = np.zeros(self.layout.functions, bool)
        return self._obs(accepts, self.regions.first, _zeros(self.problem.feature_shape), self.cost)

    def show(
        self, awake: ArrayLike | None, graph: ArrayLike | None, accepts: ArrayLike | None, features: ArrayLike | None
    ) -> Obs:
        refuse_given("under abstention, where accepts= says who predicts", awake=awake, graph=graph)
        if accepts is None:
            raise InputError("Under abstention act needs accepts=: which abstention functions predict on this input.")
        mask = mask_of("accepts", accepts, self.layout.functions)
        if self.subsets is not None:
            for outer, inner in np.argwhere(self.subsets & np.outer(~mask, mask))[:1]:
                raise InputError(f"Function {inner} accepts where function {outer} does not, against subsets=.")
        return self._obs(mask, self.regions.number(mask), features_of(features, self.problem.feature_shape), self.cost)

    def _obs(self, accepts: np.ndarray, region: np.int32 | None, features: np.ndarray | None, cost: np.float32) -> Obs:
        awake = np.asarray(self.layout.awake(accepts))
        graph = np.asarray(self.layout.graph(accepts), np.float32) if self.needs.graph else None
        return new_obs(awake, region=region, graph=graph, features=features, accepts=accepts, cost=cost)

    def abstains(self, shown: Obs, action: int) -> bool:
        function = action // self.layout.members
        return action < 0 or function == self.layout.functions or not shown.accepts[function]

    def feedback(self, t: int, shown: Obs, action: int, losses: Any, graph: Any) -> Partial:
        refuse_given("under abstention", graph=graph)
        accepts = shown.accepts
        predicted = not self.abstains(shown, action)
        labelled = predicted or self.needs.all_losses
        if losses is not None and not labelled:
            raise InputError("The learner abstained, and cannot use a label that comes after that: call observe().")
        size = max(self.layout.error_shape)
        if self.layout.members == 1 and not self.shared:  # Each function has a predictor of its own.
            wanted = labelled & accepts
        else:
            wanted = np.full(1 if self.shared else size, labelled and accepts.any())
        given, values = _losses_of("predictor", losses, wanted, bounded=True)
        _require("predictor", wanted, given, "a label shows the loss of every predicting expert")
        errors = np.resize(values, size)
        loss = errors[action % size] if predicted else shown.cost
        more = {"region": shown.region, "features": shown.features if self.needs.features else None}
        parts = accepts, np.bool_(labelled), errors, shown.cost, loss
        return Partial(reveal_experts, self.layout, np.int32(t), np.int32(action), *parts, **more)


def _zeros(shape: Shape) -> np.ndarray | None:
    return None if shape is None else np.zeros(shape, np.float32)


class Labels:
    """Puts pandas' rows in one order in every round: that of `names`, or else of the first names that are met."""

    def __init__(self, size: int, names: Names = None) -> None:
        self.size, self.names = size, names

    @property
    def as_bytes(self) -> np.ndarray:
        """The names as an array that a file can hold. They are only ever compared as text."""
        return np.frombuffer(json.dumps([str(name) for name in self.names or ()]).encode(), np.uint8)

    @as_bytes.setter
    def as_bytes(self, array: np.ndarray) -> None:
        self.names = tuple(json.loads(array.tobytes())) or self.names

    def rows(self, what: str, values: object) -> Any:
        if not is_pandas(values) or len(values) != self.size:
            return values
        if _is_numbered(values):
            return _by_number(values)
        if self.names is None:
            self.names = tuple(values.index)
        order = order_of(what, tuple(values.index), self.names, "earlier input")
        return values if order is None else values.iloc[order]

    def columns(self, what: str, values: object) -> Any:
        return self.rows(what, values.T).T if is_pandas(values) else values

    def matrix(self, what: str, graph: object) -> Any:
        return self.columns(what, self.rows(what, graph))

    def knows(self, table: "pd.DataFrame") -> bool:
        """Whether these rows are labelled by the same names or by their numbers, and not by something else."""
        return set(map(str, table.index)) in (set(map(str, self.names or ())), set(map(str, range(self.size))))


@contextlib.contextmanager
def unchanged_on_error(labels: Sequence[Labels]) -> Iterator[None]:
    """Input that is refused, perhaps for its very names, must not fix the order of later input."""
    before = [one.names for one in labels]
    try:
        yield
    except Exception:
        for one, names in zip(labels, before, strict=True):
            one.names = names
        raise


def _is_numbered(values: object) -> "TypeGuard[pd.Series | pd.DataFrame]":
    return is_pandas(values) and are_arm_numbers(values.index)


def _by_number(values: object) -> Any:
    """Rows that are labelled by the arms' numbers, in their order. Anything else is kept."""
    return values.sort_index() if _is_numbered(values) else values


def mask_of(name: str, chosen: Any, size: int) -> np.ndarray:
    """Booleans from booleans or from a list of numbers. Flags of 0 and 1 are refused, since they could be either."""
    if isinstance(chosen, Mapping) or not np.iterable(chosen):
        raise InputError(f"{name} must be a list of numbers, or {size} booleans, not {chosen!r:.60}.")
    chosen = _by_number(chosen)
    array = np.array(chosen if hasattr(chosen, "shape") else list(chosen))
    if array.dtype == bool:
        if array.shape != (size,):
            raise InputError(f"{name} has shape {array.shape}, but needs {size} booleans.")
        return array
    members = [check_count(f"An entry of {name}", member, 0, size - 1) for member in array.tolist()]
    if len(set(members)) < len(members):
        raise InputError(f"{name} repeats a number: {members!r:.60}. For a mask, use booleans.")
    return np.isin(np.arange(size), members)


def _losses_of(kind: str, losses: Any, wanted: np.ndarray, bounded: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which losses are given, and their values with 0 for the rest. Of a vector only the `wanted` ones are read."""
    size = len(wanted)
    low, high = (0, 1) if bounded else (-LARGEST_LOSS, LARGEST_LOSS)
    given, values = np.zeros(size, bool), np.zeros(size, np.float32)
    if isinstance(losses, Mapping):
        for name, loss in losses.items():
            index = check_count(f"The {kind} in observe", name, 0, size - 1)
            given[index] = True
            values[index] = check_numbers(f"The loss of {kind} {index}", loss, low, high, ndim=0)
    elif losses is not None:
        if np.shape(losses) != (size,):
            raise InputError(f"observe needs a loss for each of {size} {kind}s, or a dict, not {losses!r:.60}.")
        given[:] = wanted
        values[:] = check_numbers("The losses", np.where(wanted, _by_number(losses), 0), low, high)
    return given, values


def _require(kind: str, needed: np.ndarray, given: np.ndarray, reason: str) -> None:
    if (missing := needed & ~given).any():
        raise InputError(f"The loss of {kind} {missing.argmax()} is missing: {reason}.")


def features_of(features: Any, shape: Shape) -> np.ndarray | None:
    """A round's features, which must have the `shape` that was announced, if one was."""
    if features is None and shape is None:
        return None
    if features is None or (shape is not None and np.shape(features) != shape):
        raise InputError(f"act needs features= of shape {shape}, not {features!r:.60}.")
    return check_numbers("features", features, -LARGEST_LOSS, LARGEST_LOSS, ndim=(1, 2)).astype(np.float32)


def refuse_given(where: str, **arguments: object) -> None:
    """Refuse any of these arguments that is not None."""
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name}= has no meaning {where}.")
