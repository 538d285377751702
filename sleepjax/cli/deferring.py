"""What `sleepjax abstain` does by default: fit models on one part of a data set, and say when to defer on the rest.

The advice is a rule and what it should lose, checked on the file's last rows in case they are in time order. It is kept
with the baselines in the result's attribute `baselines`, so that `sleepjax plot` shows them too.
"""

import json
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import numpy as np
import xarray as xr

import sleepjax as sj
from sleepjax.cli.messages import say
from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.baselines import CONSTANT, CROSS_VALIDATED, Advice, Baselines, Trial, got_worse
from sleepjax.experts.forecast import Forecast, Loss
from sleepjax.experts.leakage import lateness, sorted_by_class
from sleepjax.protocol.axes import Axis

_FEWEST_ROWS = 10  # in each part
_LATE_SHARE = 0.2  # of the rows, on which the advice is checked
_NOT_DRAWN = (CROSS_VALIDATED, CONSTANT)


class Finding(TypedDict):
    """What is saved for one cost: each fixed rule's mean loss, and the advice in words."""

    cost: float
    losses: dict[str, float]
    advice: str


class Evaluation(NamedTuple):
    """Models that were fitted on some rows, evaluated on others.

    Attributes:
        guess_losses: what the best single guess for the fitted rows loses on each evaluated one.
    """

    env: sj.Abstention
    baselines: Baselines
    guess_losses: np.ndarray

    @staticmethod
    def of(train: sj.Dataset, test: sj.Dataset, loss: Loss, ordered: bool, key: int) -> "Evaluation":
        env = sj.Abstention(test, 0.0, sj.experts.fit(train, key=key), scale=None if loss.binary else loss.scale)
        guess = np.median(train.targets) if train.classes is None else np.bincount(train.targets).argmax()
        guess_losses = loss.of("A guess", Forecast(np.full(len(test), guess)), test.targets, test.classes)
        return Evaluation(env, Baselines(env.table(), ordered), guess_losses)


class LateCheck(NamedTuple):
    """How rules that were made without the last rows did on earlier ones, and on those."""

    earlier: Trial
    later: Trial
    guess_losses: np.ndarray


class Adviser:
    """Advice on one data set, at any cost. Models are fitted when they are first needed."""

    def __init__(self, data: sj.Dataset, train: float, scale: float | None, ordered: bool, key: int) -> None:
        self.data = data
        self.ordered = ordered
        self.key = key
        self.split = data.split(train, key, shuffle=not ordered)
        if min(map(len, self.split)) < _FEWEST_ROWS:
            raise InputError(
                f"{data.name} has {len(data):,} rows, but fitting and evaluating need {_FEWEST_ROWS} each."
            )
        if ordered and sorted_by_class(data):
            raise InputError(f"{data.name} is sorted by its label, so its rows are not in time order. Omit --replay.")
        self.loss = Loss.on(self.split.test, None, scale)

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation.of(self.split.train, self.split.test, self.loss, self.ordered, self.key)

    def losses(self, cost: float) -> dict[str, float]:
        """The mean loss of each fixed rule."""
        losses = self.evaluation.baselines.losses(cost) | {CONSTANT: self.evaluation.guess_losses}
        return {name: float(values.mean()) for name, values in losses.items()}

    def advise(self, cost: float) -> str:
        """The advice in words. It goes by the last rows alone if those were clearly worse."""
        trial = self.evaluation.baselines.cross_validate_repeatedly(cost)
        advice = Advice.of(trial, cost, self.evaluation.guess_losses, self.ordered)
        if advice.loss is None:
            return self._in_words(advice, cost)
        check = self._check_ordered(trial) if self.ordered else self._check_shuffled(cost)
        if check is None:
            return f"{self._in_words(advice, cost)}\n  There are too few rows to check this on the file's last ones."
        # Skill has been shown once already, so two standard errors are enough here.
        late_advice = Advice.of(check.later, cost, check.guess_losses, ordered=True, standard_errors=2)
        if got_worse(check.earlier, check.later) and late_advice.is_more_cautious_than(advice):
            return f"{self._in_words(late_advice, cost)}\n  {self._explain(check)}"
        return self._in_words(advice, cost)

    def _check_ordered(self, trial: Trial) -> LateCheck | None:
        """A trial of ordered rows went forward only, so its own end serves."""
        count = round(_LATE_SHARE * len(self.split.test))
        if count < _FEWEST_ROWS:
            return None
        return LateCheck(trial.part(slice(-count)), trial.part(slice(-count, None)), self.evaluation.guess_losses)

    def _check_shuffled(self, cost: float) -> LateCheck | None:
        """The models have seen some of the last rows, so others are fitted without them."""
        if self._refitted is None:
            return None
        (_, baselines, guess_losses), early_count = self._refitted
        rows = np.arange(len(guess_losses))
        later = baselines.trial(cost, baselines.best_threshold(cost, rows < early_count), rows[early_count:])
        return LateCheck(baselines.cross_validate(cost, among=early_count), later, guess_losses)

    @cached_property
    def _refitted(self) -> tuple[Evaluation, int] | None:
        """Models fitted without the last rows, and how many early rows precede those in their evaluation."""
        how_late = lateness(self.data, self.key)
        is_late = how_late > 1 - _LATE_SHARE
        fitted, early = (part.rows[~is_late[part.rows]] for part in self.split if part.rows is not None)
        late = np.argsort(how_late)[np.count_nonzero(~is_late) :]
        if min(len(fitted), len(early), len(late)) < _FEWEST_ROWS or np.ptp(self.data.targets[fitted]) == 0:
            return None
        say(f"Fitting them again without the last {len(late):,} rows, to check the advice on those.")
        train = self.data._part("train", fitted, "early")
        test = self.data._part("test", np.append(early, late), "checked")
        return Evaluation.of(train, test, self.loss, False, self.key), len(early)

    def _in_words(self, advice: Advice, cost: float) -> str:
        if advice.loss is None:
            return f"no skill shown. Nothing clearly beats '{advice.rival}', which loses {advice.rival_loss:.4f}."
        baselines = self.evaluation.baselines
        best = baselines.best_threshold(cost)
        middle = (advice.loss.low + advice.loss.high) / 2
        reach = (advice.loss.high - advice.loss.low) / 2
        digits = max(4, 1 - int(np.floor(np.log10(reach))))
        return (
            f"predict with {best.name}. That defers {1 - baselines.accepted(best).mean():.1%} of rows; "
            f"expect to lose {middle:.{digits}f} +/- {reach:.{digits}f} a row."
        )

    def _explain(self, check: LateCheck) -> str:
        earlier, later, _ = check
        found = (
            f"This goes by the last {len(later.rows):,} rows. A rule made without them deferred "
            f"{1 - later.accepted.mean():.1%} of them and lost {later.losses.mean():.4f},\n  against "
            f"{earlier.losses.mean():.4f} on earlier rows; without deferring, {later.errors.mean():.4f} against "
            f"{earlier.errors.mean():.4f}.\n  "
        )
        if self.ordered:
            return found + "The rows change over time, so later ones may be worse still."
        return found + (
            "Rows drift or resemble their neighbours, so the shuffled figures above flatter.\n  "
            "If they are in time order, use --replay. If their order means nothing, shuffle the file."
        )


