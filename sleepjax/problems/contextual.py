"""Problems with features: a data set as a bandit, and synthetic linear losses."""

import dataclasses
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError, check_choice, check_count, check_numbers, unknown_name
from sleepjax.io.dataset import Dataset, align_rows, is_default_index
from sleepjax.problems.bandit.environment import Environment
from sleepjax.problems.bandit.losses import CoinFlips, Table, WithContext, check_table
from sleepjax.problems.bandit.referee import BanditInstance
from sleepjax.problems.base import Drawable
from sleepjax.problems.labels import Names, aligned, arm_names_of, is_pandas
from sleepjax.problems.routing import BEST_SINGLE, RANDOM_MIX, SPEND, PricedInstance, SingleModels
from sleepjax.problems.rows import ORDERS, Place, check_one_pass, pass_length
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.axes import find_axes, substitute
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import normal

if TYPE_CHECKING:
    import xarray as xr

MAX_WEIGHTS = 10**8  # of `Linear`
_features: weakref.WeakValueDictionary[tuple[Dataset, tuple[int, ...]], np.ndarray] = weakref.WeakValueDictionary()


@pytree
class Linear(CoinFlips, WithContext):
    """Losses of 0 or 1 for an `Environment`, whose means are linear in each round's features.

    The features are a random unit vector followed by a constant 1, `dim` numbers in all. In each draw, each arm's
    weights on the former are a random vector of length 0.4, and its weight on the constant is uniform on [0.4, 0.6].
    Regret is against the awake arm with the lowest mean for the round's features.

    >>> Linear(num_arms=3, dim=5).draw(np.random.default_rng(0)).weights.shape
    (3, 5)
    """

    num_arms: int = static()
    dim: int = static()
    weights: Any = dataclasses.field(default=None, init=False, repr=False)
    best_in_words = "the best awake arm by its mean for the round's features"

    def check(self) -> None:
        self._set(num_arms=check_count("num_arms", self.num_arms), dim=check_count("dim", self.dim, low=2))
        check_count("Linear's num_arms x dim", self.num_arms * self.dim, high=MAX_WEIGHTS)

    @property
    def feature_shape(self) -> tuple[int]:
        return (self.dim,)

    def draw(self, rng: np.random.Generator) -> "Linear":
        slopes = rng.standard_normal((self.num_arms, self.dim - 1))
        slopes *= 0.4 / np.linalg.norm(slopes, axis=1, keepdims=True)
        drawn = dataclasses.replace(self)
        drawn._set(weights=np.c_[slopes, rng.uniform(0.4, 0.6, self.num_arms)].astype(np.float32))
        return drawn

    def start(self, key: Array) -> Array:
        return jnp.zeros(self.dim, jnp.float32)

    def advance(self, state: Array, key: Array, t: Array) -> Array:
        direction = materialize(normal(key, arms(self.dim - 1)))
        return jnp.append(direction / jnp.linalg.norm(direction), 1)

    def features_in(self, state: Array, t: Array) -> Array:
        return state

    def expected(self, state: Array, t: Array, region: Array | None) -> Array:
        return materialize((self.weights * state[None]).sum(1))


@pytree
class DataRows(WithContext):
    """A data set's rows as rounds.

    Attributes:
        features: (rows, d).
        labels: (rows,): the one arm that loses 0 and not 1; or None, if there is a table.
        table: (rows, K): the losses, with NaN for a sleeping arm.
    """

    features: np.ndarray
    labels: np.ndarray | None
    table: np.ndarray | None
    num_arms: int = static()
    order: str = static()
    binary: bool = static(default=True)
    bounded: bool = static(default=True)
    has_gaps: bool = static(default=False)
    best_in_words = "each row's best awake arm"
    in_words = "the table of losses"

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.features.shape[1:]

    @property
    def length(self) -> int | None:
        return pass_length(self.order, len(self.features))

    def check_horizon(self, horizon: int) -> None:
        check_one_pass(self.order, len(self.features), horizon)

    def start(self, key: Array) -> Place:
        return Place.first(self.order, len(self.features))

    def advance(self, state: Place, key: Array, t: Array) -> Place:
        return state.next(self.order, len(self.features), key, t)

    def features_in(self, state: Place, t: Array) -> Array:
        return take(self.features, state.row)

    def expected(self, state: Place, t: Array, region: Array | None) -> Array:
        if self.labels is None:
            return take(self.table, state.row)
        return arms(self.num_arms) != take(self.labels, state.row)

    def present_in(self, state: Place, t: Array) -> Array:
        return ~jnp.isnan(take(self.table, state.row))


