"""Checks what a user tells `Live`, and turns it into the records that an environment would have made."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from sleepjax.environments.availability import MAX_LISTED_ARMS
from sleepjax.environments.environment import Environment
from sleepjax.environments.generators import MAX_ARMS, RandomWalk
from sleepjax.environments.losses import LARGEST_LOSS
from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.graphs.base import check_matrix, to_matrix
from sleepjax.protocol.records import ExpertLayout, Feedback, Needs, Problem

DEFAULT_PATTERNS = 1024
_feedback: Any = Feedback  # filled with NumPy arrays, which jit takes as they are


class Shown(NamedTuple):
    """The fields of `Obs` that come from the user."""

    awake: np.ndarray
    region: Any
    graph: Any = None
    features: Any = None
    accepts: Any = None


class Regions:
    """Numbers the distinct masks as they first appear, up to `capacity`. Without a capacity it numbers none."""

    def __init__(self, capacity: int | None) -> None:
        self.capacity, self.first = capacity, None if capacity is None else np.int32(0)
        self._numbers: dict[bytes, int] = {}

    def number(self, mask: np.ndarray) -> np.int32 | None:
        if self.capacity is None:
            return None
        number = self._numbers.get(mask.tobytes(), len(self._numbers))
        if number == self.capacity:
            raise InputError(f"There is room for only {self.capacity:,} regions. Give Live a larger max_regions=.")
        return np.int32(number)

    def keep(self, shown: Shown) -> None:
        if self.capacity is not None:
            self._numbers[(shown.awake if shown.accepts is None else shown.accepts).tobytes()] = int(shown.region)


class ArmRounds:
    """The rounds of a bandit with side observations and sleeping arms."""

    def __init__(self, needs: Needs, num_arms: int, horizon: int, graph: Any, sleeping: bool) -> None:
        if needs.abstention:
            raise InputError("it is defined only for abstention, so it needs cost=.")
        self.needs, self.size = needs, check_count("num_arms", num_arms, high=MAX_ARMS)
        told = graph is not None or needs.graph == "known" or needs.analysis
        self.graph = to_matrix(graph, num_arms=self.size) if told else None
        # An environment of the same form works out the problem. Its losses are never drawn.
        like = Environment(RandomWalk(self.size), self.graph, 0.5 if sleeping else None, comparator="mean")
        self.problem = like.draw(analyse=needs.analysis).game(needs, horizon).problem
        self.regions = Regions(self.problem.num_regions if needs.regions else None)

    def before_first(self) -> Feedback:
        graph = np.zeros((self.size,) * 2, bool) if self.needs.graph in ("before", "after") else None
        return self.feedback(Shown(np.zeros(self.size, bool), self.regions.first, graph), -1, None, None)

    def show(self, awake: Any, graph: Any) -> Shown:
        awake = np.ones(self.size, bool) if awake is None else _mask("awake", awake, self.size)
        if self.problem.all_awake and not awake.all():
            raise InputError(f"Arm {awake.argmin()} is asleep, but this learner was started for arms that never sleep.")
        return Shown(awake, self.regions.number(awake), self._realised(graph, "before", "act"))

    def abstains(self, shown: Shown, action: int) -> bool:
        return False

    def feedback(self, shown: Shown, action: int, losses: Any, graph: Any) -> Feedback:
        if shown.graph is not None and graph is None:
            graph = shown.graph
        else:
            graph = self._realised(graph, "after", "observe", required=action >= 0)
        if losses is not None and not isinstance(losses, Mapping) and np.ndim(losses) == 0 and action >= 0:
            losses = {action: losses}
        seen, values = _losses("arm", losses, shown.awake, self.needs.bounded)
        if (seen & ~shown.awake).any():
            raise InputError(f"Arm {(seen & ~shown.awake).argmax()} was asleep, so its loss cannot have been seen.")
        chances = self.graph if graph is None else graph
        if self.needs.all_losses:
            _require("arm", shown.awake, seen, "this learner needs the loss of every awake arm")
        elif chances is not None and action >= 0:
            _require("arm", shown.awake & (chances[action] == 1), seen, f"by the graph, arm {action} reveals it")
            if (extra := seen & (chances[action] == 0)).any():
                raise InputError(f"By the graph, arm {action} does not reveal arm {extra.argmax()}.")
        own = np.bool_(action >= 0 and seen[action])
        return _feedback(np.int32(action), shown.awake, seen, values, own, values[action] * own, shown.region, graph)

    def _realised(self, graph: Any, when: str, method: str, required: bool = True) -> np.ndarray | None:
        """The round's graph, if the learner is shown it at this moment."""
        if self.needs.graph != when:
            if graph is not None:
                raise InputError(f"This learner is not shown the graph {when} playing, so {method} takes no graph=.")
            return None
        if graph is None and self.graph is not None and self.graph.dtype == bool:
            return self.graph
        if graph is None and required:
            raise InputError(f"This learner is shown each round's realised graph {when} playing: give {method} graph=.")
        graph = np.zeros((self.size,) * 2, bool) if graph is None else check_matrix("The realised graph", graph)
        if graph.dtype != bool or len(graph) != self.size:
            raise InputError(f"The realised graph must be a {self.size} x {self.size} matrix of 0 and 1.")
        return graph


