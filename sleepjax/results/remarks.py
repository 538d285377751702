"""What tables and figures say beside their numbers: which runs were censored, and what an interval is over."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from sleepjax.errors import first_few
from sleepjax.io.files import plural
from sleepjax.results.selection import RUN_DIMS, Quantity, has_stopping_times, lacks_stopping_times

# By the words that `simulate` keeps in the attribute `rounds` of the coordinate `seed`.
_ROUNDS = {
    "fresh": "Each run has fresh losses.",
    "given": "Every run meets the same fixed data, so they cover only the simulation's coin flips, such as the "
    "learners', and not the chance in the rows.",
    "shuffled": "Runs shuffle one fixed data set, so they cover its order and the simulation's coin flips, and not "
    "new data.",
    "resampled": "Runs resample one fixed data set, so they speak of those rows, and not of new data.",
}


def censored_runs(last: xr.Dataset, chosen: Quantity) -> xr.DataArray:
    """At each point of the final values, how many runs had not stopped, so that `chosen` is not yet their last word."""
    if not has_stopping_times(last) or not chosen.awaits_stop:
        return xr.DataArray(0)
    unstopped = xr.ufuncs.isinf(last["stopping_time"])
    return unstopped.sum([dim for dim in RUN_DIMS if dim in unstopped.dims])


def cap_of(*counts: xr.DataArray) -> str:
    """The cap, in words, at the points where these `counts` have censored runs."""
    if "t" not in counts[0].coords:
        return "the cap"
    caps = np.unique(np.concatenate([one["t"].broadcast_like(one).values[one.values > 0] for one in counts]))
    if len(caps) == 1:
        return f"the cap of {caps[0]:,} rounds"
    return f"caps of {caps[0]:,} to {caps[-1]:,} rounds"


def censoring_note(counts: xr.DataArray, chosen: Quantity) -> str:
    """A sentence on the `censored_runs` of each learner, or "" if there are none."""
    if not counts.any():
        return ""
    labels = counts["learner"].values.ravel() if "learner" in counts.coords else [""]
    parts = []
    for position, label in enumerate(labels):
        own = counts.isel(learner=position, missing_dims="ignore")
        if own.any():
            parts.append(count_text(own) + (f" of {label}" if label else ""))
    is_time = "stopping_time" in chosen.inputs
    meaning = "Such a mean is known only from below" if is_time else "They count as they stood at the cap"
    return f"Censored, still running at {cap_of(counts)}: {first_few(parts, 8)}. {meaning}."


def uncounted_note(result: xr.Dataset) -> str:
    """A sentence if runs may be censored, but `result` does not say which, as when it is a single variable."""
    return "Some runs may be censored. Keep stopping_time to count them." if lacks_stopping_times(result) else ""


def count_text(counts: xr.DataArray) -> str:
    """Such as "3 runs", or "up to 3 runs" if they differ from point to point."""
    most = plural(int(counts.max()), "run")
    return f"up to {most}" if counts.min() < counts.max() else most


def rounds_text(last: xr.Dataset) -> str:
    """When the final values were read, such as "after 1,000 rounds"."""
    rounds = np.unique(last["t"])
    if len(rounds) > 1:
        return "at each horizon"
    return f"after {'at most ' if has_stopping_times(last) else ''}{rounds[0]:,} rounds"


def kinds_of_rounds(result: xr.Dataset) -> Sequence[str]:
    """How runs come by their rounds: some of the keys of `_ROUNDS`, or none if the result does not say."""
    words = result["seed"].attrs.get("rounds", "").split() if "seed" in result.coords else []
    return [word for word in _ROUNDS if word in words]


def interval_note(result: xr.Dataset) -> str:
    """What differs between the runs behind an interval, or "" if there is one run or they have no labels."""
    draws, seeds = (result.sizes.get(dim, 1) for dim in RUN_DIMS)
    if draws * seeds == 1 or not any(dim in result.coords for dim in RUN_DIMS):
        return ""
    over = f"{draws:,} draws of the instance" if draws > 1 else f"{seeds:,} seeds on one instance"
    sentences = [_ROUNDS[kind] for kind in kinds_of_rounds(result)]
    if len(sentences) > 1:
        sentences = ["What varies differs from point to point.", " Or: ".join(sentences)]
    return " ".join([f"Intervals are over {over}.", *sentences])
