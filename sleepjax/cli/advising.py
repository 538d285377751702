"""The advice of `sleepjax abstain`: models are fitted on one part of a data set, and a rule is chosen on the rest.

It is checked on the file's last rows, in case they are in time order. Costs and losses are in the user's units here,
in which a mistake or a false alarm costs 1. The environment's are those divided by `Adviser.unit`.
"""

import dataclasses
from functools import cached_property
from typing import NamedTuple

import numpy as np

import sleepjax as sj
from sleepjax.cli.messages import say
from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.baselines import CONSTANT, Advice, Baselines, Trial, got_worse, significantly_higher
from sleepjax.experts.forecast import Forecast, Loss
from sleepjax.experts.leakage import lateness, sorted_by_class
from sleepjax.experts.models import MAX_FITTED_ROWS
from sleepjax.experts.panel import Expert, Rule, thresholds_at
from sleepjax.experts.targets import CONFIDENCE, Target

ADVISED = "advised rule"
_FEWEST_ROWS = 10  # in each part
_LATE_SHARE = 0.2  # of the rows, on which the advice is checked
_UNCHECKED = "\n  There are too few rows to check this on the file's last ones."


def share_to_fit(rows: int, target: Target | None) -> float:
    """The share of the rows that models are fitted on by default.

    Judging m rows costs a guarantee a margin of about 1 / sqrt(m max_error), and costs the models m / rows of what they
    could learn from. The sum of the two is least where m is about (rows^2 / max_error)^(1/3).
    """
    if target is None or target.max_error is None:
        return 0.5
    fitted = min(rows - 1.5 * (rows**2 / target.max_error) ** (1 / 3), MAX_FITTED_ROWS)
    return max(0.5, fitted / rows)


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
        scale = loss.scale if train.classes is None else None
        env = sj.Abstention(test, None, sj.experts.fit(train, key=key), loss=loss.matrix, scale=scale)
        if train.classes is None:
            guess = np.median(train.targets)
        else:
            counts = np.bincount(train.targets, minlength=len(train.classes))
            guess = counts.argmax() if loss.matrix is None else (counts @ loss.matrix).argmin()
        guess_losses = loss.of("A guess", Forecast(np.full(len(test), guess)), test.targets, test.classes)
        return Evaluation(env, Baselines(env.table(), ordered), guess_losses)


class LateCheck(NamedTuple):
    """How rules that were made without the last rows did on earlier ones, and on those."""

    earlier: Trial
    later: Trial
    guess_losses: np.ndarray
    paid: np.ndarray | float  # for deferring


