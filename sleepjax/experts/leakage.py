"""Guards against evaluations that flatter: on rows that a model was trained on, or on shuffled rows of a time series.

`train` knows its rows, and keeps them as `TrainingRows`. For a user's estimator, `check_not_fitted_on` infers them from
its insides: nearest neighbours and kernel methods keep rows, and a tree keeps how many fell in each leaf. Separate
records may be equal, so each of those tests asks for far more than chance would give.
"""

import weakref
from typing import TYPE_CHECKING

import numpy as np

from sleepjax.errors import InputError
from sleepjax.experts.estimators import Features, as_fitted, transform, unwrap
from sleepjax.experts.panel import are_unnamed
from sleepjax.experts.table import row_blocks
from sleepjax.io.dataset import Dataset
from sleepjax.io.encoding import check_same_encoding

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_STORED_ROWS = ("_fit_X", "support_vectors_", "X_train_", "X_fit_")  # where estimators keep training rows
_MAX_MEMBERS = 20  # of an ensemble, that are looked into
_MIN_SURPRISE = 10  # minus the log of the chance that unseen rows would fall into the leaves as these do
_BLOCKED = 0.1  # Labels come in blocks if they change less often than this share of what shuffling would give.


class TrainingRows:
    """A data set's layout, origin and row hashes, without the rows themselves."""

    def __init__(self, data: Dataset) -> None:
        self.name = data.name
        self.fingerprint = data.fingerprint
        self.source = data.source
        self.rows = data.rows
        self.classes = data.classes
        self.feature_names = data.feature_names
        self.schema = data.schema
        self.hashes = np.unique(_row_hashes(data.features))
        self._repeats: weakref.WeakKeyDictionary[Dataset, int] = weakref.WeakKeyDictionary()

    def check_layout(self, data: Dataset) -> None:
        """Refuse data with other features or classes."""
        check_same_encoding(self.schema, data)
        trained, given = self.feature_names, data.feature_names
        if len(given) != len(trained) or not (given == trained or are_unnamed(given) or are_unnamed(trained)):
            raise InputError(
                f"The experts were trained on {len(trained)} features ({', '.join(trained):.80}), "
                f"but {data.name} has {len(given)} ({', '.join(given):.80})."
            )
        if not np.array_equal(np.array(self.classes, object), np.array(data.classes, object)):
            raise InputError(
                f"The experts were trained for {_task(self.classes):.120}, "
                f"but {data.name} has {_task(data.classes):.120}."
            )

    def check_unseen(self, data: Dataset, allow_repeats: bool) -> None:
        """Refuse data that holds training rows. Only parts of one parent can tell a row from its duplicates."""
        advice = "Use train, test = data.split(); train on the first and evaluate on the second."
        shared = self._count_shared(data)
        if shared:
            raise InputError(f"{shared:,} rows of {data.name} were used to train these experts. {advice}")
        if shared is None and not allow_repeats:
            if data not in self._repeats:
                self._repeats[data] = int(np.isin(_row_hashes(data.features), self.hashes).sum())
            if self._repeats[data]:
                raise InputError(
                    f"{self._repeats[data]:,} rows of {data.name} equal rows used to train these experts. "
                    f"{advice} If they are separate records that happen to repeat, pass allow_repeats=True to train."
                )

    def _count_shared(self, data: Dataset) -> int | None:
        """How many training rows `data` holds, or None if their origins do not tell."""
        if self.fingerprint in (data.fingerprint, data.source):
            return len(data)
        if self.rows is not None and self.source == data.fingerprint:
            return len(self.rows)
        if self.rows is not None and data.rows is not None and self.source == data.source:
            return int(np.isin(data.rows, self.rows).sum())
        return None


def _task(classes: np.ndarray | None) -> str:
    return "regression" if classes is None else f"the classes {classes.tolist()}"


