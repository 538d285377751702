"""Reading a model's scores, and working out which of a data set's classes each of the model's own stands for.

A *mapping* has, for each class of a model, an index into `data.classes`. It is past the end for a class that the data
lacks. Wherever a mapping is a guess, it is tested against the labels, since a wrong one gives plausible wrong losses.
"""

import itertools
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_numbers, first_few
from sleepjax.experts.forecast import Forecast, significantly_lower
from sleepjax.io.dataset import Dataset

if TYPE_CHECKING:
    import pandas as pd

Classes: TypeAlias = Sequence[Hashable] | None  # the label that each of a model's classes stands for, if it is stated

_HINT = "Say which label each stands for, in that order, with classes=[...]."


class Reader:
    """Turns one model's outputs into forecasts. The first are on the data's own rows, and fix what its classes mean.

    Args:
        kind: whether its scores are "margins" or "probabilities"; None to tell by the numbers.
    """

    def __init__(self, name: str, data: Dataset, kind: str | None, classes: Classes) -> None:
        self.name = name
        self.data = data
        self.kind = kind
        self.classes = classes
        # These are fixed by the first outputs:
        self.columns: Sequence[Hashable] | None = None  # the names of its columns of scores
        self._column_mapping: np.ndarray | None = None
        self._target_of: dict[Hashable, int] | None = None  # for each of the classes that it names

    def from_scores(self, scores: np.ndarray) -> Forecast:
        name, data = self.name, self.data
        if data.task == "regression":
            return Forecast(check_numbers(f"The predictions of {name}", _squeezed(scores), ndim=1))
        forecast = forecast_from_scores(name, scores, self.kind)
        assert forecast.scores is not None
        if self._column_mapping is None:
            if self.classes is None and scores.shape[1:] == (2,) and data.task == "binary":
                self._check_not_reversed(forecast)
            self._column_mapping = self._match_columns(forecast.scores.shape[1])
            self.kind = "probabilities" if forecast.probabilities else "margins"
            self._check_not_pairwise(forecast, self._column_mapping)
        if forecast.scores.shape[1] != len(self._column_mapping):
            raise InputError(f"{name} must score {len(self._column_mapping)} classes, but has shape {scores.shape}.")
        return self._relabel(forecast, self._column_mapping)

    def from_classes(self, own: np.ndarray, forecast: Forecast) -> Forecast:
        """A forecast that is in terms of the model's `own` classes, in those of the data. It predicts -1 for none."""
        if self._target_of is None:
            self._target_of = dict(zip(own.tolist(), self._match_classes(own, forecast.predicted), strict=True))
        if unknown := set(own.tolist()) - set(self._target_of):
            raise InputError(f"{self.name} gave the class {unknown.pop()!r}, which it never gave on {self.data.name}.")
        return self._relabel(forecast, np.array([self._target_of[label] for label in own.tolist()]))

    def name_columns(self, columns: Sequence[Hashable]) -> None:
        """Take the classes from the names of the first scores' columns, if those say."""
        self.columns = columns
        self.classes = self._classes_named(columns, self.classes)

    def in_own_order(self, scores: Any) -> ArrayLike:
        """Scores with named classes, in the order of the first ones. A Series or a dict is one row."""
        order = self._column_order(column_names(scores.keys()))
        if getattr(scores, "ndim", 1) == 2:
            return scores.iloc[:, order]
        return np.transpose([values for _, values in scores.items()])[..., order]

    @cached_property
    def _labels(self) -> "_Labels":
        return _Labels(self.data)

    def _relabel(self, forecast: Forecast, mapping: np.ndarray) -> Forecast:
        """`forecast` with class j renamed `mapping[j]`. Merged classes add probabilities or keep the top margin."""
        if forecast.scores is None:
            return Forecast(mapping[forecast.predicted])
        count = self._labels.count_with_unknown(mapping)
        if np.array_equal(mapping, np.arange(count)):
            return forecast
        merge, absent = (np.add, 0) if forecast.probabilities else (np.maximum, -np.inf)
        scores = np.full((len(forecast.scores), count), absent, forecast.scores.dtype)
        for column, target in enumerate(mapping):
            so_far, more = scores[:, target], forecast.scores[:, column]
            scores[:, target] = merge(so_far, more)
        return Forecast(mapping[forecast.predicted], scores, forecast.probabilities)

    def _match_columns(self, count: int) -> np.ndarray:
        """The mapping of unnamed columns: one for each of `data.classes`, or one for each sorted label."""
        labels = self._labels
        if self.classes is not None:
            return labels.as_stated(self.name, self.classes, count)
        if count == labels.count:
            return np.arange(count)
        if count == len(labels.distinct):
            return labels.distinct_targets
        raise InputError(f"{self.name} scores {count} classes, but {self.data.name} has {labels.count}. {_HINT}")

    def _match_classes(self, own: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The mapping of a model's `own` classes: as the labels themselves, or else as numbers that stand for them."""
        labels = self._labels
        if self.classes is not None:
            return labels.as_stated(self.name, self.classes, len(own))
        literal = labels.as_labels(own.tolist())
        coded = labels.as_codes(own)
        has_unknown = literal is not None and (literal >= labels.count).any()
        if coded and (has_unknown or (own.dtype == bool and self.data.labels.dtype != bool)):
            literal = None
        if literal is None:
            candidates = coded
        elif labels.merged and len(own) <= 2:  # A model of two classes was probably fitted on the merged ones.
            candidates = [*coded, literal]
        else:
            candidates = [literal, *coded]
        if not candidates:
            raise self._no_match("classes", own.tolist())
        if literal is None or has_unknown or any(not np.array_equal(mapping, literal) for mapping in candidates):
            self._check_guess(own.tolist(), candidates[0], predicted)
        return candidates[0]

    def _classes_named(self, columns: Sequence[Hashable], stated: Classes) -> Classes:
        """The label that each named column of scores stands for; or the `stated` ones, where the names do not say.

        Names are labels or the classes' numbers, perhaps within common text, as in `p_cat` and `p_dog`.
        """
        labels = self._labels
        if len(columns) < 2:
            # One column scores the second of two classes, unless it is named for the first.
            first = labels.classes[0]
            names_first = labels.count == 2 and isinstance(_normal_form(first), str) and list(columns) == [first]
            return labels.classes[::-1] if names_first and stated is None else stated
        numbers = list(range(len(columns)))
        for names in _without_affixes(columns):
            # 0, 1, 2, ... are positions, unless the labels are among them and start from 0 too.
            if names == numbers and (stated is not None or not (0 in labels.target_of and labels.are_among(names))):
                return stated
            if labels.as_labels(names) is not None:
                if stated is not None and _normalised(stated) != names:
                    raise InputError(
                        f"classes is {_listed(stated)}, but {self.name} names its columns {_listed(names)}."
                    )
                return names
            if set(names) == set(numbers) and stated is None and len(names) == len(labels.distinct):
                by_number: dict[Hashable, Hashable] = dict(
                    enumerate(labels.distinct if labels.merged else labels.classes)
                )
                return [by_number[number] for number in names]
        if stated is None:
            raise self._no_match("columns", columns)
        return stated

    def _column_order(self, columns: Sequence[Hashable]) -> list[int] | slice:
        """The indices that put the `columns` of new scores in the order of the first ones."""
        given, wanted = _normalised(columns), _normalised(self.columns or ())
        if len(given) < 2 or given == wanted:
            return slice(None)
        if set(given) != set(wanted):  # Other names may still stand for the same classes.
            named = self._classes_named(columns, None)
            if named is None:
                return slice(None)
            unnamed = self._labels.classes if len(given) == self._labels.count else self._labels.distinct
            given, wanted = _normalised(named), _normalised(self.classes or unnamed)
        if set(given) != set(wanted) or len(given) != len(wanted):
            raise InputError(
                f"The new scores of {self.name} are for {_listed(given)}, but must be for {_listed(wanted)}."
            )
        return [given.index(label) for label in wanted]

    def _no_match(self, what: str, names: Sequence[Hashable]) -> InputError:
        return InputError(
            f"{self.name} has the {what} {_listed(names)}, which do not match the labels "
            f"{_listed(self._labels.distinct)} of {self.data.name}. {_HINT}"
        )

    def _check_guess(self, own: list[Hashable], mapping: np.ndarray, predicted: np.ndarray) -> None:
        """Refuse a guessed mapping if another order of the classes is right more often than chance explains."""
        from scipy.optimize import linear_sum_assignment

        count = self._labels.count_with_unknown(mapping)
        made = predicted >= 0
        pairs = mapping[predicted[made]] * count + self.data.targets[made]
        confusion = np.bincount(pairs, minlength=count**2).reshape(count, count)
        right = np.trace(confusion)
        best = confusion[linear_sum_assignment(confusion, maximize=True)].sum()
        if best - right > 3 * np.sqrt(len(pairs)):
            read = [[*self._labels.classes, None][target] for target in mapping]
            raise InputError(
                f"The classes of {self.name} are {_listed(own)}. Read as {_listed(read)}, it is right on "
                f"{right / len(pairs):.0%} of the rows, but in another order on {best / len(pairs):.0%}. {_HINT}"
            )

    def _check_not_reversed(self, forecast: Forecast) -> None:
        """Where `positive=` reversed the sorted order of two labels, refuse two columns that fit that order."""
        labels = self._labels
        if not labels.merged and labels.classes[0] > labels.classes[1]:
            self._check_guess(["column 0", "column 1"], np.arange(2), forecast.predicted)

    def _check_not_pairwise(self, forecast: Forecast, mapping: np.ndarray) -> None:
        """Three classes make three pairs, so only the labels can tell which the columns stand for."""
        if len(mapping) == 3 and forecast.scores is not None and not forecast.probabilities:
            wrong_as_pairs = mapping[scores_from_pairs(forecast.scores, 3).argmax(1)] != self.data.targets
            if significantly_lower(wrong_as_pairs, mapping[forecast.predicted] != self.data.targets):
                raise InputError(
                    f"The scores of {self.name} fit the labels far better as pairs of classes than as classes. "
                    "Give a column for each class, as with SVC(decision_function_shape='ovr')."
                )


def forecast_from_scores(name: str, scores: np.ndarray, kind: str | None) -> Forecast:
    """A forecast in a model's own classes. A vector scores the second of two classes against the first."""
    scores = _squeezed(check_numbers(f"The scores of {name}", scores, ndim=(1, 2)))
    probabilities = are_probabilities(name, scores, kind)
    if scores.ndim == 1:
        scores = np.stack([1 - scores if probabilities else np.zeros_like(scores), scores], axis=1)
    return Forecast(scores.argmax(1), scores, probabilities)


def are_probabilities(name: str, scores: np.ndarray, kind: str | None) -> bool:
    """Whether a vector lies in [0, 1], or a matrix has distributions for rows, unless `kind` says which it is."""
    if kind == "margins":
        return False
    in_range = scores.min() >= 0 and scores.max() <= 1 + 1e-6
    fits = bool(in_range and (scores.ndim == 1 or np.abs(scores.sum(1) - 1).max() < 0.02))
    if kind and not fits:
        raise InputError(f"The scores of {name} are not probabilities, which lie in [0, 1] and sum to 1 over classes.")
    return fits


def scores_from_pairs(margins: np.ndarray, classes: int) -> np.ndarray:
    """A score for each class from a margin for each pair: its wins, with ties broken as in scikit-learn's "ovr".

    >>> scores_from_pairs(np.array([[-1.0, 1.0, 1.0]]), 3).round(2).tolist()
    [[1.0, 2.22, -0.22]]
    """
    first, second = np.eye(classes)[np.transpose(list(itertools.combinations(range(classes), 2)))]
    total = margins @ (first - second)
    return (margins >= 0) @ first + (margins < 0) @ second + total / (3 * (np.abs(total) + 1))


def column_names(columns: "pd.Index | Iterable[Hashable]") -> tuple[Hashable, ...]:
    """The names of columns, or none if pandas has merely numbered them."""
    is_numbered = getattr(columns, "start", None) == 0 and getattr(columns, "step", None) == 1
    return () if is_numbered else tuple(columns)


def are_classes(columns: Sequence[Hashable], data: Dataset) -> bool:
    """Whether the names of two or more columns are the data's classes, and are more than just 0, 1, 2, ..."""
    names = _normalised(columns)
    return len(names) > 1 and names != list(range(len(names))) and _Labels(data).as_labels(names) is not None


class _Labels:
    """A data set's labels, and the class of each.

    Attributes:
        classes, count: `data.classes`, and how many there are.
        merged: whether `positive=` has put several labels into the negative class.
        distinct: the sorted labels, before any were merged.
        distinct_targets: the class of each of those.
        target_of: the class of each label, by its normal form.
    """

    def __init__(self, data: Dataset) -> None:
        assert data.classes is not None
        self.classes = data.classes.tolist()
        self.count = len(data.classes)
        self.merged = data.classes.dtype == object
        self.distinct = (np.unique(data.labels) if self.merged else np.sort(data.classes)).tolist()
        self.target_of = dict.fromkeys(_normalised(self.distinct), 0)
        self.target_of |= {label: target for target, label in enumerate(_normalised(self.classes))}
        self.distinct_targets = np.array([self.target_of[label] for label in _normalised(self.distinct)])

    def count_with_unknown(self, mapping: np.ndarray) -> int:
        """The number of classes, and one more if the model has any that the data lacks."""
        return max(self.count, int(mapping.max()) + 1)

    def are_among(self, names: list[Hashable]) -> bool:
        return set(_normalised(self.distinct)) <= set(names)

    def as_labels(self, own: Sequence[Hashable]) -> np.ndarray | None:
        """The mapping of `own` read as labels, if either set holds the other."""
        names = _normalised(own)
        if not (set(names) <= set(self.target_of) or self.are_among(names)):
            return None
        return np.array([self.target_of.get(name, 0 if self.merged else self.count) for name in names])

    def as_codes(self, own: np.ndarray) -> list[np.ndarray]:
        """The mappings of `own` read as `data.targets`, as signs, or as numbers of the sorted labels, in that order."""
        if own.dtype.kind not in "biuf":
            return []
        values = set(own.tolist())
        mappings = []
        if values <= set(range(self.count)):
            mappings.append(own.astype(int))
        elif self.count == 2 and values <= {-1, 1}:
            mappings.append((own > 0).astype(int))
        if values == set(range(len(self.distinct))):
            mappings.append(self.distinct_targets[own.astype(int)])
        return mappings

    def as_stated(self, name: str, classes: Sequence[Hashable], count: int) -> np.ndarray:
        """The mapping that the user has given as `classes`, for a model of `count` classes."""
        if len(classes) != count:
            raise InputError(f"classes lists {len(classes)} labels, but {name} has {count} classes.")
        # An unknown class counts as misspelt, unless every label is listed too.
        mapping = self.as_labels(classes)
        if mapping is None:
            unknown = [label for label in classes if _normal_form(label) not in self.target_of]
            raise InputError(f"classes has {_listed(unknown)}, but the labels are {_listed(self.distinct)}.")
        return mapping


def _without_affixes(columns: Sequence[Hashable]) -> Iterator[list[Hashable]]:
    """The names as they are, and then without more and more of the text that all begin or end with."""
    yield _normalised(columns)
    names = [column for column in columns if isinstance(column, str)]
    if len(names) < len(columns):
        return
    prefix = os.path.commonprefix(names)  # noqa: RUF071
    suffix = os.path.commonprefix([name[::-1] for name in names])  # noqa: RUF071
    for start, end in itertools.product(range(len(prefix) + 1), range(len(suffix) + 1)):
        yield _normalised(name[start : len(name) - end] for name in names)


def _normalised(labels: Iterable[Hashable]) -> list[Hashable]:
    return [_normal_form(label) for label in labels]


def _normal_form(label: Hashable) -> Hashable:
    """A label that is text as the number or boolean that Python writes in that way, so that "1" equals 1."""
    if isinstance(label, str):
        if label in ("True", "False"):
            return label == "True"
        for parse in (int, float):
            try:
                return parse(label) if str(parse(label)) == label and label != "nan" else label
            except ValueError:
                continue
    return label


def _squeezed(scores: np.ndarray) -> np.ndarray:
    """A single column as a vector."""
    return scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores


def _listed(labels: Iterable[Hashable]) -> str:
    return first_few(list(labels), 8, repr)
