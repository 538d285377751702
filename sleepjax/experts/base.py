"""What families of experts share: their base classes, and how users' models and arrays are kept as settings.

Saved results record each family's class name and fields, in order, and the fingerprint of each `Held`. A change to
any of those stops earlier results from merging or resuming.
"""

import contextlib
import dataclasses
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from sleepjax.compiler.tracing import is_key
from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.experts.forecast import Forecast, Loss
from sleepjax.experts.panel import Panel, threshold_name, thresholds_at, who_predicts
from sleepjax.experts.table import ExpertTable, group_patterns
from sleepjax.hashing import hash_of
from sleepjax.io.dataset import Dataset
from sleepjax.protocol.axes import Settings, find_axes

MAX_EXPERTS = 5_000
MAX_ENTRIES = 2**28  # rows x experts
QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75)  # closer together at low confidence, where the errors are
_MAX_DEPTH = 40  # of the parts of a model that its fingerprint covers


class Experts(Settings):
    """Base of expert families: frozen, hashable dataclasses. Equal families share their tables.

    A family in which each predictor has abstention functions of its own defines `panel`, and perhaps `experts_for`. Its
    experts are numbered predictor by predictor. Any other family defines `tabulate`.
    """

    random = False  # whether the experts differ between draws; their regions must not
    rows_per_region: int | str | None = None  # a field of the families that define `panel`; see `group_patterns`

    def check(self) -> None:
        if self.rows_per_region is not None:
            self._set("rows_per_region", checked_region_size(self.rows_per_region))

    @property
    def runs_user_code(self) -> bool:
        """Whether the table may change while the fields stay equal."""
        return False

    def check_data(self, data: Dataset, loss: Loss) -> None:
        """Raise `InputError` if these experts cannot be used on `data`."""

    def panel(self, data: Dataset, loss: Loss) -> Panel:
        """The predictors, bound to `data`."""
        raise NotImplementedError

    def experts_for(self, name: str, forecast: Forecast) -> list[tuple[str, float | None]]:
        """The name and threshold of each expert of one predictor, given its forecast on the data's own rows.

        Experts without thresholds go by the columns of `forecast.accepts`, in order.
        """
        return [(name, None)]

    def tabulate(self, data: Dataset, loss: Loss, rng: np.random.Generator) -> ExpertTable:
        """What one draw of the experts does on every row."""
        panel = self.panel(data, loss)
        errors, packed_accepts, levels = [], [], []
        for predictor, (name, forecast) in enumerate(zip(panel.names, panel.forecasts(None), strict=True)):
            panel.add(self.experts_for(name, forecast), forecast)
            errors.append(loss.of(name, forecast, data.targets))
            packed_accepts.append(np.packbits(who_predicts(panel.experts[predictor], forecast), axis=1))
            if forecast.confidence is not None:
                levels.append(panel.levels(predictor, forecast))
        counts = [len(experts) for experts in panel.experts]
        accepts, pattern, rows = _distinct_patterns(packed_accepts, counts)
        return ExpertTable.of(
            panel,
            np.stack(errors, axis=1),
            pattern,
            accepts,
            predictor=np.repeat(np.arange(len(counts)), counts),
            region=group_patterns(accepts, rows, self.rows_per_region),
            levels=np.stack(levels, axis=1) if levels else None,
        )

    def _set(self, field: str, value: object) -> None:
        """Replace a field of the frozen dataclass with its checked form."""
        object.__setattr__(self, field, value)


