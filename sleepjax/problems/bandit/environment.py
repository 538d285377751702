"""`Environment`: losses, a feedback graph and availability, combined freely."""

import dataclasses
from functools import cached_property
from typing import Any, TypeGuard

import jax
import numpy as np

from sleepjax import graphs
from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.graphs.base import Family, as_family
from sleepjax.graphs.matrices import Adjacency, check_matrix, dense_or_sparse, for_runs, is_sparse
from sleepjax.problems.availability import Availability, AwakeSets, Everyone, Listed, availability_of
from sleepjax.problems.bandit.bulk import Generators, stacked_graphs, stacked_means
from sleepjax.problems.bandit.losses import Bernoulli, Gaussian, Losses, Table, WithContext
from sleepjax.problems.bandit.referee import BanditInstance
from sleepjax.problems.base import Drawable
from sleepjax.problems.edges import Graph, GraphProcess, hidden_arm_of, self_loops_of
from sleepjax.problems.labels import Names, aligned, arm_names_of, order_of, set_names_of
from sleepjax.problems.referee import COMPARATORS
from sleepjax.protocol.keys import draw_rng, key_words
from sleepjax.protocol.learner import Analysis, is_built_in

_LOSSES, _GRAPH = range(2)  # the parts of a draw that have their own generators