class Adviser:
    """Advice on one data set, for any cost or target. Models are fitted when they are first needed.

    Attributes:
        unit: the cost of the worst mistake.
        hidden_cost: (rows,) what the `answers` of the person who is deferred to lose, if there are any.
    """

    def __init__(
        self,
        data: sj.Dataset,
        train: float,
        scale: float | None,
        ordered: bool,
        key: int,
        miss_cost: float | None = None,
        answers: np.ndarray | None = None,
    ) -> None:
        self.data = data
        self.ordered = ordered
        self.key = key
        self.scale = scale
        self.split = data.split(train, key, shuffle=not ordered)
        if min(map(len, self.split)) < _FEWEST_ROWS:
            raise InputError(
                f"{data.name} has {len(data):,} rows, but fitting and evaluating need {_FEWEST_ROWS} each."
            )
        if ordered and sorted_by_class(data):
            raise InputError(f"{data.name} is sorted by its label, so its rows are not in time order. Omit --replay.")
        self.unit = 1.0 if miss_cost is None else max(1.0, miss_cost)
        matrix = None if miss_cost is None else _mistake_costs(data, miss_cost) / self.unit
        self.loss = Loss.on(self.split.test, matrix, scale)
        self.hidden_cost = None
        if answers is not None:
            losses = self.loss.of("The person", Forecast(answers), data.targets, data.classes)
            self.hidden_cost = losses.astype(np.float32)
        self._verdicts: dict[float, tuple[Advice, str]] = {}

    @cached_property
    def evaluation(self) -> Evaluation:
        train, test = self.split
        fitted = min(len(train), MAX_FITTED_ROWS)
        say(f"Fitting a forest, boosted trees and a linear model to {fitted:,} rows, to be judged on {len(test):,}.")
        return Evaluation.of(train, test, self.loss, self.ordered, self.key)

    def hidden_cost_on(self, part: sj.Dataset) -> np.ndarray | float:
        """What deferring loses beyond its cost, on each row of a part of the data."""
        return 0.0 if self.hidden_cost is None else self.hidden_cost[part.rows]

    def losses(self, cost: float) -> dict[str, float]:
        """The mean loss of each fixed rule and of the advised one, as a share of `unit`."""
        losses = self.evaluation.baselines.losses(cost / self.unit, self.hidden_cost_on(self.split.test))
        losses[CONSTANT] = self.evaluation.guess_losses
        advice, _ = self._verdict(cost)
        advised = advice.rival_loss if advice.loss is None else sum(advice.loss) / 2
        return {name: float(values.mean()) for name, values in losses.items()} | {ADVISED: advised}

    def advised(self, cost: float) -> Expert | None:
        """The model and threshold for a cost, unless no skill is shown."""
        advice, _ = self._verdict(cost)
        return (
            None if advice.loss is None else self.evaluation.baselines.best_threshold(self._paid(cost, self.split.test))
        )

    def advise(self, cost: float) -> str:
        """The advice in words."""
        advice, caveat = self._verdict(cost)
        expert = self.advised(cost)
        if expert is None or advice.loss is None:
            rival_loss = advice.rival_loss * self.unit
            return f"no skill shown. Nothing clearly beats '{advice.rival}', which loses {rival_loss:.4f}.{caveat}"
        low, high = (bound * self.unit for bound in advice.loss)
        middle, reach = (low + high) / 2, (high - low) / 2
        digits = max(4, 1 - int(np.floor(np.log10(reach))))
        return (
            f"{self._rule_in_words(expert)}; expect to lose {middle:.{digits}f} +/- {reach:.{digits}f} a row.{caveat}"
        )

    def meet(self, target: Target) -> tuple[Expert, str]:
        """The model and threshold for a target, and the advice in words.

        A guarantee that the file's last rows contradict is refused.
        """
        expert = target.choose(self.evaluation.baselines)
        caveat = self._check_target(expert, target)
        if target.max_error is None:
            assert target.max_defer is not None
            return expert, f"To defer at most {_percent(target.max_defer)}: {self._rule_in_words(expert)}.{caveat}"
        if self.data.classes is None:
            limit = f"a mean error of at most {self._amount(target.max_error)}, counting none above {self._amount(1)}"
        else:
            limit = f"at most {_percent(target.max_error)} wrong answers"
        return expert, (
            f"For {limit}: {self._rule_in_words(expert)}.\n  That limit holds with "
            f"{_percent(target.confidence or CONFIDENCE)} confidence, on new rows like these.{caveat}"
        )

    def rule(self, expert: Expert, refit: bool) -> Rule:
        """The expert as a rule for new rows. With `refit`, its threshold goes on a model that has seen every row."""
        env = self.evaluation.env
        if refit and len(self.split.train) < MAX_FITTED_ROWS:
            say(f"Fitting the models again to {min(len(self.data), MAX_FITTED_ROWS):,} rows, with the same threshold.")
            experts = dataclasses.replace(sj.experts.fit(self.data, key=self.key), allow_repeats=True)
            env = dataclasses.replace(env, experts=experts)
        panel = env.table().panel
        assert panel is not None
        return Rule(panel, expert)

    def errors_in_words(self, expert: Expert) -> str:
        """How an expert erred where it answered the judged rows, and how any person did where it deferred."""
        words = self._own_errors(expert)
        deferred = ~self.evaluation.baselines.accepted(expert)
        if self.hidden_cost is not None and deferred.any():
            lost = self.unit * self.hidden_cost[self.split.test.rows][deferred].mean()
            words += f"\n  The person's mistakes lost {lost:.4f} a row on the {deferred.sum():,} that it deferred."
        return words

    def confidence_in_words(self) -> str:
        if self.data.classes is None:
            return (
                "The standard deviation is a model's own, or that between the models, in the label's units. "
                f"An error of {self._amount(1)} or more loses 1."
            )
        if self.loss.matrix is None:
            return "Confidence is the top probability less the second."
        missed = self.data.classes.tolist()[_missed_class(self.data)]
        return (
            f"A miss is a true {missed!r} that is answered wrongly. Confidence is 1 less the answer's expected cost, "
            "as a share of the worst mistake's."
        )

    def _own_errors(self, expert: Expert) -> str:
        """For each class, or in the labels' units."""
        baselines, test = self.evaluation.baselines, self.split.test
        answered = baselines.accepted(expert)
        if test.classes is None:
            errors = np.abs(baselines.predictions[expert.predictor] - test.targets)[answered]
            return f"  Its {len(errors):,} answers on the judged rows were off by {errors.mean():.4g} on average."
        wrong = answered & baselines.mistakes(expert.predictor)
        heading = (
            f"  Wrong among its answers on the judged rows: {_out_of(wrong.sum(), answered.sum())}. By true class:"
        )
        names = [repr(label) for label in test.classes.tolist()]
        width = max(map(len, names))
        counts = (np.bincount(test.targets[rows], minlength=len(names)) for rows in (wrong, answered, ~answered))
        lines = [
            f"    {name:{width}}  {_out_of(mistaken, given)} wrong, {deferred:,} deferred"
            for name, mistaken, given, deferred in zip(names, *counts, strict=True)
        ]
        return "\n".join([heading, *lines])

    def _paid(self, cost: float, part: sj.Dataset) -> np.ndarray | float:
        """All that deferring loses on each row. A threshold reads only the confidence, so it foresees none of that."""
        return cost / self.unit + self.hidden_cost_on(part)

    def _verdict(self, cost: float) -> tuple[Advice, str]:
        """The advice and any caveat. It goes by the last rows alone if those were clearly worse."""
        if cost not in self._verdicts:
            self._verdicts[cost] = self._judge(cost)
        return self._verdicts[cost]

    def _judge(self, cost: float) -> tuple[Advice, str]:
        paid = self._paid(cost, self.split.test)
        trial = self.evaluation.baselines.cross_validate_repeatedly(paid)
        advice = Advice.of(trial, paid, self.evaluation.guess_losses, self.ordered)
        if advice.loss is None:
            return advice, ""
        check = self._check_ordered(trial, paid) if self.ordered else self._check_shuffled(cost)
        if check is None:
            return advice, _UNCHECKED
        # Skill has been shown once already, so two standard errors are enough here.
        late_advice = Advice.of(check.later, check.paid, check.guess_losses, ordered=True, standard_errors=2)
        if got_worse(check.earlier, check.later) and late_advice.is_more_cautious_than(advice):
            return late_advice, f"\n  {self._explain(check)}"
        return advice, ""

    def _check_target(self, expert: Expert, target: Target) -> str:
        """A caveat, if a threshold that defers as often did clearly worse on the last rows."""
        count = round(_LATE_SHARE * len(self.split.test))
        checked = (self.evaluation, len(self.split.test) - count) if self.ordered else self._refitted
        if checked is None or (self.ordered and count < _FEWEST_ROWS):
            return _UNCHECKED
        (_, baselines, _), early_count = checked
        share = 1 - self.evaluation.baselines.accepted(expert).mean()
        (threshold,) = thresholds_at(baselines.confidences[expert.predictor][:early_count], [share])
        answered = baselines.accepted(expert._replace(threshold=threshold))
        is_late = np.arange(len(answered)) >= early_count
        earlier, later = (baselines.mistakes(expert.predictor)[answered & rows] for rows in (~is_late, is_late))
        found = f"A rule like it, tried on the last {is_late.sum():,} rows,"
        if len(later) and significantly_higher(later, earlier) and later.mean() > (target.max_error or 0):
            found += f" erred by {self._amount(later.mean())}, against {self._amount(earlier.mean())} on earlier rows."
            if target.max_error is not None:
                raise InputError(f"No rule can be promised to keep that limit. {found}\n  {self._cause}")
            return f"\n  {found}\n  {self._cause}"
        if significantly_higher(~answered[is_late], ~answered[~is_late]):
            return f"\n  {found} deferred {1 - answered[is_late].mean():.1%} of them.\n  {self._cause}"
        return ""

    def _check_ordered(self, trial: Trial, paid: np.ndarray | float) -> LateCheck | None:
        """A trial of ordered rows went forward only, so its own end serves."""
        count = round(_LATE_SHARE * len(self.split.test))
        if count < _FEWEST_ROWS:
            return None
        return LateCheck(trial.part(slice(-count)), trial.part(slice(-count, None)), self.evaluation.guess_losses, paid)

    def _check_shuffled(self, cost: float) -> LateCheck | None:
        """The models have seen some of the last rows, so others are fitted without them."""
        if self._refitted is None:
            return None
        (env, baselines, guess_losses), early_count = self._refitted
        rows, paid = np.arange(len(guess_losses)), self._paid(cost, env.data)
        later = baselines.trial(paid, baselines.best_threshold(paid, rows < early_count), rows[early_count:])
        return LateCheck(baselines.cross_validate(paid, among=early_count), later, guess_losses, paid)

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

    def _rule_in_words(self, expert: Expert) -> str:
        deferred = 1 - self.evaluation.baselines.accepted(expert).mean()
        return f"predict with {expert.name}. That defers {deferred:.1%} of rows"

    def _amount(self, error: float) -> str:
        """A share of wrong answers, or a regression's loss in the labels' units."""
        return f"{error * self.loss.scale:.4g}" if self.data.classes is None else f"{error:.1%}"

    def _explain(self, check: LateCheck) -> str:
        earlier, later, *_ = check
        lost, lost_before, erred, erred_before = (
            self.unit * losses.mean() for losses in (later.losses, earlier.losses, later.errors, earlier.errors)
        )
        return (
            f"This goes by the last {len(later.rows):,} rows. A rule made without them deferred "
            f"{1 - later.accepted.mean():.1%} of them and lost {lost:.4f},\n  against {lost_before:.4f} on earlier "
            f"rows; without deferring, {erred:.4f} against {erred_before:.4f}.\n  {self._cause}"
        )

    @property
    def _cause(self) -> str:
        if self.ordered:
            return "The rows change over time, so later ones may be worse still."
        return (
            "Rows drift or resemble their neighbours, so figures from shuffled rows flatter.\n  "
            "If they are in time order, use --replay. If their order means nothing, shuffle the file."
        )


def _mistake_costs(data: sj.Dataset, miss_cost: float) -> np.ndarray:
    """The matrix in which a miss costs this, and a false alarm 1."""
    if data.task != "binary":
        hint = "" if data.classes is None else " Name the one that can be missed with --positive."
        raise InputError(f"--miss-cost needs two classes, but {data.name} is a {data.task} task.{hint}")
    if check_numbers("--miss-cost", miss_cost) <= 0:
        raise InputError(f"--miss-cost must be above 0, not {miss_cost:g}.")
    matrix = 1 - np.eye(2)
    matrix[_missed_class(data)] *= miss_cost
    return matrix


def _missed_class(data: sj.Dataset) -> int:
    """The positive class if one was named, and otherwise the rarer."""
    return int(data.positive is not None or data.targets.mean() <= 0.5)


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _out_of(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / total:.1%})" if total else "0 of 0"
