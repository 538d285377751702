"""Small predictor networks with a rejector for each cost, trained side by side with optax.

The names and fields of `Networks`, `Layer`, `Rejector` and `Scaling` enter the fingerprint that saved results hold.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.experts.base import MAX_EXPERTS, Experts, Held, check_size, checked_region_size
from sleepjax.experts.forecast import Forecast, Loss, LossFunction
from sleepjax.experts.leakage import TrainingRows, kept_in_order, sorted_by_class
from sleepjax.experts.panel import NewRows, Panel, encode_new_rows
from sleepjax.experts.table import row_blocks
from sleepjax.io.dataset import Dataset
from sleepjax.protocol.axes import Axis, find_axes
from sleepjax.protocol.keys import Key, as_key, key_words

if TYPE_CHECKING:
    import optax

Weights = TypeVar("Weights")
_Carry = tuple[Weights, "optax.OptState"]

_MAX_HELD_OUT = 4_000  # rows; otherwise a quarter
_MAX_NUMBERS = 2**26  # in the largest array of training
_MAX_SCALING_ROWS = 50_000
_BATCH = 128
_STAGES = 20  # A predictor is scored on its held-out rows this many times, and its best weights are kept.
_REJECTOR_STEPS = 300
_REJECTOR_PENALTY = 20.0  # on its squared weights, over the number of rows


class Scaling(NamedTuple):
    """Standardisation by the training rows, which a few outliers do not upset."""

    centre: np.ndarray
    spread: np.ndarray

    @staticmethod
    def of(values: np.ndarray) -> "Scaling":
        sample = values[:: math.ceil(len(values) / _MAX_SCALING_ROWS)].astype(float)
        trimmed = np.clip(sample, *np.quantile(sample, [0.01, 0.99], axis=0))
        spread = np.where(np.ptp(trimmed, axis=0) > 0, trimmed.std(0), np.ptp(sample, axis=0))
        return Scaling(trimmed.mean(0), np.where(spread > 0, spread, 1))

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = np.empty(values.shape, np.float32)
        for block in row_blocks(len(values), values[0].size):
            scaled[block] = np.clip((values[block] - self.centre) / self.spread, -10, 10)
        return scaled


class Layer(NamedTuple):
    weights: Array  # (inputs, outputs)
    bias: Array  # (outputs,)

    def __call__(self, inputs: Array) -> Array:
        return jnp.matmul(inputs, self.weights, precision="highest") + self.bias[None]


class Activations(NamedTuple):
    """A predictor's outputs, and what its rejectors see of each row."""

    outputs: Array  # (rows, classes): logits; or (rows, 1): the standardised prediction
    hidden: Array  # (rows, width): the last layer's inputs
    certainty: Array  # (rows,): minus the log of the loss that the predictor itself expects; 0 for regression


class Rejector(NamedTuple):
    """r(x), linear in a predictor's `Activations`. The pair predicts where r(x) > 0."""

    weights: Array  # (width,)
    certainty_weight: Array
    bias: Array

    def __call__(self, activations: Activations) -> Array:
        from_hidden = jnp.matmul(activations.hidden, self.weights, precision="highest")
        return from_hidden + self.certainty_weight * activations.certainty + self.bias


class Networks(NamedTuple):
    """All that training gives.

    Attributes:
        layers: each array has a leading axis of (inits,).
        rejectors: each array has leading axes of (inits, costs).
        targets: None unless the task is regression.
        mistakes: (classes, classes) the loss matrix that the rejectors were trained for, if any.
    """

    layers: list[Layer]
    rejectors: Rejector
    features: Scaling
    targets: Scaling | None
    mistakes: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Trained(Experts):
    """What `train` gives. Expert `i * len(costs) + j` is initialisation i with its rejector for cost j."""

    rows_per_region: int | str | None = dataclasses.field(default=None, kw_only=True)
    networks: Held
    costs: tuple[float, ...]
    trained_on: TrainingRows
    allow_repeats: bool = False

    def check_data(self, data: Dataset, loss: Loss) -> None:
        self.trained_on.check_layout(data)
        self.trained_on.check_unseen(data, self.allow_repeats)
        check_size(data, self.networks.value.rejectors.bias.size)

    def panel(self, data: Dataset, loss: Loss) -> Panel:
        networks = self.networks.value
        names = [f"network {number}" for number in range(len(networks.rejectors.bias))]
        return Panel(data, loss, names, partial(_forecasts, networks, data, loss))

    def experts_for(self, name: str, forecast: Forecast) -> list[tuple[str, float | None]]:
        return [(f"{name}, rejector for cost {cost:g}", None) for cost in self.costs]


