"""Predictor and rejector pairs, trained on rows that they are never evaluated on."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.experts.forecast import Forecast
from sleepjax.experts.held import Held
from sleepjax.experts.inputs import Inputs
from sleepjax.experts.loss import Loss
from sleepjax.experts.networks import answer, fit_predictors, fit_rejectors
from sleepjax.experts.ordering import kept_in_order, sorted_by_class
from sleepjax.experts.overlap import TrainingRows
from sleepjax.experts.panel import Ask, Opinion
from sleepjax.experts.table import row_blocks
from sleepjax.experts.unfactored import MAX_EXPERTS, Unfactored, check_size
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.protocol.axes import Axis, find_axes
from sleepjax.protocol.keys import as_key, key_words

_MOST_HELD = 4_000  # rows; otherwise a quarter
_MAX_NUMBERS = 2**26  # in the largest array of training


class Scaling(NamedTuple):
    """Standardisation by the training rows, which a few outliers do not upset."""

    centre: np.ndarray
    spread: np.ndarray

    @staticmethod
    def of(values: np.ndarray) -> "Scaling":
        sample = values[:: -(-len(values) // 50_000)].astype(float)
        trimmed = np.clip(sample, *np.quantile(sample, [0.01, 0.99], axis=0))
        spread = np.where(np.ptp(trimmed, axis=0) > 0, trimmed.std(0), np.ptp(sample, axis=0))
        return Scaling(trimmed.mean(0), np.where(spread > 0, spread, 1))

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = np.empty(values.shape, np.float32)
        for block in row_blocks(len(values), values[0].size):
            scaled[block] = np.clip((values[block] - self.centre) / self.spread, -10, 10)
        return scaled


class Networks(NamedTuple):
    """Every array has the initialisations along its first axis, and the rejectors have the costs along their second."""

    layers: Any
    rejectors: Any
    features: Scaling
    targets: Scaling | None  # for regression
    mistakes: np.ndarray | None  # the loss matrix that the rejectors were trained for

    def forecast(self, outputs: np.ndarray, loss: Loss) -> Forecast:
        if self.targets is None:
            return loss.decide(Forecast(outputs.argmax(1), outputs))[0]
        return Forecast(outputs[:, 0].astype(float) * self.targets.spread + self.targets.centre)


@dataclasses.dataclass(frozen=True)
class Trained(Unfactored):
    """What `train` gives. Expert `i * len(costs) + j` is initialisation i with its rejector for cost j."""

    networks: Held
    costs: tuple[float, ...]
    trained_on: TrainingRows
    allow_repeats: bool = False
    judges_new_rows = True

    def check_data(self, data: Dataset, loss: Loss) -> None:
        self.trained_on.check_layout(data)
        self.trained_on.check_unseen(data, self.allow_repeats)
        check_size(data, self.networks.value.rejectors.bias.size)

    def consult(self, data: Dataset, loss: Loss) -> Ask:
        return partial(_opinions, self.networks.value, self.costs, data, loss)


def _opinions(networks: Networks, costs: tuple[float, ...], data: Dataset, loss: Loss, new: Any) -> Iterator[Opinion]:
    width = max(max(layer.weights.shape[1:]) for layer in networks.layers)
    rules = [f"rejector for cost {cost:g}" for cost in costs]
    features = networks.features.apply(Inputs.of(data, new).features)
    for number in range(len(networks.rejectors.bias)):
        pair = jax.tree.map(itemgetter(number), (networks.layers, networks.rejectors))
        parts = [answer(*pair, features[rows], networks.mistakes) for rows in row_blocks(len(features), width)]
        outputs, r = map(np.concatenate, zip(*parts, strict=True))
        accepts = list(zip(rules, r.T > 0, strict=True))
        yield Opinion(f"network {number}", networks.forecast(outputs, loss), r.mean(1), accepts)


def train(
    data: Dataset,
    cost: Any,
    *,
    inits: int = 3,
    hidden: Any = 64,
    steps: int = 2_000,
    learning_rate: float = 0.01,
    loss: Any = None,
    scale: float | None = None,
    key: Any = 0,
    rows_per_region: Any = None,
    allow_repeats: bool = False,
) -> Any:
    """Train a predictor h for each initialisation, and a rejector r for each of those and each cost.

    h is a network, fitted by cross-entropy or Huber's loss. A quarter of `data`, up to 4,000 rows, is held back to stop
    it early. On those rows r minimises loss(h(x), y) softplus(r) + cost softplus(-r), whose minimiser is positive just
    where the expected loss is below the cost. r is linear in h's last hidden layer and in the logarithm of the loss
    that h itself expects. The pair predicts where r(x) > 0, and h's confidence is the mean of its rejectors' r(x).
    The rows held back are random ones, or the last ones if `data` is from `split(shuffle=False)`.

    `Abstention` refuses to evaluate the result on any row of `data`. Parts of one `split` are compared by row number.
    Other data is compared by its features, so a copied or reordered row is caught, and a rescaled one is not.

    Args:
        cost: a number; a list, to pool the pairs of all its costs; or `sj.over(...)`, to give each cost its own pairs.
        hidden: the width of the hidden layer, or a list of widths. 0 makes h linear.
        steps, learning_rate: for AdamW on batches of 128 rows.
        loss, scale: as they will be given to `Abstention`.
        rows_per_region: as for `FromModels`.
        allow_repeats: accept evaluation rows that equal training rows, unless they are known to be the same records.

    Returns:
        `Trained` experts, or for a swept cost an axis of them that moves with it.

    >>> import sleepjax as sj
    >>> fit, test = sj.load_dataset("iris", quiet=True).split()
    >>> sj.Abstention(test, 0.1, train(fit, [0.1, 0.3], inits=2, steps=100)).table().functions
    4
    """
    if not isinstance(data, Dataset):
        raise InputError(f"data must be one data set, such as data.split().train, not {data!r:.60}.")
    if axis := next(find_axes([inits, hidden, steps, learning_rate, loss, scale, key]), None):
        raise InputError(
            f"train sweeps only the cost. To sweep {axis.name!r}, train each, and put the results in sj.over."
        )
    costs = check_numbers("cost", cost.values if isinstance(cost, Axis) else cost, 0, 1e20, (0, 1)).ravel()
    check_choice("allow_repeats", allow_repeats, (True, False))
    Unfactored(rows_per_region=rows_per_region)  # A bad value is refused before the training.
    check_count("The number of training rows", len(data), low=8)
    networks = _fit(
        data,
        costs,
        Loss.on(data, loss, scale),
        key_words(key),
        check_count("inits", inits, high=MAX_EXPERTS),
        _widths(data, hidden),
        check_count("steps", steps, high=10**6),
        float(check_numbers("learning_rate", learning_rate, 1e-12, 10, ndim=0)),
    )
    rows = TrainingRows(data)

    def experts(chosen: slice) -> Trained:
        part = networks._replace(rejectors=jax.tree.map(lambda leaf: leaf[:, chosen], networks.rejectors))
        own = tuple(costs[chosen].tolist())
        return Trained(Held("networks", part), own, rows, allow_repeats, rows_per_region=rows_per_region)

    if not isinstance(cost, Axis):
        return experts(slice(None))
    return Axis(cost.name, tuple(experts(slice(at, at + 1)) for at in range(len(costs))), cost.labels or cost.values)


def _widths(data: Dataset, hidden: Any) -> tuple[int, ...]:
    listed = hidden if np.iterable(hidden) and not isinstance(hidden, str | Mapping) else [hidden]
    inner = [check_count("hidden", width, low=0, high=4096) for width in listed]
    return data.features.shape[1], *filter(None, inner), 1 if data.classes is None else len(data.classes)


def _fit(
    data: Dataset,
    costs: np.ndarray,
    loss: Loss,
    words: Any,
    inits: int,
    widths: tuple[int, ...],
    steps: int,
    rate: float,
) -> Networks:
    count = min(len(data) // 4, _MOST_HELD)
    weights = int(np.dot(widths[:-1], widths[1:]))
    if inits * max(len(data), count * len(costs), count * max(widths), 20 * weights) > _MAX_NUMBERS:
        raise InputError(f"Training would hold over {_MAX_NUMBERS:,} numbers at once. Use fewer inits, costs or units.")
    rng = np.random.default_rng(np.asarray(words))
    ordered = kept_in_order(data) and not sorted_by_class(data)
    orders = [np.arange(len(data))[::-1] if ordered else rng.permutation(len(data)) for _ in range(inits)]
    held, used = np.split(np.array(orders, np.int32), [count], axis=1)
    label_scaling = Scaling.of(data.targets) if data.classes is None else None
    scaled = Networks(None, None, Scaling.of(data.features), label_scaling, loss.mistakes)
    targets = data.targets if scaled.targets is None else scaled.targets.apply(data.targets)
    keys, features = jax.random.split(as_key(words), inits), scaled.features.apply(data.features)
    layers, readings = fit_predictors(keys, used, held, features, targets, rate, loss.mistakes, widths, steps)
    outputs = np.asarray(readings.outputs)
    if not np.isfinite(outputs).all():
        raise InputError(f"Training diverged with learning_rate={rate:g}. Lower it.")
    losses = [
        loss.of("A network", scaled.forecast(output, loss), data.targets[rows], data.classes)
        for output, rows in zip(outputs, held, strict=True)
    ]
    rejectors = fit_rejectors(readings, np.array(losses, np.float32), costs.astype(np.float32))
    return scaled._replace(layers=jax.device_get(layers), rejectors=jax.device_get(rejectors))
