"""`Abstention`: predict on a row of data and see its label, or abstain at a cost."""

import dataclasses
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sleepjax.errors import InputError, check_choice, check_numbers
from sleepjax.experts.base import Experts
from sleepjax.experts.baselines import Baselines
from sleepjax.experts.description import ExpertDescription, summarise
from sleepjax.experts.hyperplanes import Hyperplanes
from sleepjax.experts.loss import Loss
from sleepjax.experts.ordering import kept_in_order
from sleepjax.experts.rule import Rule
from sleepjax.experts.table import ExpertTable
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.io.datasets.row_labels import by_rows_of
from sleepjax.problems.abstention.referee import AbstentionInstance
from sleepjax.problems.base import Drawable
from sleepjax.problems.rows import ORDERS
from sleepjax.protocol.axes import Axis, find_axes
from sleepjax.protocol.keys import draw_rng, key_words

if TYPE_CHECKING:
    import xarray as xr

_EXPERTS = 2  # the part of a draw that the experts' generator serves

# Environments that differ only in their cost share these arrays, for as long as some instance holds them.
_tables: weakref.WeakValueDictionary[Any, ExpertTable] = weakref.WeakValueDictionary()
_features: weakref.WeakKeyDictionary[Dataset, np.ndarray] = weakref.WeakKeyDictionary()
# What all draws of random experts have in common: their summary.
_outlines: weakref.WeakKeyDictionary[Dataset, dict[Any, str]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Abstention(Drawable):
    """Online learning with abstention on a data set. The label is shown only when the learner predicts.

    Args:
        cost: the loss of abstaining: a number, or one for each row. A Series is matched by its index.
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

    Reference: Cortes et al. 2019, section 5.
    """

    data: Dataset
    cost: Any
    experts: Experts = dataclasses.field(default_factory=Hyperplanes)
    _: dataclasses.KW_ONLY
    loss: Any = None
    scale: float | None = None
    order: str | None = None
    replay: bool = False

    def check(self) -> None:
        if not isinstance(self.data, Dataset):
            raise InputError(f"data must come from sj.load_dataset or sj.Dataset, not be {self.data!r:.60}.")
        if not isinstance(self.experts, Experts):
            raise InputError(f"experts must come from sj.experts, not be {self.experts!r:.60}.")
        if (cost := self._checked_cost(self.cost)).ndim:
            object.__setattr__(self, "cost", cost)
        check_choice("replay", self.replay, (True, False))
        check_choice("order", self.order, (None, *ORDERS))
        if self.replay and self.order not in (None, "given"):
            raise InputError(f'replay=True means order="given", which order={self.order!r} contradicts.')
        if np.iterable(self.loss) and not isinstance(self.loss, str):
            object.__setattr__(self, "loss", self._loss.rule)
        self.experts.check_data(self.data, self._loss)
        self.forget_user_code()

    @property
    def notes(self) -> str:
        """The experts, the rows in each region and the loss, in a sentence."""
        env = self._at_one_cost
        return f"{env._outline() if env.experts.random else summarise(env._table())}; {env._loss}."

    def describe(self, key: Any = 0, index: int = 0) -> ExpertDescription:
        """Tables of the regions and of the experts of draw `index`, to print or to look into."""
        return ExpertDescription.of(self.table(key, index), self.notes)

    def baselines(self) -> "xr.Dataset":
        """The mean loss over all rows of rules that learn nothing online, by cost: the `bounds=` for `sj.plot`.

        They always abstain; always predict; follow Chow's rule, to predict where a model itself expects to lose less
        than the cost; or use one model and one threshold, chosen on all rows or by 5-fold cross-validation. Each takes
        its best model, and those that the experts do not allow are left out.

        Rows are in time order under `order="given"` or from `split(shuffle=False)`. Cross-validation then goes forward
        only: each fifth but the first is judged by the threshold that was best before it.
        """
        import xarray as xr

        ordered = self.replay or self.order == "given" or kept_in_order(self.data)
        rules, swept = Baselines(self.table(), self.data, self._at_one_cost._loss, ordered), isinstance(self.cost, Axis)
        means = [
            {name: losses.mean() for name, losses in rules.losses(self._checked_cost(cost)).items()}
            for cost in (self.cost.values if swept else [self.cost])
        ]
        if not swept:
            return xr.Dataset(means[0])
        variables = {name: (self.cost.name, [one[name] for one in means]) for name in means[0]}
        return xr.Dataset(variables, {self.cost.name: list(self.cost.labels or self.cost.values)})

    def rule(self, expert: int | str | None = None, *, cost: Any = None) -> Rule:
        """A function from new inputs to predictions, with None where it defers.

        Args:
            expert: the number or name of one of `describe().experts`. By default, the model and threshold that lose
                least on all the rows.
            cost: what that is chosen for, if not the environment's own.

        >>> import sleepjax as sj
        >>> data = sj.Dataset([-2.0, -0.5, 1.0, 3.0], ["no", "yes", "no", "yes"])
        >>> rule = Abstention(data, 0.2, sj.experts.FromModels({"sign": lambda x: x[:, 0]})).rule()
        >>> rule, rule([0.7, -5.0]).tolist()
        (<Rule: sign, confidence > 1>, [None, 'no'])
        """
        table, env = self.table(), self._at_one_cost
        if not env.experts.judges_new_rows:
            raise InputError("These experts hold nothing that could judge a new input. describe() lists what they do.")
        if expert is None:
            if cost is None and env is not self:
                raise InputError("The cost is swept, so give rule the cost= that it is for.")
            cost = self._checked_cost(self.cost if cost is None else cost)
            if table.levels is not None:
                best = Baselines(table, self.data, env._loss).best_threshold(cost)
                return Rule.of_threshold(table, self.data.classes, *best)
            expert = int(table.mean_losses(cost).argmin())
        return Rule.of_expert(table, self.data.classes, expert)

    def table(self, key: Any = 0, index: int = 0) -> ExpertTable:
        """What the experts of draw `index` do on every row."""
        self.forget_user_code()
        return self._table(key, index)

    def forget_user_code(self) -> None:
        """Forget the tables that came from a user's own code, which may compute something else by now."""
        env = self._at_one_cost
        if env.experts.runs_user_code or callable(env.loss):
            for name in list(_tables):
                if name[:-1] == env._table_name:
                    _tables.pop(name, None)

    def _table(self, key: Any = 0, index: int = 0) -> ExpertTable:
        if (env := self._at_one_cost) is not self:
            return env._table(key, index)
        name = *self._table_name, (*np.asarray(key_words(key)).tolist(), index) if self.experts.random else None
        table = _tables.get(name)
        if table is None:
            table = _tables[name] = self.experts.tabulate(self.data, self._loss, draw_rng(key, index, _EXPERTS))
        if not self.experts.random:
            self._kept[:] = [table]
        elif self._family not in (outlines := _outlines.setdefault(self.data, {})):
            outlines[self._family] = summarise(table)
        return table

    @property
    def _table_name(self) -> tuple[Any, ...]:
        return self.data, self.experts, self._loss.identity

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> AbstentionInstance:
        if self.data not in _features:
            _features[self.data] = self.data.features.astype(np.float32, copy=False)
        table = self._table(key, index)
        return AbstentionInstance(
            table=table,
            features=_features[self.data],
            cost=self._cost,
            least_loss=np.float32(table.mean_losses(self._cost).min()),
            subsets=table.subsets if analyse else None,
            unnested=analyse and table.unnested,
            bounded=bool(self._cost.max() <= 1),
            order=self.order or ("given" if self.replay else "resampled"),
        )

    def _checked_cost(self, cost: Any) -> np.ndarray:
        costs = np.array(check_numbers("cost", by_rows_of(self.data, "cost", cost), 0, 1e20, ndim=(0, 1)))
        if costs.ndim and len(costs) != len(self.data):
            raise InputError(
                f"cost must be a number, or one for each of {len(self.data):,} rows, but has {len(costs):,}. "
                'To try several costs, use sj.over("cost", [...]).'
            )
        return costs

    @cached_property
    def _cost(self) -> Any:
        return np.float32(self.cost)

    def _outline(self) -> str:
        if self._family not in _outlines.get(self.data, {}):
            self._table()
        return _outlines[self.data][self._family]

    @property
    def _family(self) -> tuple[Experts, bool]:
        return self.experts, self._loss.binary

    @cached_property
    def _loss(self) -> Loss:
        return Loss.on(self.data, self.loss, self.scale)

    @property
    def _at_one_cost(self) -> "Abstention":
        """This environment, or if its cost is swept one with the same table."""
        return self._costless if next(find_axes(self), None) else self

    @cached_property
    def _costless(self) -> "Abstention":
        env = dataclasses.replace(self, cost=0.0)
        if axis := next(find_axes(env), None):
            raise InputError(f"The experts' table varies over the axis {axis.name!r}. Give that setting one value.")
        return env

    @cached_property
    def _kept(self) -> list[ExpertTable]:
        """Holds the table of experts that are the same in every draw."""
        return []
