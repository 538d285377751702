"""A few scikit-learn models that suit most tables."""

import warnings
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_count
from sleepjax.experts.models import FromModels
from sleepjax.io.datasets.dataset import Dataset

_MOST_ROWS = 50_000
_MOST_VOTES = 2**20  # rows x classes that a forest's leaves may hold, before each takes several rows


def fit(data: Dataset, *, key: int = 0) -> FromModels:
    """Fit a random forest, boosted trees and a linear model to `data`, as `sleepjax abstain` does.

    Of more than 50,000 rows a sample is used. The models are told which cells were missing.

    Args:
        key: the seed of the models and of the sample.

    >>> import sleepjax as sj
    >>> train, test = sj.load_dataset("iris", quiet=True).split()
    >>> sj.Abstention(test, 0.1, fit(train)).describe().experts.model.unique().tolist()
    ['forest', 'boosting', 'linear']
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if not isinstance(data, Dataset):
        raise InputError(f"data must be one data set, such as data.split().train, not {data!r:.60}.")
    rng = np.random.default_rng(check_count("key", key, low=0))
    rows = np.sort(rng.permutation(len(data))[:_MOST_ROWS])
    features, targets = data.with_gaps(rows), data.targets[rows]
    present = np.unique(targets)
    if len(present) < 2:
        raise InputError(f"Every row of {data.name} has the same label, so no model can be fitted to it.")
    models = {}
    for name, model in _models(data, len(rows), int(rng.integers(2**31))).items():
        filler = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            models[name] = make_pipeline(filler, StandardScaler(), model).fit(features, targets)
        models[name].fitted_columns_ = data.feature_names
    models["forest"][-1].n_jobs = None  # Threads would add up its trees in a different order each time.
    return FromModels(models, missing="keep", classes=None if data.classes is None else data.classes[present])


def _models(data: Dataset, rows: int, seed: int) -> dict[str, Any]:
    from sklearn import ensemble, linear_model

    boosting = {"early_stopping": False, "random_state": seed}
    if data.classes is None:
        return {
            "forest": ensemble.RandomForestRegressor(
                min_samples_leaf=3, max_features=0.5, n_jobs=-1, random_state=seed
            ),
            "boosting": ensemble.HistGradientBoostingRegressor(**boosting),
            "linear": linear_model.BayesianRidge(),
        }
    classes = len(data.classes)
    leaf = -(-rows * classes // _MOST_VOTES)
    return {
        "forest": ensemble.RandomForestClassifier(min_samples_leaf=leaf, n_jobs=-1, random_state=seed),
        "boosting": ensemble.HistGradientBoostingClassifier(max_iter=min(100, 1 + 600 // classes), **boosting),
        "linear": linear_model.LogisticRegression(max_iter=200),
    }