def _row_hashes(features: np.ndarray) -> np.ndarray:
    """64 bits for each row's features, the same in single and double precision."""
    import pandas as pd

    blocks = (features[block].astype(np.float32) + 0 for block in row_blocks(*features.shape))  # + 0 turns -0 into 0
    return np.concatenate([pd.util.hash_pandas_object(pd.DataFrame(block), index=False) for block in blocks])


def check_not_fitted_on(name: str, model: "BaseEstimator", data: Dataset, features: np.ndarray) -> None:
    """Refuse an estimator whose insides show that it was fitted on `data`, which it is given as these `features`."""
    try:
        seen = _has_seen(model, as_fitted(name, model, features.copy(), data), data.rows)
    except (ValueError, TypeError, AttributeError):  # Its insides are not understood, or its predictions will fail too.
        return
    if seen:
        raise InputError(
            f"{name} was fitted on rows of {data.name}, so its loss there would be far too low. Use train, test "
            "= data.split(); fit on the first and evaluate on the second. If the rows are separate records that "
            "happen to repeat, pass allow_repeats=True."
        )


def _has_seen(model: "BaseEstimator", features: Features, rows: np.ndarray | None) -> bool:
    """`rows` are the numbers that these rows had before a split, if there was one."""
    steps, model = unwrap(model)
    stored = next((getattr(model, name) for name in _STORED_ROWS if hasattr(model, name)), None)
    members = _members(model)
    if stored is None and not members and not hasattr(model, "tree_"):
        return False
    features = transform(steps, features)
    if stored is not None:
        return _stores_rows(np.asarray(stored, np.float32), np.asarray(features, np.float32))
    if not members:
        return _trees_have_seen(model, [model], features, rows)
    if all(hasattr(member, "tree_") for member in members):
        matrix = features.to_numpy() if hasattr(features, "to_numpy") else features
        return _trees_have_seen(model, members, matrix, rows)
    return any(_has_seen(member, features, rows) for member in members)


def _members(model: "BaseEstimator") -> list["BaseEstimator"]:
    """Some of the fitted estimators within an ensemble, a calibrated classifier or a wrapped regressor."""
    members = getattr(model, "estimators_", [])
    members = list(members.ravel() if isinstance(members, np.ndarray) else members)[:_MAX_MEMBERS]
    members += [calibrated.estimator for calibrated in getattr(model, "calibrated_classifiers_", [])[:1]]
    if hasattr(model, "regressor_"):
        members.append(model.regressor_)
    return members


def _stores_rows(stored: np.ndarray, features: np.ndarray) -> bool:
    """Whether rows that occur once in `features` are among the `stored` far more often than repeats explain."""
    hashes, counts = np.unique(_row_hashes(features), return_counts=True)
    expected = len(stored) / len(features) * (2 * (counts == 2).sum() + 1)  # Good and Turing's estimate
    return bool(np.isin(hashes[counts == 1], _row_hashes(stored)).sum() > 3 * expected + 5)


def _trees_have_seen(
    model: "BaseEstimator", trees: list["BaseEstimator"], features: Features, rows: np.ndarray | None
) -> bool:
    subsets = getattr(model, "estimators_features_", [None] * len(trees))  # Bagging gives each tree some columns.
    leaves = [
        tree.apply(features if columns is None else features[:, columns])
        for tree, columns in zip(trees, subsets, strict=False)
    ]
    sizes = [np.where(tree.tree_.children_left < 0, tree.tree_.n_node_samples, 0) for tree in trees]
    if _match_leaf_sizes(sizes, leaves):
        return True
    if not getattr(model, "bootstrap", False):
        return False
    # Each tree saw only its own sample, whose rows are known if these are its training rows or a split of them.
    samples = model.estimators_samples_
    positions = np.arange(len(leaves[0]))
    for numbers in [positions] if rows is None else [rows, positions]:
        in_bag = [np.where(np.isin(numbers, bag), leaf, -1) for leaf, bag in zip(leaves, samples, strict=False)]
        if _match_leaf_sizes(sizes, in_bag):
            return True
    return False