def arguments(
    data: sj.Dataset, costs: Axis, train: float, scale: float | None, in_order: bool, key: int, horizon: int | None
) -> dict[str, Any]:
    """The environment, horizon and attributes for `simulate`."""
    check_numbers("cost", costs.values, 0)
    adviser = Adviser(data, train, scale, in_order, key)
    fitted, test = adviser.split
    if horizon is not None and horizon > len(test):
        raise InputError(f"--horizon is {horizon:,}, but each run meets the {len(test):,} held-out rows only once.")
    say(f"Fitting a forest, boosted trees and a linear model to {len(fitted):,} rows, to be judged on {len(test):,}.")
    findings = [Finding(cost=cost, losses=adviser.losses(cost), advice=adviser.advise(cost)) for cost in costs.values]
    experts = adviser.evaluation.env.experts
    return {
        "env": sj.Abstention(test, costs, experts, scale=scale, order="given" if in_order else "shuffled"),
        "horizon": len(test) if horizon is None else horizon,
        "attrs": {"baselines": json.dumps([str(adviser.loss), *findings])},
    }


def saved_baselines(result: xr.Dataset) -> tuple[str, list[Finding]] | None:
    """The loss in words, and what was found at each of the result's costs; or None for any other experiment."""
    if "baselines" not in result.attrs or "cost" not in result.dims:
        return None
    try:
        loss, *findings = json.loads(result.attrs["baselines"])
        by_cost = {finding["cost"]: finding for finding in findings}
        return loss, [by_cost[cost] for cost in result["cost"].values.tolist()]
    except (ValueError, TypeError, KeyError):  # A user's own attribute of that name.
        return None


def as_bounds(findings: list[Finding]) -> dict[str, xr.DataArray]:
    """The fixed rules' losses by cost, as the `bounds=` of a figure."""
    coords = {"cost": [finding["cost"] for finding in findings]}
    names = [name for name in findings[0]["losses"] if name not in _NOT_DRAWN]
    return {name: xr.DataArray([finding["losses"][name] for finding in findings], coords) for name in names}


def print_comparison(result: xr.Dataset, loss: str, findings: list[Finding]) -> None:
    """The learners beside the fixed rules at each cost, and what to do about it."""
    table = sj.summary(result, "loss_per_round")
    width = max(len(str(name)) for name in [*table["learner"], *findings[0]["losses"]])
    for finding in findings:
        heading = f"cost {finding['cost']:g}".ljust(width) + "  loss/row  abstained"
        print(f"\n{heading}\n{'-' * len(heading)}")
        for row in table[table["cost"] == finding["cost"]].itertuples():
            print(f"{row.learner:{width}}  {row.loss_per_round:8.4f}  {row.fraction_abstained:9.1%}")
        for name, mean in finding["losses"].items():
            print(f"{name:{width}}  {mean:8.4f}")
    print(
        f"\nLearners: means of {int(table['runs'].max()):,} passes over {int(table['t'].max()):,} held-out rows, with "
        f"a label only after predicting; {loss}.\nThe other rules use every label, and their best model. Hindsight "
        "flatters them, so the advice does not go by it.\n"
    )
    for finding in findings:
        print(f"At cost {finding['cost']:g}: {finding['advice']}")
    print("+/- is a 95% interval for new rows like these.")
    print("Confidence is the top probability less the second, or for regression 1 over a standard deviation.")
