"""What can be read from a result by name: its variables, and the rates that follow from them."""

import dataclasses
from collections.abc import Callable

import xarray as xr

from sleepjax.errors import InputError, unknown_name
from sleepjax.protocol.problem import DIRECTIONS

TOTALS = {
    "regret": "Regret",
    "loss": "Cumulative loss",
    "abstained": "Rounds abstained",
    "expert_regret": "Regret against the best expert",
    "pulls": "Pulls",
    "observations": "Observations",
}
# Which way is better. Of pulls, observations and diagnostics, neither is.
BEST = dict.fromkeys(("regret", "loss", "abstained", "expert_regret"), "min") | {"optimal_plays": "max"}


@dataclasses.dataclass(frozen=True)
class Quantity:
    """A number for each run: `formula` of the variables and coordinates named in `inputs`.

    `best` is "min" if less is better, "max" if more is, and None if that is not known.
    """

    label: str
    inputs: tuple[str, ...]
    formula: Callable[..., xr.DataArray] = lambda values: values
    best: str | None = None

    @property
    def is_rate(self) -> bool:
        """Whether it is measured per round."""
        return "t" in self.inputs

    def of(self, result: xr.Dataset) -> xr.DataArray:
        """Its values in float64."""
        return self.formula(*(result[name].astype(float) for name in self.inputs))

    def source(self, result: xr.Dataset) -> xr.Dataset:
        """`result` without the variables and dimensions that play no part, apart from those that mark the horizon."""
        return result[[name for name in result.data_vars if name in (*self.inputs, "loss", "regret")]]


def _per_round(total: xr.DataArray, t: xr.DataArray) -> xr.DataArray:
    return total / t


def _error(loss: xr.DataArray, abstained: xr.DataArray, t: xr.DataArray, cost: xr.DataArray) -> xr.DataArray:
    """The mean loss on the rounds with a prediction. NaN for a run that has made none."""
    return (loss - cost * abstained) / (t - abstained).where(abstained < t)


RATES = {
    f"{name}_per_round": Quantity(f"{label} per round", (name, "t"), _per_round, BEST.get(name))
    for name, label in TOTALS.items()
} | {
    "loss_per_round": Quantity("Loss per round", ("loss", "t"), _per_round, "min"),
    "fraction_abstained": Quantity("Fraction abstained", ("abstained", "t"), _per_round, "min"),
    "coverage": Quantity("Coverage", ("abstained", "t"), lambda abstained, t: 1 - abstained / t, "max"),
    "error": Quantity("Error when predicting", ("loss", "abstained", "t", "cost"), _error, "min"),
}


def quantities(result: xr.Dataset) -> dict[str, Quantity]:
    """Everything that `result` can give, by name."""
    recorded = {str(name): _recorded(str(name), values) for name, values in result.data_vars.items()}
    rates = {name: rate for name, rate in RATES.items() if all(part in result.variables for part in rate.inputs)}
    return recorded | {name: rate for name, rate in rates.items() if name not in recorded}


def _recorded(name: str, values: xr.DataArray) -> Quantity:
    # Arithmetic may hand a metric's attributes on to another variable, of which they need not be true.
    is_own = values.attrs.get("metric", name) == name and values.attrs.get("best") in DIRECTIONS
    best = values.attrs["best"] if is_own else BEST.get(name)
    return Quantity(TOTALS.get(name, name.replace("_", " ").capitalize()), (name,), best=best)


def quantity(result: xr.Dataset, name: str) -> Quantity:
    """The quantity called `name`, or an error that says why `result` cannot give it."""
    known = quantities(result)
    if isinstance(name, str) and name in known:
        return known[name]
    if isinstance(name, str) and name in RATES:
        missing = " and ".join(repr(part) for part in RATES[name].inputs if part not in result.variables)
        raise InputError(f"{name!r} needs {missing}, which this result does not have.")
    raise unknown_name("variable", name, known)