def _match_leaf_sizes(sizes: list[np.ndarray], leaves: list[np.ndarray]) -> bool:
    """Whether the rows fall into the leaves as only the training rows would.

    A subset of the training rows overfills no leaf, and a superset fills every leaf. Either counts only if unseen rows
    would be most unlikely to do the same.

    Args:
        sizes: for each tree, (nodes,) the number of training rows in each leaf.
        leaves: for each tree, (rows,) the leaf of each row; -1 leaves it out.
    """
    from scipy.stats import nbinom, poisson

    may_be_subset = may_be_superset = True
    # Trees may be alike, so the largest of their surprises is taken, and not the sum.
    subset_surprise = np.zeros(len(leaves[0]))
    superset_surprise = 0.0
    for size, leaf in zip(sizes, leaves, strict=True):
        counts = np.bincount(leaf[leaf >= 0], minlength=len(size))
        may_be_subset &= bool((counts <= size).all())
        may_be_superset &= bool((counts >= size).all())
        if not (may_be_subset or may_be_superset):
            return False
        # A leaf's count of unseen rows is negative binomial, since its share of them is known only from its size.
        chance = size.sum() / (size.sum() + counts.sum())
        overfull = nbinom.sf(size - 1, size + 1, chance) / (size + 1)
        subset_surprise = np.maximum(subset_surprise, np.where(leaf >= 0, overfull[leaf], 0))
        if may_be_subset and may_be_superset:
            surprise = poisson.logpmf(size.sum(), size.sum()) - poisson.logpmf(size, size).sum()
            superset_surprise = max(superset_surprise, surprise)
        elif may_be_superset:
            surprise = -nbinom.logsf(size[size > 0] - 1, size[size > 0], chance).sum()
            superset_surprise = max(superset_surprise, surprise)
    is_subset = may_be_subset and subset_surprise.sum() > _MIN_SURPRISE
    is_superset = may_be_superset and superset_surprise > _MIN_SURPRISE
    return bool(is_subset or is_superset)


def kept_in_order(data: Dataset) -> bool:
    """Whether `data` is a part made by `split(shuffle=False)`."""
    return data.rows is not None and bool((np.diff(data.rows) == 1).all())


def sorted_by_class(data: Dataset) -> bool:
    """Whether all the rows of each of several classes are together."""
    return data.classes is not None and (_one_block_each(data.targets) or _one_block_each(data.labels))


def lateness(data: Dataset, key: int) -> np.ndarray:
    """How late each row is, from 0 to 1: in the file, or where labels come in blocks among the rows of its label.

    The end of a file that is sorted by label would hold one label alone, and say nothing of time.

    >>> (lateness(Dataset(np.arange(4.0), ["a", "a", "b", "b"]), 0) > 0.5).tolist()
    [False, True, False, True]
    """
    _, labels, counts = np.unique(data.labels, return_inverse=True, return_counts=True)
    rows = len(data)
    steps = np.diff(labels)
    in_blocks = np.count_nonzero(steps) < _BLOCKED * rows * (1 - ((counts / rows) ** 2).sum())
    if not (in_blocks or sorted_by_class(data) or (steps >= 0).all() or (steps <= 0).all()):
        return (np.arange(rows) + 0.5) / rows
    ranks = np.empty(rows)  # among the rows of the same label
    ranks[np.argsort(labels, kind="stable")] = np.arange(rows) - np.repeat(np.cumsum(counts) - counts, counts)
    return (ranks + np.random.default_rng(key).random(rows)) / counts[labels]  # A label's only row may fall anywhere.


def _one_block_each(labels: np.ndarray) -> bool:
    changes = int(np.count_nonzero(labels[1:] != labels[:-1]))
    return 0 < changes < len(np.unique(labels))
