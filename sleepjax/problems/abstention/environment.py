"""`Abstention`: predict on a row of data and see its label, or abstain at a cost."""

import dataclasses
import warnings
import weakref
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.experts.base import Experts
from sleepjax.experts.baselines import Baselines
from sleepjax.experts.forecast import Loss, LossFunction
from sleepjax.experts.hyperplanes import Hyperplanes
from sleepjax.experts.leakage import kept_in_order
from sleepjax.experts.panel import Rule, experts_of
from sleepjax.experts.table import ExpertTable
from sleepjax.experts.targets import Target
from sleepjax.io.dataset import Dataset, align_rows
from sleepjax.io.files import plural
from sleepjax.problems.abstention.hidden_cost import HiddenCostInstance
from sleepjax.problems.abstention.referee import AbstentionInstance
from sleepjax.problems.base import Drawable
from sleepjax.problems.rows import ORDERS
from sleepjax.protocol.axes import Axis, find_axes
from sleepjax.protocol.keys import Key, draw_rng, key_words

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_EXPERTS = 2  # the part of a draw that the experts' generator serves
_FEW_ROWS = 20  # in a region

# Environments that differ only in their cost share tables and features, for as long as some instance holds them.
# A table's key is (`_table_key`, the draw), where the draw is None unless the experts are random.
_tables: weakref.WeakValueDictionary[tuple[Hashable, Hashable], ExpertTable] = weakref.WeakValueDictionary()
_features: weakref.WeakKeyDictionary[Dataset, np.ndarray] = weakref.WeakKeyDictionary()
# All draws of random experts have the same regions. Their summary is kept, so that `notes` need not make a draw.
_summaries: weakref.WeakKeyDictionary[Dataset, dict[Experts, str]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Abstention(Drawable):
    """Online learning with abstention on a data set. The label is shown only when the learner predicts.

    Args:
        cost: the loss of abstaining, known before acting: a number, or one for each row. A Series is matched by its
            index. It may be left out where only `describe` and `rule` are wanted.
        experts: pairs of a predictor and an abstention function, from `sj.experts`.
        loss: what a prediction loses, in [0, 1]. With m the true class's score less the best other, and p the
            probabilities or the softmax of the margins: "zero-one" (the default), "ramp" 1 - m, "hinge" (1 - m) / 2,
            "sigmoid" 1 - p(y), "logistic" -log2 p(y), or "brier", half the squared distance of p from the true class.
            For regression: "absolute" (the default) or "squared". All are clipped. Or a matrix, whose entry (i, j) is
            for predicting class j when it is i, in the order of `data.classes` or as a DataFrame names them: models
            with scores then predict the class of least expected cost, and 1 less that cost is their confidence.
            Or a function of two arrays, (predicted, actual), or of one, the margins.
        scale: what margins or regression errors are divided by. By default 1, or twice the labels' standard deviation.
        order: how a run meets the rows: "resampled" with replacement (the default), once each in an order "shuffled"
            for each seed, or in the order "given".
        replay: the same as `order="given"`.
        hidden_cost: for each row, a further loss in [0, 1] that is learned only by abstaining on it, such as 1 where
            the person who is then asked is wrong. Learners are shown a lower confidence bound on its region's mean.

    Reference: Cortes et al. 2019, section 5.
    """

    data: Dataset
    cost: Any = None
    experts: Experts = dataclasses.field(default_factory=Hyperplanes)
    _: dataclasses.KW_ONLY
    loss: str | LossFunction | ArrayLike | None = None
    scale: float | None = None
    order: str | None = None
    replay: bool = False
    hidden_cost: ArrayLike | None = dataclasses.field(default=None, metadata={"optional": True})

    def check(self) -> None:
        if not isinstance(self.data, Dataset):
            raise InputError(f"data must come from sj.load_dataset or sj.Dataset, not be {self.data!r:.60}.")
        if not isinstance(self.experts, Experts):
            raise InputError(f"experts must come from sj.experts, not be {self.experts!r:.60}.")
        if self.cost is not None and (cost := self._checked_cost(self.cost)).ndim:
            object.__setattr__(self, "cost", cost)
            _warn_if_mistakes(cost)
        if self.hidden_cost is not None:
            object.__setattr__(self, "hidden_cost", self._hidden_cost)
        check_choice("replay", self.replay, (True, False))
        check_choice("order", self.order, (None, *ORDERS))
        if self.replay and self.order not in (None, "given"):
            raise InputError(f'replay=True means order="given", which order={self.order!r} contradicts.')
        if np.iterable(self.loss) and not isinstance(self.loss, str):
            object.__setattr__(self, "loss", self._loss.definition)
        self.experts.check_data(self.data, self._loss)
        self.forget_user_code()

    @property
    def notes(self) -> str:
        """The experts, the rows in each region and the loss, in a sentence."""
        env = self._unswept
        summary = _summaries.get(env.data, {}).get(env.experts) or _summarise(env._table())
        return f"{summary}; {env._loss}."

    def describe(self, key: Key = 0, index: int = 0) -> "ExpertDescription":
        """Tables of the regions and of the experts of draw `index`, to print or to look into."""
        table = self.table(key, index)
        return ExpertDescription(self.notes, _describe_regions(table), _describe_experts(table))

    def baselines(self) -> "xr.Dataset":
        """The mean loss over all rows of rules that learn nothing online, by cost: the `bounds=` for `sj.plot`.

        They always abstain; always predict; follow Chow's rule, to predict where a model itself expects to lose less
        than the cost; or use one model and one threshold, chosen on all rows or by 5-fold cross-validation. Each takes
        its best model, and those that the experts do not allow are left out.

        Rows are in time order under `order="given"` or from `split(shuffle=False)`. Cross-validation then goes forward
        only: each fifth but the first is judged by the threshold that was best before it.
        """
        import xarray as xr

        baselines = Baselines(self.table(), ordered=self._order == "given" or kept_in_order(self.data))

        def mean_losses(cost: ArrayLike) -> dict[str, float]:
            by_rule = baselines.losses(self._checked_cost(cost), self._hidden_cost)
            return {name: losses.mean() for name, losses in by_rule.items()}

        if not isinstance(self.cost, Axis):
            return xr.Dataset(mean_losses(self.cost))
        by_cost = [mean_losses(cost) for cost in self.cost.values]
        variables = {name: (self.cost.name, [means[name] for means in by_cost]) for name in by_cost[0]}
        return xr.Dataset(variables, {self.cost.name: list(self.cost.labels or self.cost.values)})

    def rule(
        self,
        expert: int | str | None = None,
        *,
        cost: ArrayLike | None = None,
        max_error: float | None = None,
        confidence: float | None = None,
        max_defer: float | None = None,
    ) -> Rule:
        """A function from new inputs to predictions, with None where it defers.

        Args:
            expert: the number or name of one of `describe().experts`. By default, the model and threshold that lose
                least on all the rows.
            cost: what that is chosen for, if not the environment's own.
            max_error: in place of a cost, answer as many rows as possible while at most this share of the answers on
                new rows is wrong; for regression, while their mean loss is at most this. If the rows are independent
                and like the new ones, that holds at any sample size, the choice of model and threshold included. If no
                rule can be shown to keep it, `InputError` is raised.
            confidence: the chance that `max_error` is kept; 0.95 by default.
            max_defer: in place of a cost, lose least on the answers while deferring at most this share of these rows.

        >>> import sleepjax as sj
        >>> data = sj.Dataset([-2.0, -0.5, 1.0, 3.0], ["no", "yes", "no", "yes"])
        >>> rule = Abstention(data, 0.2, sj.experts.FromModels({"sign": lambda x: x[:, 0]})).rule()
        >>> rule, rule([0.7, -5.0]).tolist()
        (<Rule: sign, confidence > 1>, [None, 'no'])
        """
        table = self.table()
        if not table.panel.judges_new_rows:
            raise InputError("These experts hold nothing that could judge a new input. describe() lists what they do.")
        if any(value is not None for value in (max_error, max_defer, confidence)):
            target = Target(max_error, max_defer, confidence)
            if expert is not None or cost is not None:
                raise InputError("A target chooses the rule by itself, so give it without an expert or a cost.")
            return target.choose(Baselines(table))
        if expert is None:
            if cost is None and self.cost is None:
                raise InputError("Give rule a cost=, or a target: max_error= or max_defer=.")
            if cost is None and self._unswept is not self:
                raise InputError("The cost is swept, so give rule the cost= that it is for.")
            cost = self._checked_cost(self.cost if cost is None else cost) + self._hidden_cost
            if table.levels is not None:  # The predictors state a confidence, so any threshold on it will do.
                return Baselines(table).best_threshold(cost)
            expert = int(table.mean_losses(cost).argmin())
        experts = experts_of(table)
        if isinstance(expert, str):
            names = [one.name for one in experts]
            check_choice("expert", expert, names)
            expert = names.index(expert)
        return experts[check_count("expert", expert, 0, len(experts) - 1)]

    def table(self, key: Key = 0, index: int = 0) -> ExpertTable:
        """What the experts of draw `index` do on every row."""
        self.forget_user_code()
        return self._unswept._table(key, index)

    def forget_user_code(self) -> None:
        """Forget the tables that came from a user's own code, which may compute something else by now."""
        env = self._unswept
        if env.experts.runs_user_code or callable(env.loss):
            for table_key, draw in list(_tables):
                if table_key == env._table_key:
                    _tables.pop((table_key, draw), None)

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> AbstentionInstance:
        if self.data not in _features:
            _features[self.data] = self.data.features.astype(np.float32, copy=False)
        table = self._table(key, index)
        instance = AbstentionInstance(
            table=table,
            features=_features[self.data],
            cost=self._cost,
            least_loss=np.float32(table.mean_losses(self._cost).min()),
            subsets=table.subsets if analyse else None,
            unnested=analyse and table.unnested,
            bounded=bool(self._cost.max() <= 1),
            order=self._order,
        )
        if self.hidden_cost is None:
            return instance
        return HiddenCostInstance.of(instance, np.float32(self.cost), self._hidden_cost)

    def _table(self, key: Key = 0, index: int = 0) -> ExpertTable:
        """The shared table of an environment that is not swept."""
        draw = (*np.asarray(key_words(key)).tolist(), index) if self.experts.random else None
        table = _tables.get((self._table_key, draw))
        if table is None:
            table = self.experts.tabulate(self.data, self._loss, draw_rng(key, index, _EXPERTS))
            _tables[self._table_key, draw] = table
        if not self.experts.random:
            vars(self)["_kept_table"] = table  # Every draw has this one, so it lives as long as the environment.
        elif self.experts not in (summaries := _summaries.setdefault(self.data, {})):
            summaries[self.experts] = _summarise(table)
        return table

    @property
    def _table_key(self) -> Hashable:
        return self.data, self.experts, self._loss.cache_key

    @property
    def _order(self) -> str:
        return self.order or ("given" if self.replay else "resampled")

    def _checked_cost(self, cost: ArrayLike | None) -> np.ndarray:
        if cost is None:
            raise InputError("Runs and baselines need a cost of abstaining, as in Abstention(data, 0.1, experts).")
        costs = np.array(check_numbers("cost", align_rows(self.data, "cost", cost), 0, 1e20, ndim=(0, 1)))
        if costs.ndim and len(costs) != len(self.data):
            raise InputError(
                f"cost must be a number, or one for each of {len(self.data):,} rows, but has {len(costs):,}. "
                'To try several costs, use sj.over("cost", [...]).'
            )
        return costs

    @cached_property
    def _cost(self) -> np.float32 | np.ndarray:
        """All that abstaining pays."""
        return np.float32(self._checked_cost(self.cost)) + self._hidden_cost

    @cached_property
    def _hidden_cost(self) -> np.ndarray:
        if self.hidden_cost is None:
            return np.zeros((), np.float32)
        costs = check_numbers("hidden_cost", align_rows(self.data, "hidden_cost", self.hidden_cost), 0, 1, ndim=1)
        if len(costs) != len(self.data):
            raise InputError(f"hidden_cost has {len(costs):,} rows, but the data has {len(self.data):,}.")
        return costs.astype(np.float32)

    @cached_property
    def _loss(self) -> Loss:
        return Loss.on(self.data, self.loss, self.scale)

    @property
    def _unswept(self) -> "Abstention":
        """This environment, or if its cost is swept one with a single cost and the same table."""
        return self._at_zero_cost if next(find_axes(self), None) else self

    @cached_property
    def _at_zero_cost(self) -> "Abstention":
        env = dataclasses.replace(self, cost=0.0, hidden_cost=None)
        if axis := next(find_axes(env), None):
            raise InputError(f"The experts' table varies over the axis {axis.name!r}. Give that setting one value.")
        return env


@dataclasses.dataclass(frozen=True, repr=False)
class ExpertDescription:
    """The experts on the whole data set.

    Attributes:
        regions: for each region with rows: its `rows`, its `awake_sets`, the mean number of experts `predicting`, and
            `best_error`, the mean loss of its best predicting experts. Abstaining pays at costs below that.
        experts: each `expert`'s `coverage`, and its `error`: the mean loss where it predicts. Experts that predict
            where a confidence exceeds a threshold also give their `model` and that `threshold`.
    """

    notes: str
    regions: "pd.DataFrame"
    experts: "pd.DataFrame"

    def __repr__(self) -> str:
        tables = (table.to_string(max_rows=24, float_format="{:.3f}".format) for table in (self.regions, self.experts))
        return "\n\n".join([self.notes, *tables])


def _warn_if_mistakes(costs: np.ndarray) -> None:
    """Two values, the higher of which is as bad as a mistake, are more likely an outcome than a price."""
    if costs.max() >= 1 and len(values := np.unique(costs)) == 2:
        warnings.warn(
            f"cost is {values[0]:g} or {values[1]:g} on every row, like a record of mistakes. It is shown before "
            "acting, so learners and baselines would foresee them. Give a person's mistakes as hidden_cost=.",
            stacklevel=5,
        )


def _describe_regions(table: ExpertTable) -> "pd.DataFrame":
    import pandas as pd

    rows = np.bincount(table.pattern, minlength=len(table.accepts))
    predicting = table.accepts.sum(1) * table.members
    best_errors = table.errors[np.arange(len(table.pattern)), table.predictor_of(table.leader[table.pattern])]
    sums_by_pattern = {
        "rows": rows,
        "awake_sets": rows > 0,
        "predicting": predicting * rows,
        "best_error": np.bincount(table.pattern, best_errors, len(rows)) * (predicting > 0),
        "covered": rows * (predicting > 0),
    }
    regions = pd.DataFrame(sums_by_pattern).groupby(table.region).sum().rename_axis("region").query("rows > 0").copy()
    regions["predicting"] /= regions["rows"]
    regions["best_error"] /= regions.pop("covered")
    return regions


def _describe_experts(table: ExpertTable) -> "pd.DataFrame":
    import pandas as pd

    experts = experts_of(table)
    frame = pd.DataFrame({"expert": [expert.name for expert in experts]})
    if experts[0].threshold is not None:
        frame["model"] = [table.panel.names[expert.predictor] for expert in experts]
        frame["threshold"] = [expert.threshold for expert in experts]
    frame["coverage"] = 1 - table.abstention_rate.astype(float)
    frame["error"] = table.error_rate / frame["coverage"]
    return frame


def _summarise(table: ExpertTable) -> str:
    """The experts and the rows in each region, in a sentence."""
    rows = table.rows_per_region[table.rows_per_region > 0]
    experts = plural(table.functions * table.members, "expert")
    regions = plural(len(rows), "exact region" if table.exact_regions else "coarse region")
    text = f"{experts}; {regions} of {rows.min():,} to {rows.max():,} rows (median {np.median(rows):,.0f})"
    if not table.exact_regions:
        text += f", grouping {len(table.accepts):,} awake sets"
    sparse = rows[rows < _FEW_ROWS].sum() / rows.sum()
    if sparse > 0.1:
        text += f"; {sparse:.0%} of rows are in regions of under {_FEW_ROWS} rows, where the best expert is mostly luck"
    return text
