"""`Environment`: losses, a feedback graph and availability, combined freely."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from sleepjax import graphs
from sleepjax.environments.availability import Availability, AwakeSets, Everyone, Listed, availability_of
from sleepjax.environments.bandit_game import COMPARATORS, BanditInstance
from sleepjax.environments.base import Drawable
from sleepjax.environments.edges import GraphProcess
from sleepjax.environments.losses import Bernoulli, Gaussian, Losses, Table
from sleepjax.errors import InputError, check_choice
from sleepjax.graphs.base import Family, as_family, check_matrix
from sleepjax.protocol.keys import draw_rng, key_words

_LOSSES, _GRAPH = range(2)  # the parts of a draw that have their own generators


@dataclasses.dataclass(frozen=True, eq=False)
class Environment(Drawable):
    """A bandit with side observations and sleeping arms.

    Args:
        losses: `Bernoulli`, `Gaussian`, `Table`, a generator, or your own `Losses`.
        graph: None for bandit feedback; a matrix of the probabilities that playing i reveals j; a NetworkX graph; a
            family from `sj.graphs`; a list with one of these for each awake set; or your own `GraphProcess`.
        awake: None for everyone; a probability, or one for each arm; `AwakeSets`; or a rounds x arms boolean table.
        comparator: what regret is measured against. "mean": the awake arm with the lowest mean in that round, the
            default for stationary losses. "region": each awake set's best arm in hindsight, the default for the
            others. "ranking": the awake arm with the lowest mean over a whole `Table`.

    >>> from sleepjax import Bernoulli
    >>> Environment(Bernoulli([0.3, 0.5]), awake=0.7).draw(key=0, index=0).num_arms
    2
    """

    losses: Losses
    graph: Any = None
    awake: Any = None
    comparator: str | None = dataclasses.field(default=None, kw_only=True)

    def check(self) -> None:
        if not isinstance(self.losses, Losses):
            raise InputError(f"losses must be Bernoulli, Gaussian, Table or other Losses, not {self.losses!r:.60}.")
        for part in (self.losses, self.graph):
            if isinstance(part, Losses | GraphProcess) and jax.tree_util.all_leaves([part]):
                raise InputError(f"{type(part).__name__} must be a pytree: put @sj.pytree above the class.")
        check_choice("comparator", self.comparator, (None, *COMPARATORS))
        if self.comparator == "ranking" and not isinstance(self.losses, Table):
            raise InputError('comparator="ranking" needs the whole sequence beforehand, so the losses must be a Table.')
        self.make_instance(key_words(0), 0, analyse=False)

    @property
    def arm_names(self) -> Sequence[Any] | None:
        return self._families[0].names if self._families else None

    @cached_property
    def redrawn_bytes(self) -> int:
        first, second = (jax.tree.leaves(self.make_instance(key_words(0), index, False)) for index in range(2))
        return max(
            (np.asarray(new).nbytes for old, new in zip(first, second, strict=True) if new is not old), default=0
        )

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> BanditInstance:
        if analyse in self._only_instances:
            return self._only_instances[analyse]
        losses = self.losses.draw(draw_rng(key, index, _LOSSES))
        num_arms = int(losses.num_arms)
        if num_arms != self._num_arms:
            raise InputError(f"Draw {index} has {num_arms} arms, but an earlier one had {self._num_arms}.")
        self._check_sets("rows of means", losses.num_sets)
        random_graph = any(family.random for family in self._families)
        graph = self._draw_graph(draw_rng(key, index, _GRAPH)) if random_graph else self._fixed_graph
        single = not isinstance(graph, GraphProcess) and not self._per_set
        instance = BanditInstance(
            losses=losses,
            graph=graph,
            availability=self._availability,
            analysis=graphs.analyse(np.eye(num_arms, dtype=bool) if graph is None else graph)
            if analyse and single and num_arms <= graphs.base.MAX_ARMS
            else None,
            best=self._best_means(losses),
            ranking=losses.column_means if isinstance(losses, Table) and self.comparator == "ranking" else None,
            num_arms=num_arms,
            binary=bool(losses.binary),
            bounded=bool(losses.bounded or losses.binary),
            comparator=self.comparator,
        )
        if losses is self.losses and not random_graph:
            self._only_instances[analyse] = instance
        return instance

    @cached_property
    def _only_instances(self) -> dict[bool, BanditInstance]:
        """The instance, with and without its analysis, once it is known that all draws are the same."""
        return {}

    @cached_property
    def _num_arms(self) -> int:
        return int(self.losses.draw(np.random.default_rng(0)).num_arms)

    @cached_property
    def _availability(self) -> Availability:
        return availability_of(self.awake, self._num_arms)

    @cached_property
    def _per_set(self) -> bool:
        if not isinstance(self.graph, list | tuple):
            return getattr(self.graph, "ndim", None) == 3
        return any(map(_is_whole_graph, self.graph))

    @cached_property
    def _families(self) -> list[Family]:
        if self.graph is None or isinstance(self.graph, GraphProcess):
            return []
        self._check_sets("graphs", len(self.graph) if self._per_set else None)
        return [as_family(graph) for graph in (self.graph if self._per_set else [self.graph])]

    @cached_property
    def _fixed_graph(self) -> Any:
        return self._draw_graph(np.random.default_rng(0)) if self._families else self.graph

    def _draw_graph(self, rng: np.random.Generator) -> np.ndarray:
        matrices = [np.asarray(family.matrix(self._num_arms, rng)) for family in self._families]
        for family, matrix in zip(self._families, matrices, strict=True):
            if matrix.dtype != bool:
                check_matrix(type(family).__name__, matrix)
            if matrix.shape != (self._num_arms,) * 2:
                raise InputError(f"The graph has shape {matrix.shape}, but the losses have {self._num_arms} arms.")
        graph = np.stack(matrices) if self._per_set else matrices[0]
        return graph if graph.dtype == bool else graph.astype(np.float32, copy=False)

    def _check_sets(self, what: str, count: int | None) -> None:
        """Refuse `count` things, one for each awake set, unless that is how many sets there are."""
        if count is not None and not isinstance(self.awake, AwakeSets):
            raise InputError(f"There are {count} {what}, one for each awake set, so awake must be sj.AwakeSets.")
        if count is not None and count != len(self.awake.sets):
            raise InputError(f"There are {count} {what} but {len(self.awake.sets)} awake sets.")

    def _best_means(self, losses: Losses) -> np.ndarray | None:
        """Each region's lowest awake mean, where it can be worked out beforehand."""
        # In other losses, a field called `means` need not be what `expected` returns.
        means = getattr(losses, "means", None) if type(losses) in (Bernoulli, Gaussian) else None
        who = self._availability
        if not isinstance(means, np.ndarray) or not isinstance(who, Everyone | Listed):
            return None
        return np.where(who.masks if isinstance(who, Listed) else True, np.atleast_2d(means), np.float32(np.inf)).min(1)


def _is_whole_graph(item: Any) -> bool:
    """Whether an item of a list is a graph, rather than a row of a matrix."""
    if isinstance(item, list | tuple):
        return any(map(np.iterable, item))
    return item is None or isinstance(item, Family) or hasattr(item, "nodes") or np.ndim(item) == 2
