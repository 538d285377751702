"""`sleepjax abstain --person`: a column that holds the answers of the person to whom rows are deferred."""

from typing import Any

import numpy as np
import pandas as pd

import sleepjax as sj
from sleepjax.errors import InputError
from sleepjax.io.dataset import encode_targets


def load_with_answers(source: str, column: str, options: dict[str, Any]) -> tuple[sj.Dataset, np.ndarray]:
    """The data without that column, and the person's answer to each row, encoded like its `targets`."""
    without: dict[str, Any] = {"drop": [*options.get("drop", ()), column]}
    data = sj.load_dataset(source, **options | without)
    task = "regression" if data.classes is None else "multiclass"
    reading: dict[str, Any] = {"label": column, "task": task, "like": None, "positive": None, "quiet": True}
    given = sj.load_dataset(source, **options | reading)
    places = pd.Index(given.index).get_indexer(pd.Index(data.index))
    if unanswered := np.count_nonzero(places < 0):
        raise InputError(
            f"{column!r} is empty in {unanswered:,} of {len(data):,} rows. --person needs an answer for every row, "
            "since those that were answered may be easier or harder than the rest."
        )
    answers = given.labels[places]
    if data.classes is not None and (unknown := set(answers.tolist()) - set(data.labels.tolist())):
        raise InputError(f"{column!r} must hold answers that are labels, but no row's label is {min(unknown)!r}.")
    return data, encode_targets(answers, data.classes, data.positive)