@dataclasses.dataclass(frozen=True, eq=False)
class Environment(Drawable):
    """A bandit with side observations and sleeping arms.

    Args:
        losses: `Bernoulli`, `Gaussian`, `Table`, `Switching` and the like, or your own `Losses`.
        graph: None for bandit feedback; a matrix of the probabilities that playing i reveals j; a NetworkX graph; a
            family from `sj.graphs`; a list with one of these for each awake set; or your own `GraphProcess`.
        awake: None for everyone; a probability, or one for each arm; `AwakeSets`; or a rounds x arms boolean table.
        comparator: what regret is measured against. "mean": the awake arm with the lowest mean in that round, the
            default for stationary losses. "region": each awake set's best arm in hindsight, the default for the
            others, and refused as such with fewer than 30 rounds to a set. "ranking": the awake arm with the lowest
            mean over the rounds of a `Table` in which it is awake, tied arms being averaged. "arm": the best arm in
            hindsight, over the rounds in which it was awake.
        delay: feedback arrives this many rounds late. Learners that cannot use it are refused.

    >>> from sleepjax import Bernoulli
    >>> Environment(Bernoulli([0.3, 0.5]), awake=0.7).draw(key=0, index=0).num_arms
    2
    """

    losses: Losses
    graph: Any = None
    awake: Any = None
    comparator: str | None = dataclasses.field(default=None, kw_only=True)
    delay: int = dataclasses.field(default=0, kw_only=True)

    def check(self) -> None:
        if not isinstance(self.losses, Losses):
            raise InputError(f"losses must be Bernoulli, Gaussian, Table or other Losses, not {self.losses!r:.60}.")
        for part in (self.losses, self.graph):
            if isinstance(part, Losses | GraphProcess) and jax.tree_util.all_leaves([part]):
                raise InputError(f"{type(part).__name__} must be a pytree: put @sj.pytree above the class.")
        check_choice("comparator", self.comparator, (None, *COMPARATORS))
        check_count("delay", self.delay, low=0)
        if self.comparator == "ranking" and not isinstance(self.losses, Table):
            raise InputError('comparator="ranking" needs the whole sequence beforehand, so the losses must be a Table.')
        self.make_instance(key_words(0), 0, analyse=False)

    @property
    def arm_names(self) -> Names:
        named = self.losses._arm_names or arm_names_of(self.awake)
        return named or next((family.names for family in self._families if family.names is not None), None)

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> BanditInstance:
        if analyse in self._only_instances:
            return self._only_instances[analyse]
        losses = self._losses.draw(draw_rng(key, index, _LOSSES))
        self._check_drawn_losses(losses, index)
        graph, analysis = self._fixed_graph, None
        if self._random_graph:
            matrices = self._draw_matrices(draw_rng(key, index, _GRAPH))
            graph = for_runs(matrices, self._per_set, random=True, like=graph)
        if analyse and not (isinstance(graph, GraphProcess) or self._per_set):
            analysis = graphs.analyse(matrices[0]) if self._random_graph else self._fixed_analysis
        ranking = None
        if isinstance(losses, Table) and self.comparator == "ranking":
            ranking = losses.column_means.astype(np.float32)
        instance = BanditInstance(
            losses=losses,
            graph=graph,
            availability=self._availability,
            analysis=analysis,
            best=self._best_means(losses),
            ranking=ranking,
            num_arms=self._num_arms,
            binary=bool(losses.binary),
            bounded=bool(losses.bounded or losses.binary),
            comparator=self.comparator,
            gapped=isinstance(losses, WithContext) and losses.has_gaps and self._schedule is None,
            delay=int(self.delay),
            self_loops=self_loops_of(graph),
            hidden_arm=None if self._random_graph else self._hidden_arm,
        )
        if losses is self._losses and is_built_in(losses) and not self._random_graph:
            self._only_instances[analyse] = instance
        return instance

    def make_instances(self, key: np.ndarray, indices: np.ndarray, analyse: bool) -> BanditInstance | None:
        """One instance whose redrawn arrays lead with an axis over `indices`; or None, if they must be made singly."""
        stack = self.make_instance(key, int(indices[0]), analyse)
        if stack.losses is not self._losses or not is_built_in(self._losses):
            rule, first = self._losses, stack.losses
            if not (_has_plain_means(rule) and _has_plain_means(first)) or first._arm_names is not None:
                return None
            means = stacked_means(rule, first.means.shape, Generators(key, indices, _LOSSES))
            if means is None:
                return None
            losses = jax.tree.map(lambda leaf: means if leaf is first.means else leaf, first)
            best = None if stack.best is None else self._lowest_awake(means.reshape(len(means), -1, stack.num_arms))
            stack = dataclasses.replace(stack, losses=losses, best=best)
        if not self._random_graph:
            return stack
        if analyse or self._per_set or self._graph_orders[0] is not None:
            return None
        graph = stacked_graphs(self._families[0], stack.num_arms, Generators(key, indices, _GRAPH))
        return None if graph is None else dataclasses.replace(stack, graph=graph)

    @cached_property
    def _only_instances(self) -> dict[bool, BanditInstance]:
        """The instance, with and without its analysis, once it is known that all draws are the same."""
        return {}

    @cached_property
    def _hidden_arm(self) -> int | None:
        return hidden_arm_of(self._fixed_graph)

    @cached_property
    def _num_arms(self) -> int:
        return int(self.losses.draw(np.random.default_rng(0)).num_arms)

    @cached_property
    def _availability(self) -> Availability:
        return availability_of(self._awake if self._schedule is None else self._schedule, self._num_arms)

    @cached_property
    def _awake(self) -> object:
        """`awake`, with its arms and rounds in the order of the losses'."""
        return aligned("awake", self.awake, self.arm_names, self.losses._round_labels)

    @cached_property
    def _schedule(self) -> np.ndarray | None:
        """Who is awake in each round of a `Table`, by its gaps and `awake`. None if that is random, or is everyone."""
        if type(self.losses) is not Table:
            return None
        who = availability_of(self._awake, self._num_arms)
        present = ~np.isnan(self.losses.losses)
        if isinstance(who, Listed) and who.schedule is not None:
            return who.masks[who.schedule[: len(present)]] & present[: len(who.schedule)]
        return present if isinstance(who, Everyone) and self.losses.has_gaps else None

    @cached_property
    def _losses(self) -> Losses:
        """The losses, less the cells of a `Table` whose arms are asleep: whatever fills those means nothing."""
        schedule = self._schedule
        if not isinstance(self.losses, Table) or schedule is None or self.awake is None or not schedule.any():
            return self.losses
        table = np.full_like(self.losses.losses, np.nan)
        table[: len(schedule)][schedule] = self.losses.losses[: len(schedule)][schedule]
        return Table(table)

    @cached_property
    def _fixed_analysis(self) -> Analysis:
        rng = np.random.default_rng(0)
        matrix = self._draw_matrices(rng)[0] if self._families else graphs.Bandit().matrix(self._num_arms, rng)
        return graphs.analyse(matrix)

    @cached_property
    def _per_set(self) -> bool:
        """Whether each awake set has its own graph."""
        if not isinstance(self.graph, list | tuple):
            return getattr(self.graph, "ndim", None) == 3
        return any(map(_is_whole_graph, self.graph))

    @cached_property
    def _families(self) -> list[Family]:
        if self.graph is None or isinstance(self.graph, GraphProcess):
            return []
        if self._per_set:
            self._check_sets("graphs", len(self.graph))
        return [as_family(graph) for graph in (self.graph if self._per_set else [self.graph])]

    @cached_property
    def _random_graph(self) -> bool:
        return any(family.random for family in self._families)

    @cached_property
    def _fixed_graph(self) -> Graph | GraphProcess:
        """The graph as runs hold it. If it is random, this is a model whose shapes the draws keep."""
        if not self._families:
            return self.graph
        return for_runs(self._draw_matrices(np.random.default_rng(0)), self._per_set, self._random_graph)

    def _draw_matrices(self, rng: np.random.Generator) -> list[Adjacency]:
        drawn = (family.matrix(self._num_arms, rng) for family in self._families)
        matrices = [matrix if is_sparse(matrix) else np.asarray(matrix) for matrix in drawn]
        for family, matrix in zip(self._families, matrices, strict=True):
            if matrix.dtype != bool:
                check_matrix(type(family).__name__, matrix)
            if matrix.shape != (self._num_arms,) * 2:
                raise InputError(f"The graph has shape {matrix.shape}, but the losses have {self._num_arms} arms.")
        pairs = zip(map(dense_or_sparse, matrices), self._graph_orders, strict=True)
        return [matrix if order is None else matrix[order][:, order] for matrix, order in pairs]

    @cached_property
    def _graph_orders(self) -> list[np.ndarray | None]:
        """Where each arm stands in each graph, if the graph names any of the same arms."""
        arms = self.arm_names
        known = set(map(str, arms or ()))
        return [
            order_of("The graph", family.names, arms) if known.intersection(map(str, family.names or ())) else None
            for family in self._families
        ]

    def _check_drawn_losses(self, losses: Losses, index: int) -> None:
        if (num_arms := int(losses.num_arms)) != self._num_arms:
            raise InputError(f"Draw {index} has {num_arms} arms, but an earlier one had {self._num_arms}.")
        if losses._arm_names and order_of("The drawn means", losses._arm_names, self.arm_names) is not None:
            raise InputError("The drawn means list their arms in another order than awake or the graph. Sort them.")
        if losses.num_sets is not None:
            self._check_sets("rows of means", losses.num_sets)
            if order_of("The rows of means", losses._set_names, set_names_of(self.awake), "the awake sets") is not None:
                raise InputError("The rows of means are in another order than the awake sets. Put them in the same.")

    def _check_sets(self, what: str, count: int) -> None:
        """Refuse `count` things, one for each awake set, unless that is how many sets there are."""
        if not isinstance(self.awake, AwakeSets):
            raise InputError(f"There are {count} {what}, one for each awake set, so awake must be sj.AwakeSets.")
        if count != len(self.awake.sets):
            raise InputError(f"There are {count} {what} but {len(self.awake.sets)} awake sets.")

    def _best_means(self, losses: Losses) -> np.ndarray | None:
        """Each region's lowest awake mean, where it can be worked out beforehand."""
        if not _has_plain_means(losses) or not isinstance(self._availability, Everyone | Listed):
            return None
        return self._lowest_awake(np.atleast_2d(losses.means)) if isinstance(losses.means, np.ndarray) else None

    def _lowest_awake(self, means: np.ndarray) -> np.ndarray:
        means, awake = np.broadcast_arrays(means, getattr(self._availability, "masks", True))
        return means.min(-1, where=awake, initial=np.inf)


def _has_plain_means(losses: Losses) -> TypeGuard[Bernoulli | Gaussian]:
    """Whether the field `means` is what `expected` returns. In a subclass or any other losses it need not be."""
    return type(losses) in (Bernoulli, Gaussian)


def _is_whole_graph(item: Any) -> bool:
    """Whether an item of a list is a graph, rather than a row of a matrix."""
    if isinstance(item, list | tuple):
        return any(map(np.iterable, item))
    return item is None or isinstance(item, Family) or hasattr(item, "nodes") or np.ndim(item) == 2