def _forecasts(networks: Networks, data: Dataset, loss: Loss, new: NewRows) -> Iterator[Forecast]:
    features = networks.features.apply(encode_new_rows(data, new)[0])
    width = max(max(layer.weights.shape[1:]) for layer in networks.layers)
    for number in range(len(networks.rejectors.bias)):
        layers, rejectors = jax.tree.map(itemgetter(number), (networks.layers, networks.rejectors))
        blocks = row_blocks(len(features), width)
        parts = [_evaluate(layers, rejectors, features[block], networks.mistakes) for block in blocks]
        outputs, r = map(np.concatenate, zip(*parts, strict=True))
        yield _forecast(outputs, networks.targets, loss)._replace(confidence=r.mean(1), accepts=r > 0)


def train(
    data: Dataset,
    cost: ArrayLike | Axis,
    *,
    inits: int = 3,
    hidden: int | Sequence[int] = 64,
    steps: int = 2_000,
    learning_rate: float = 0.01,
    loss: str | LossFunction | ArrayLike | None = None,
    scale: float | None = None,
    key: Key = 0,
    rows_per_region: int | str | None = None,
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
    checked_region_size(rows_per_region)  # A bad value is refused before the training.
    check_count("The number of training rows", len(data), low=8)
    networks = _fit_networks(
        data,
        costs,
        Loss.on(data, loss, scale),
        words=np.asarray(key_words(key)),
        inits=check_count("inits", inits, high=MAX_EXPERTS),
        widths=_widths(data, hidden),
        steps=check_count("steps", steps, high=10**6),
        rate=float(check_numbers("learning_rate", learning_rate, 1e-12, 10, ndim=0)),
    )
    trained_on = TrainingRows(data)

    def experts(chosen: slice) -> Trained:
        """The pairs for the `chosen` costs."""
        rejectors = jax.tree.map(lambda leaf: leaf[:, chosen], networks.rejectors)
        held = Held("networks", networks._replace(rejectors=rejectors))
        return Trained(held, tuple(costs[chosen].tolist()), trained_on, allow_repeats, rows_per_region=rows_per_region)

    if not isinstance(cost, Axis):
        return experts(slice(None))
    return Axis(cost.name, tuple(experts(slice(at, at + 1)) for at in range(len(costs))), cost.labels or cost.values)


def _widths(data: Dataset, hidden: int | Sequence[int]) -> tuple[int, ...]:
    """The number of units in each layer, from the inputs to the outputs."""
    listed = hidden if np.iterable(hidden) and not isinstance(hidden, str | Mapping) else [hidden]
    inner = [check_count("hidden", width, low=0, high=4096) for width in listed]
    outputs = 1 if data.classes is None else len(data.classes)
    return data.features.shape[1], *(width for width in inner if width), outputs


def _fit_networks(
    data: Dataset,
    costs: np.ndarray,
    loss: Loss,
    words: np.ndarray,
    inits: int,
    widths: tuple[int, ...],
    steps: int,
    rate: float,
) -> Networks:
    """Fit the predictors, and then their rejectors on the rows that each predictor held out."""
    held_count = min(len(data) // 4, _MAX_HELD_OUT)
    weights = int(np.dot(widths[:-1], widths[1:]))
    if inits * max(len(data), held_count * len(costs), held_count * max(widths), _STAGES * weights) > _MAX_NUMBERS:
        raise InputError(f"Training would hold over {_MAX_NUMBERS:,} numbers at once. Use fewer inits, costs or units.")

    rng = np.random.default_rng(words)
    in_time_order = kept_in_order(data) and not sorted_by_class(data)
    orders = [np.arange(len(data))[::-1] if in_time_order else rng.permutation(len(data)) for _ in range(inits)]
    held_out, used = np.split(np.array(orders, np.int32), [held_count], axis=1)

    feature_scaling = Scaling.of(data.features)
    target_scaling = Scaling.of(data.targets) if data.classes is None else None
    features = feature_scaling.apply(data.features)
    targets = data.targets if target_scaling is None else target_scaling.apply(data.targets)
    keys = jax.random.split(as_key(words), inits)
    layers, activations = fit_predictors(keys, used, held_out, features, targets, rate, loss.matrix, widths, steps)
    outputs = np.asarray(activations.outputs)
    if not np.isfinite(outputs).all():
        raise InputError(f"Training diverged with learning_rate={rate:g}. Lower it.")

    losses = [
        loss.of("A network", _forecast(output, target_scaling, loss), data.targets[rows])
        for output, rows in zip(outputs, held_out, strict=True)
    ]
    rejectors = fit_rejectors(activations, np.array(losses, np.float32), costs.astype(np.float32))
    return Networks(jax.device_get(layers), jax.device_get(rejectors), feature_scaling, target_scaling, loss.matrix)


def _forecast(outputs: np.ndarray, target_scaling: Scaling | None, loss: Loss) -> Forecast:
    if target_scaling is None:
        return loss.decide(Forecast(outputs.argmax(1), outputs))
    return Forecast(outputs[:, 0].astype(float) * target_scaling.spread + target_scaling.centre)


def _forward(layers: list[Layer], features: Array, mistakes: Array | None = None) -> Activations:
    for layer in layers[:-1]:
        features = jax.nn.relu(layer(features))
    outputs = layers[-1](features)
    if outputs.shape[1] == 1:
        return Activations(outputs, features, jnp.zeros(len(outputs)))
    chances = jax.nn.softmax(outputs)
    risk = 1 - chances.max(1) if mistakes is None else jnp.matmul(chances, mistakes, precision="highest").min(1)
    return Activations(outputs, features, -jnp.log(jnp.maximum(risk, 1e-5)))


@jax.jit
def _evaluate(layers: list[Layer], rejectors: Rejector, features: Array, mistakes: Array | None) -> tuple[Array, Array]:
    """One predictor's outputs, and (rows, costs) r(x) for each of its rejectors."""
    activations = _forward(layers, features, mistakes)
    return activations.outputs, jax.vmap(lambda rejector: rejector(activations), out_axes=1)(rejectors)


@partial(jax.jit, static_argnames=("widths", "steps"))
def fit_predictors(
    keys: Array,
    used: Array,
    held_out: Array,
    features: Array,
    targets: Array,
    rate: float,
    mistakes: Array | None,
    widths: tuple[int, ...],
    steps: int,
) -> tuple[list[Layer], Activations]:
    """For each key, a network fitted to its `used` rows, and its activations on the `held_out` ones that stop it."""
    import optax

    optimiser = optax.adamw(optax.cosine_decay_schedule(rate, steps), weight_decay=0.05)
    stages = min(_STAGES, steps)

    def risk(layers: list[Layer], rows: Array) -> Array:
        outputs = _forward(layers, features[rows]).outputs
        if widths[-1] == 1:
            return optax.huber_loss(outputs[:, 0], targets[rows], delta=0.5).mean()
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets[rows]).mean()

    def fit(key: Array, used: Array, held_out: Array) -> tuple[list[Layer], Activations]:
        batch_key, *layer_keys = jax.random.split(key, len(widths))
        layers = [
            Layer(jax.random.normal(layer_key, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
            for layer_key, shape in zip(layer_keys, pairwise(widths), strict=True)
        ]

        def stage(carry: _Carry[list[Layer]], key: Array) -> tuple[_Carry[list[Layer]], tuple[Array, list[Layer]]]:
            batches = used[jax.random.randint(key, (math.ceil(steps / stages), _BATCH), 0, len(used))]
            (layers, state), _ = lax.scan(partial(_gradient_step, optimiser, risk), carry, batches)
            return (layers, state), (risk(layers, held_out), layers)

        risks, history = lax.scan(stage, (layers, optimiser.init(layers)), jax.random.split(batch_key, stages))[1]
        best = jax.tree.map(lambda leaf: leaf[jnp.nanargmin(risks)], history)
        return best, _forward(best, features[held_out], mistakes)

    return jax.vmap(fit)(keys, used, held_out)


@jax.jit
def fit_rejectors(activations: Activations, losses: Array, costs: Array) -> Rejector:
    """A rejector for each predictor and cost, by the surrogate loss * softplus(r) + cost * softplus(-r).

    Up to the factor ln 2 it bounds the abstention loss from above, and its minimiser ln(cost / E[loss | x]) is positive
    just where predicting is cheaper than abstaining.
    """
    import optax

    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, _REJECTOR_STEPS))

    def fit(activations: Activations, loss: Array, cost: Array) -> Rejector:
        cost = jnp.maximum(cost, 1e-6)
        mean_loss = (loss.sum() + 0.5) / (len(loss) + 1)

        def risk(rejector: Rejector, _: None) -> Array:
            r = rejector(activations)
            surrogate = (loss * jax.nn.softplus(r) + cost * jax.nn.softplus(-r)).mean() / jnp.minimum(cost, mean_loss)
            penalty = _REJECTOR_PENALTY * (rejector.weights**2).sum() + (rejector.certainty_weight - 1) ** 2
            return surrogate + penalty / len(loss)

        # It starts from Chow's rule on the predictor's own probabilities, or for regression from the mean loss.
        bias = jnp.log(cost / mean_loss if activations.outputs.shape[1] == 1 else cost)
        start = Rejector(jnp.zeros(activations.hidden.shape[1]), jnp.ones(()), bias)
        step = partial(_gradient_step, optimiser, risk)
        (rejector, _), _ = lax.scan(step, (start, optimiser.init(start)), length=_REJECTOR_STEPS)
        return rejector

    for_each_cost = jax.vmap(fit, (None, None, 0))
    return jax.vmap(for_each_cost, (0, 0, None))(activations, losses, costs)


def _gradient_step(
    optimiser: "optax.GradientTransformation",
    risk: Callable[..., Array],
    carry: _Carry[Weights],
    batch: Array | None,
) -> tuple[_Carry[Weights], None]:
    """One step down `risk(weights, batch)`, in the form that `lax.scan` takes."""
    weights, state = carry
    updates, state = optimiser.update(jax.grad(risk)(weights, batch), state, weights)
    return (jax.tree.map(jnp.add, weights, updates), state), None