@dataclasses.dataclass(frozen=True, eq=False)
class Contextual(Drawable):
    """A data set as a bandit: each round shows a row's features, standardised and followed by a constant 1.

    Regret is against each row's best awake arm, so on classes that never sleep it is the number of mistakes.

    Args:
        data: from `sj.load_dataset` or `sj.Dataset`.
        losses: by default the arms are the classes, with a loss of 1 for a wrong one. Or the names of columns, the
            label's included, which are then no longer features. Or a rows x arms table. A gap is a sleeping arm.
            A DataFrame's rows are matched by its index, and a feature that is one of its columns is left out.
        graph, awake, delay: as for `Environment`.
        prices: added to the losses: one for each arm, or a rows x arms table. pandas objects are matched by the arms'
            names and by their index. Learners see a price only as part of a loss, and `record=[env.spend]` sums them.
        order: "shuffled" for one pass in each seed's own order, "given" for one in the data's order, or "resampled" to
            draw rows with replacement, for any horizon. A learner may then learn rows by heart.

    >>> list(Contextual(Dataset([0.1, 0.9, 0.5], ["a", "b", "a"])).arm_names)
    ['a', 'b']
    """

    data: Dataset
    losses: Any = None
    graph: Any = None
    awake: Any = None
    _: dataclasses.KW_ONLY
    prices: Any = None
    order: str = "shuffled"
    delay: int = 0
    spend = SPEND

    def check(self) -> None:
        if not isinstance(self.data, Dataset):
            raise InputError(f"data must come from sj.load_dataset or sj.Dataset, not be {self.data!r:.60}.")
        check_choice("order", self.order, ORDERS)
        if np.ndim(self.awake) == 2 and self.order != "given":
            raise InputError('A table for awake goes by rounds, so it needs order="given". Or put gaps in the losses.')
        self.make_instance(np.zeros(2, np.uint32), 0, analyse=False)

    @property
    def arm_names(self) -> Names:
        return self._environment.arm_names

    def baselines(self, spend: "float | xr.DataArray | None" = None) -> "xr.Dataset":
        """The mean loss over all rows, prices included, of rules that ignore the features: the `bounds=` for `sj.plot`.

        The "best single model" is the best of `single_models`. The "random mix at the same spend" draws one of them in
        each round, by the chances that lose least among those that spend `spend`, or as near to it as any do.

        Args:
            spend: a learner's mean spend per round, such as `(final.spend / final.t).mean(["draw", "seed"])`.

        >>> env = Contextual(Dataset([0.0, 1.0], [0, 1]), losses=[[1, 0], [0, 0]], prices=[0, 0.25])
        >>> {name: loss.item() for name, loss in env.baselines(spend=0.125).items()}
        {'best single model': 0.25, 'random mix at the same spend': 0.375}
        """
        import xarray as xr

        models = self.single_models()
        found = xr.Dataset({BEST_SINGLE: models["loss"].min("arm")})
        if spend is None:
            return found
        if not isinstance(spend, xr.DataArray):
            check_numbers("spend", spend, ndim=0)

        def mixed(losses: np.ndarray, spends: np.ndarray, spend: float) -> float:
            return SingleModels(losses, spends).mixed(spend)

        arguments = models["loss"], models["spend"], spend
        mixes = xr.apply_ufunc(mixed, *arguments, input_core_dims=[["arm"], ["arm"], []], vectorize=True, join="inner")
        return found.assign({RANDOM_MIX: mixes})

    def single_models(self) -> "xr.Dataset":
        """The mean `loss` and `spend` of always playing one arm, over the arms and the axes that they depend on.

        While that arm sleeps, the awake one with the lowest mean loss is played.
        """
        import xarray as xr

        if axes := list(find_axes([self.data, self.losses, self.awake, self.prices, self.order])):
            name = axes[0].name
            parts = [substitute(self, {name: index}).single_models() for index in range(len(axes[0].values))]
            return xr.concat(parts, name, data_vars="all", join="outer").assign_coords({name: _labels_of(self, name)})
        env = dataclasses.replace(self, graph=None, delay=0) if next(find_axes(self), None) else self
        instance = env.make_instance(np.zeros(2, np.uint32), 0, analyse=False)
        rows = instance.losses
        assert isinstance(rows, DataRows)
        losses = rows.table if rows.labels is None else rows.labels[:, None] != np.arange(rows.num_arms)
        prices = instance.included_prices if isinstance(instance, PricedInstance) else np.zeros(rows.num_arms)
        models = SingleModels.of(np.asarray(losses, float), prices, instance.availability)
        names = list(env.arm_names or range(rows.num_arms))
        return xr.Dataset({name: ("arm", means) for name, means in models._asdict().items()}, {"arm": names})

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> BanditInstance:
        instance = self._environment.make_instance(key, index, analyse)
        _, prices = self._rows_and_prices
        return instance if prices is None else PricedInstance(**vars(instance), included_prices=prices)

    @cached_property
    def _environment(self) -> Environment:
        (rows, _), awake = self._rows_and_prices, self.awake
        # A table for awake that only numbers its rows goes by rounds, and need not be as long as the data.
        if np.ndim(awake) == 2 and (
            len(awake) == len(self.data) or (is_pandas(awake) and not is_default_index(awake.index))
        ):
            awake = align_rows(self.data, "awake", awake)
        return Environment(rows, self.graph, awake, comparator="mean", delay=self.delay)

    @cached_property
    def _rows_and_prices(self) -> tuple[DataRows, np.ndarray | None]:
        table, names, columns = self._loss_table()
        size = len(names or ()) if table is None else table.shape[1]
        if self.losses is not None and self.data.unlabelled and self.data.label_name in (names or ()):
            raise InputError(
                f"The rows in which {self.data.label_name!r} is empty were dropped, since it was read as the label, "
                "but here a gap is a sleeping arm. Choose another label=, or load frame.fillna(0) and give "
                "losses=frame[columns]."
            )
        features = _standardised(self.data, tuple(columns))
        prices = None if self.prices is None else self._prices(table, names, size)
        if prices is not None:
            table = prices + (self.data.targets[:, None] != np.arange(size) if table is None else table)
        if table is None:
            rows = DataRows(features, self.data.targets, None, size, self.order)
        else:
            given = Table(table)
            rows = DataRows(features, None, given.losses, size, self.order, given.binary, given.bounded, given.has_gaps)
        rows._set(_arm_names=names)
        return rows, None if prices is None else prices.astype(np.float32)

    def _prices(self, table: np.ndarray | None, names: Names, size: int) -> np.ndarray:
        """(K,) or (rows, K), in the order of the losses. A gap in those may be a gap here too."""
        is_nested = isinstance(self.prices, list | tuple) and any(map(np.iterable, self.prices))
        if not is_nested and np.ndim(self.prices) != 2:
            prices = check_numbers("prices", aligned("prices", self.prices, names), ndim=1)
            if len(prices) != size:
                raise InputError(f"There are {len(prices)} prices, but {size} arms.")
            return prices
        prices = check_table("prices", aligned("prices", align_rows(self.data, "prices", self.prices), names))
        if prices.shape != (len(self.data), size):
            raise InputError(f"prices has shape {prices.shape}, but there are {len(self.data):,} rows and {size} arms.")
        return check_numbers("prices", prices if table is None else np.where(np.isnan(table), 0, prices))

    def _loss_table(self) -> tuple[np.ndarray | None, Names, list[int]]:
        """The losses, unless the labels give them; the arms' names; and the features' columns that they come from."""
        data = self.data
        losses = [self.losses] if isinstance(self.losses, str) else self.losses
        if losses is None:
            if data.classes is None:
                raise InputError("The labels are numbers to regress on, not classes. Give the arms' losses=.")
            return None, tuple(data.classes.tolist()), []
        if np.ndim(losses) == 1 and all(isinstance(name, str) for name in losses):
            if len(set(losses)) < len(losses):
                raise InputError(f"losses names a column twice: {losses!r:.80}.")
            columns = [data.feature_names.index(name) for name in losses if name in data.feature_names]
            return np.column_stack([_column(data, name) for name in losses]), tuple(losses), columns
        table = Table(align_rows(data, "losses", losses)).losses
        names = arm_names_of(losses)
        if len(table) != len(data):
            raise InputError(f"losses has {len(table):,} rows, but the data has {len(data):,}.")
        return table, names, _leaking_features(data, table, names)