class ExpertRounds:
    """The rounds of an abstention problem, in the view that the learner asks for."""

    def __init__(
        self, needs: Needs, experts: int, horizon: int, cost: float, predictors: int | None, subsets: Any
    ) -> None:
        if needs.graph or (needs.analysis and not needs.abstention):
            raise InputError("it needs a feedback graph, and under abstention what is seen depends on the input.")
        self.needs, self.sleeping = needs, needs.view == "sleeping"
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
        room = needs.max_regions or min(2 ** min(functions, MAX_LISTED_ARMS), DEFAULT_PATTERNS)
        self.regions = Regions(room if needs.regions else None)
        self.problem = Problem(
            num_arms=experts + self.sleeping,
            horizon=horizon,
            num_regions=self.regions.capacity,
            all_awake=not self.sleeping,
            cost=self.cost,
            experts=self.layout,
        )

    def before_first(self) -> Feedback:
        accepts = np.zeros(self.layout.functions, bool)
        shown = Shown(np.zeros(self.problem.num_arms, bool), self.regions.first, accepts=accepts)
        like = self.feedback(shown, 0, np.zeros(self._predictors), None)
        return dataclasses.replace(jax.tree.map(np.zeros_like, like), action=np.int32(-1))

    def show(self, accepts: Any, features: Any) -> Shown:
        if accepts is None:
            raise InputError("Under abstention act needs accepts=: which abstention functions predict on this input.")
        accepts = _mask("accepts", accepts, self.layout.functions)
        if self.subsets is not None and len(wrong := np.argwhere(self.subsets & np.outer(~accepts, accepts))):
            raise InputError("Function {1} accepts where function {0} does not, against subsets=.".format(*wrong[0]))
        if features is not None:
            features = check_numbers("features", features, ndim=1).astype(np.float32)
        awake = self._by_arm(accepts[:, None] | (not self.sleeping), True)
        return Shown(awake, self.regions.number(accepts), features=features, accepts=accepts)

    def abstains(self, shown: Shown, action: int) -> bool:
        function = action // self.layout.members
        return function == self.layout.functions or not shown.accepts[function]

    def feedback(self, shown: Shown, action: int, losses: Any, graph: Any) -> Feedback:
        if graph is not None:
            raise InputError("graph= has no meaning under abstention.")
        accepts, predicted = shown.accepts, not self.abstains(shown, action)
        labelled = predicted or self.needs.all_losses  # a label that comes after abstaining is not passed on
        own = self.layout.members == 1 and not self.shared
        wanted = labelled & (accepts if own else np.full(self._predictors, accepts.any()))
        given, values = _losses("predictor", losses, wanted, bounded=True)
        _require("predictor", wanted, given, "a label shows the loss of every predicting expert")
        errors = (values * wanted)[None, :] if self.layout.members > 1 else (values * wanted * accepts)[:, None]
        seen = self._by_arm(np.where(accepts, labelled, not self.sleeping)[:, None], True)
        by_arm = self._by_arm(np.where(accepts[:, None], errors, self.cost), self.cost)
        return _feedback(
            action=np.int32(action),
            awake=shown.awake,
            seen=seen,
            losses=by_arm * seen,
            seen_own=np.True_,
            loss=by_arm[action],
            region=shown.region,
            accepts=accepts,
            labelled=np.bool_(labelled),
            errors=errors,
        )

    @property
    def _predictors(self) -> int:
        return 1 if self.shared else max(self.layout.error_shape)

    def _by_arm(self, grid: np.ndarray, abstaining_arm: Any) -> np.ndarray:
        experts = np.broadcast_to(grid, (self.layout.functions, self.layout.members)).ravel()
        return np.append(experts, abstaining_arm) if self.sleeping else experts


def _mask(name: str, chosen: Any, size: int) -> np.ndarray:
    """Booleans from booleans or from a list of numbers. Flags of 0 and 1 are refused, since they could be either."""
    if isinstance(chosen, Mapping) or not np.iterable(chosen):
        raise InputError(f"{name} must be a list of numbers, or {size} booleans, not {chosen!r:.60}.")
    array = np.array(chosen if hasattr(chosen, "shape") else list(chosen))
    if array.dtype == bool:
        if array.shape != (size,):
            raise InputError(f"{name} has shape {array.shape}, but needs {size} booleans.")
        return array
    members = [check_count(f"An entry of {name}", member, 0, size - 1) for member in array.tolist()]
    if len(set(members)) < len(members):
        raise InputError(f"{name} repeats a number: {members!r:.60}. For a mask, use booleans.")
    return np.isin(np.arange(size), members)


def _losses(kind: str, losses: Any, wanted: np.ndarray, bounded: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which losses are given, and their values with 0 for the rest. Of a vector only the `wanted` ones are read."""
    size, (low, high) = len(wanted), (0, 1) if bounded else (-LARGEST_LOSS, LARGEST_LOSS)
    given, values = np.zeros(size, bool), np.zeros(size, np.float32)
    if isinstance(losses, Mapping):
        for name, loss in losses.items():
            index = check_count(f"The {kind} in observe", name, 0, size - 1)
            given[index], values[index] = True, check_numbers(f"The loss of {kind} {index}", loss, low, high, ndim=0)
    elif losses is not None:
        if np.shape(losses) != (size,):
            raise InputError(f"observe needs a loss for each of {size} {kind}s, or a dict, not {losses!r:.60}.")
        given[:], values[:] = wanted, check_numbers("The losses", np.where(wanted, losses, 0), low, high)
    return given, values


def _require(kind: str, needed: np.ndarray, given: np.ndarray, reason: str) -> None:
    if (missing := needed & ~given).any():
        raise InputError(f"The loss of {kind} {missing.argmax()} is missing: {reason}.")