def _distinct_patterns(packed: list[np.ndarray], counts: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct patterns as (patterns, experts), each row's pattern, and the number of rows with each.

    Args:
        packed: for each predictor, (rows, bytes) a bit for each of its `counts` experts that predicts.
    """
    bits = np.ascontiguousarray(np.concatenate(packed, axis=1))
    whole_rows = bits.view(f"V{bits.shape[1]}")[:, 0]
    _, first, pattern, rows = np.unique(whole_rows, return_index=True, return_inverse=True, return_counts=True)
    unpacked = [np.unpackbits(part[first], axis=1, count=count) for part, count in zip(packed, counts, strict=True)]
    return np.concatenate(unpacked, axis=1).view(bool), pattern, rows


@dataclasses.dataclass(frozen=True)
class Thresholded(Experts):
    """Base of families that pair each predictor with thresholds gamma: an expert predicts where confidence > gamma.

    A subclass declares the field `thresholds` itself, so that it is the second positional argument.
    """

    _: dataclasses.KW_ONLY
    rows_per_region: int | str | None = None
    quantiles: Sequence[float] | None = None
    kind: str | None = None
    classes: Sequence[Hashable] | None = None

    def check(self) -> None:
        super().check()
        check_choice("kind", self.kind, (None, "margins", "probabilities"))
        self._set("classes", checked_classes(self.classes))
        if self._thresholds is not None and self.quantiles is not None:
            raise InputError("Give thresholds or quantiles, not both.")
        for field, low, high in (("thresholds", -np.inf, np.inf), ("quantiles", 0, 1)):
            if (values := getattr(self, field)) is not None:
                self._set(field, tuple(check_numbers(field, values, low, high, (0, 1)).ravel().tolist()))

    @property
    def _thresholds(self) -> tuple[float, ...] | None:
        return vars(self)["thresholds"]

    @property
    def _experts_per_model(self) -> int:
        return len(self._thresholds or self.quantiles or QUANTILES)

    def experts_for(self, name: str, forecast: Forecast) -> list[tuple[str, float | None]]:
        if self._thresholds:
            return [(f"{name}, confidence > {gamma}", gamma) for gamma in self._thresholds]
        assert forecast.confidence is not None
        gammas = thresholds_at(forecast.confidence, self.quantiles or QUANTILES)
        return [(threshold_name(name, gamma), gamma) for gamma in gammas]


def check_size(data: Dataset, experts: int) -> None:
    check_count("The number of experts", experts, high=MAX_EXPERTS)
    if len(data) * experts > MAX_ENTRIES:
        raise InputError(f"{len(data):,} rows x {experts:,} experts is above the limit of {MAX_ENTRIES:,}.")


def checked_region_size(rows_per_region: int | str | None) -> int | str | None:
    if isinstance(rows_per_region, str):
        check_choice("rows_per_region", rows_per_region, ["exact"])
        return rows_per_region
    return None if rows_per_region is None else check_count("rows_per_region", rows_per_region)


def checked_classes(classes: ArrayLike | Sequence[Hashable] | None) -> tuple[Hashable, ...] | None:
    """A user's `classes=` in a hashable form."""
    if classes is None:
        return None
    labels = np.array(classes, object)
    if labels.ndim != 1 or any(np.ndim(label) for label in labels):
        raise InputError(f"classes must be a list of labels, not {classes!r:.60}.")
    return tuple(labels.tolist())


class Held:
    """A model or an array as one setting. It is equal only to itself, and is saved as its name and fingerprint.

    Attributes:
        labels: pandas' (index, columns) for each array in `value`, by its key. Those of a lone array are under None.
    """

    def __init__(self, name: str, value: Any, labels: Mapping[Hashable, tuple] | None = None) -> None:
        self.name = name
        self.value = value
        self.labels = labels or {}

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def fingerprint(self) -> str:
        """A hash of the numbers, text and code within the value, which is the same in every process.

        A pickle would not do: it varies with the sharing of parts, the padding of records and the time a fit took.
        """
        contents = _contents(self.value, ancestors=())
        return hash_of(*(f"{part}\0" if isinstance(part, str) else part for part in contents))


def needs_holding(setting: object) -> bool:
    """Whether a setting is still the user's own object. One that contains an axis waits until that has a value."""
    parts = setting if type(setting) is tuple and setting else (setting,)
    is_held = all(isinstance(part, Held) for part in parts)
    return setting is not None and not is_held and next(find_axes(setting), None) is None


def _contents(value: object, ancestors: tuple[int, ...]) -> Iterator[str | np.ndarray]:
    """The text and the arrays within `value`, depth first. `ancestors` are the ids of the objects that contain it."""
    if value is None or isinstance(value, str | bytes | int | float | range | np.dtype):
        yield repr(value)
    elif isinstance(value, type | types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        yield value.__name__
    elif isinstance(value, np.ndarray | np.generic) and not (value.dtype.hasobject or value.dtype.names):
        yield f"{value.dtype.str}{value.shape}"
        yield np.asarray(value)
    elif id(value) not in ancestors and len(ancestors) < _MAX_DEPTH:
        yield type(value).__name__
        for child in _children(value):
            yield from _contents(child, (*ancestors, id(value)))


def _children(value: object) -> Sequence[object]:
    """The objects directly within `value`, in a fixed order."""
    if isinstance(value, jax.Array):
        return [np.asarray(jax.random.key_data(value) if is_key(value) else value)]
    if isinstance(value, np.ndarray | np.generic):
        array: Any = np.asarray(value)
        return [array[name] for name in array.dtype.names] if array.dtype.names else array.ravel().tolist()
    if isinstance(value, Mapping):
        kept = (item for item in value.items() if not str(item[0]).endswith(("fit_time", "score_time", "fit_time_")))
        return sorted(kept, key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if hasattr(value, "__wrapped__"):  # such as a jitted function
        return [value.__wrapped__]
    if isinstance(value, types.FunctionType):
        return _children_of_function(value)
    with contextlib.suppress(Exception):  # An object that cannot be pickled counts by its type alone.
        reduced = value.__reduce_ex__(4)
        return [reduced] if isinstance(reduced, str) else list(reduced[1:3])
    return []


def _children_of_function(function: types.FunctionType) -> list[object]:
    """A function's code and the values that it reads. Functions of other modules count by name."""
    read = [function.__globals__.get(name) for name in _names_in(function.__code__)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            read.append(cell.cell_contents)
    for place, value in enumerate(read):
        if isinstance(value, types.FunctionType) and value.__module__ != function.__module__:
            read[place] = value.__qualname__
    return [function.__code__, function.__defaults__, function.__kwdefaults__, read]


def _names_in(code: types.CodeType) -> list[str]:
    """The names that some code and its inner functions look up."""
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names_in(constant))]