def _labels_of(env: Contextual, name: str) -> list[object]:
    """What a result calls the points of an axis."""
    uses = [axis for axis in find_axes(env) if axis.name == name]
    for labels in [use.labels for use in uses] + [use.values for use in uses]:
        if labels and all(map(np.isscalar, labels)):
            return list(labels)
    raise InputError(f"The values of the axis {name!r} need labels: give sj.over a dict.")


def _leaking_features(data: Dataset, table: np.ndarray, names: Names) -> list[int]:
    """The features that are columns of the loss table, by name and value, and so would give the losses away."""
    leaking = []
    for arm, name in enumerate(names or ()):
        if name in data.feature_names:
            place = data.feature_names.index(name)
            known = ~np.isnan(table[:, arm])
            if np.allclose(data.features[known, place], table[known, arm]):
                leaking.append(place)
    return leaking


def _column(data: Dataset, name: str) -> np.ndarray:
    if name in data.feature_names:
        place = data.feature_names.index(name)
        return data.features[:, place] if data.missing is None else data.with_gaps()[:, place]
    if name != data.label_name:
        raise unknown_name("column", name, [*data.feature_names, *filter(None, [data.label_name])])
    return check_numbers(f"The column {name!r}", data.labels)


def _standardised(data: Dataset, left_out: tuple[int, ...]) -> np.ndarray:
    """The features with mean 0 and variance 1, and a constant. Environments on the same data share the array."""
    if (features := _features.get((data, left_out))) is None:
        raw = np.delete(data.features, left_out, axis=1)
        varies = np.ptp(raw, axis=0) > 0
        scaled = (raw - raw.mean(0, dtype=float)) / np.where(varies, raw.std(0, dtype=float), np.inf)
        features = _features[data, left_out] = np.c_[scaled, np.ones(len(raw))].astype(np.float32, order="C")
    return features
