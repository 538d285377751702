"""The advice of `sleepjax abstain`: models are fitted on one part of a data set, and a rule is chosen on the rest.

It is checked on the file's last rows, in case they are in time order. Costs and losses are in the user's units here,
in which a mistake or a false alarm costs 1. The environment's are those divided by `Adviser.unit`.
"""

import dataclasses
from functools import cached_property
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

import sleepjax as sj
from sleepjax.cli.messages import say
from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.baselines import CONSTANT, SHUFFLES, Advice, Baselines, Trial, significantly_higher
from sleepjax.experts.forecast import Forecast, Loss
from sleepjax.experts.leakage import lateness, sorted_by_class
from sleepjax.experts.models import MAX_FITTED_ROWS
from sleepjax.experts.panel import Rule, thresholds_at
from sleepjax.experts.targets import CONFIDENCE, Target
from sleepjax.io.dataset import part_of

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

    @property
    def hidden_cost(self) -> np.ndarray | float:
        """What deferring loses beyond its cost. A threshold reads only the confidence, so it foresees none of that."""
        return 0.0 if self.env.hidden_cost is None else np.asarray(self.env.hidden_cost)


class Finding(TypedDict):
    """What is saved for one cost: each fixed rule's mean loss, the advice in words, and that rule's errors.

    The cost and the losses are shares of the worst mistake, as in the result. `given_cost` is in the user's units.
    """

    cost: float
    given_cost: NotRequired[float]
    losses: dict[str, float]
    advice: str
    errors: NotRequired[str]


class Adviser:
    """Advice on one data set, for any cost or target. Models are fitted when they are first needed.

    Attributes:
        unit: the cost of the worst mistake.
        person_losses: (rows,) what the `answers` of the person who is deferred to lose; None without any.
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
        self.person_losses = None if answers is None else self.loss.of("The person", Forecast(answers), data.targets)

    @cached_property
    def evaluation(self) -> Evaluation:
        train, test = self.split
        fitted = min(len(train), MAX_FITTED_ROWS)
        say(f"Fitting a forest, boosted trees and a linear model to {fitted:,} rows, to be judged on {len(test):,}.")
        return self._evaluate(train, test)

    def advise(self, cost: float) -> tuple[Finding, Rule | None]:
        """What is found at a cost, and the advised model and threshold unless no skill is shown."""
        _, baselines, guess_losses = evaluation = self.evaluation
        advice, caveat = self._judge(cost)
        by_rule = baselines.losses(cost / self.unit, evaluation.hidden_cost) | {CONSTANT: guess_losses}
        losses = {name: float(values.mean()) for name, values in by_rule.items()}
        losses[ADVISED] = advice.rival_loss if advice.loss is None else sum(advice.loss) / 2
        finding = Finding(cost=cost / self.unit, given_cost=cost, losses=losses, advice="")
        if advice.loss is None:
            rival = f"'{advice.rival}', which loses {advice.rival_loss * self.unit:.4f}"
            finding["advice"] = f"no skill shown. Nothing clearly beats {rival}.{caveat}"
            return finding, None
        rule = baselines.best_threshold(cost / self.unit + evaluation.hidden_cost)
        low, high = (bound * self.unit for bound in advice.loss)
        middle, reach = (low + high) / 2, (high - low) / 2
        digits = max(4, 1 - int(np.floor(np.log10(reach))))
        expected = f"{middle:.{digits}f} +/- {reach:.{digits}f}"
        finding["advice"] = f"{self._rule_in_words(rule)}; expect to lose {expected} a row.{caveat}"
        finding["errors"] = self.errors_in_words(rule)
        return finding, rule

    def meet(self, target: Target) -> tuple[Rule, str]:
        """The model and threshold for a target, and the advice in words.

        A guarantee that the file's last rows contradict is refused.
        """
        baselines = self.evaluation.baselines
        try:
            rule = target.choose(baselines)
        except InputError as error:
            if len(self.split.test) >= 0.45 * len(self.data):
                raise
            raise InputError(f"{error} With --train 0.5, half of the rows are judged.") from None
        caveat = self._check_target(rule, target)
        if target.max_error is None:
            assert target.max_defer is not None
            return rule, f"To defer at most {_percent(target.max_defer)}: {self._rule_in_words(rule)}.{caveat}"
        if self.data.classes is None:
            limit = f"a mean error of at most {self._amount(target.max_error)}, counting none above {self._amount(1)}"
        else:
            limit = f"at most {_percent(target.max_error)} wrong answers"
        return rule, (
            f"For {limit}: {self._rule_in_words(rule)}.\n  That limit holds with "
            f"{_percent(target.confidence or CONFIDENCE)} confidence, on new rows like these.{caveat}"
        )

    def refitted(self, rule: Rule) -> Rule:
        """The rule's threshold, on a model that has seen every row."""
        if len(self.split.train) >= MAX_FITTED_ROWS:
            return rule
        say(f"Fitting the models again to {min(len(self.data), MAX_FITTED_ROWS):,} rows, with the same threshold.")
        experts = dataclasses.replace(sj.experts.fit(self.data, key=self.key), allow_repeats=True)
        panel = dataclasses.replace(self.evaluation.env, experts=experts).table().panel
        return panel.rule(rule.name, rule.predictor, rule.threshold)

    def errors_in_words(self, rule: Rule) -> str:
        """How a rule erred where it answered the judged rows, and how any person did where it deferred."""
        words = self._own_errors(rule)
        deferred = ~self.evaluation.baselines.accepted(rule)
        if self.person_losses is not None and deferred.any():
            lost = self.unit * self.person_losses[self.split.test.rows][deferred].mean(dtype=np.float32)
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

    def _own_errors(self, rule: Rule) -> str:
        """For each class, or in the labels' units."""
        baselines, test = self.evaluation.baselines, self.split.test
        answered = baselines.accepted(rule)
        if test.classes is None:
            errors = np.abs(baselines.predictions[rule.predictor] - test.targets)[answered]
            return f"  Its {len(errors):,} answers on the judged rows were off by {errors.mean():.4g} on average."
        wrong = answered & baselines.mistakes(rule.predictor)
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

    def _evaluate(self, train: sj.Dataset, test: sj.Dataset) -> Evaluation:
        loss = self.loss
        if train.classes is None:
            scale, guess = loss.scale, np.median(train.targets)
        else:
            counts = np.bincount(train.targets, minlength=len(train.classes))
            scale, guess = None, counts.argmax() if loss.matrix is None else (counts @ loss.matrix).argmin()
        hidden_cost = None if self.person_losses is None else self.person_losses[test.rows]
        experts = sj.experts.fit(train, key=self.key)
        env = sj.Abstention(test, None, experts, loss=loss.matrix, scale=scale, hidden_cost=hidden_cost)
        guess_losses = loss.of("A guess", Forecast(np.full(len(test), guess)), test.targets)
        return Evaluation(env, Baselines(env.table(), self.ordered), guess_losses)

    def _judge(self, cost: float) -> tuple[Advice, str]:
        """The advice and any caveat. It goes by the last rows alone if those were clearly worse."""
        paid = cost / self.unit + self.evaluation.hidden_cost
        trial = self.evaluation.baselines.cross_validate(paid, shuffles=SHUFFLES)
        advice = Advice.of(trial, self.evaluation.guess_losses, self.ordered)
        if advice.loss is None:
            return advice, ""
        if self._late_check is None:
            return advice, _UNCHECKED
        check, early_count = self._late_check
        if self.ordered:  # The trial went forward only, so its own end serves.
            earlier, later = trial.part(trial.rows < early_count), trial.part(trial.rows >= early_count)
        else:
            rows, paid = np.arange(len(check.env.data)), cost / self.unit + check.hidden_cost
            rule = check.baselines.best_threshold(paid, rows < early_count)
            earlier = check.baselines.cross_validate(paid, among=early_count)
            later = check.baselines.trial(paid, rule, rows[early_count:])
        if significantly_higher(later.losses, earlier.losses) or significantly_higher(later.errors, earlier.errors):
            # Skill has been shown once already, so two standard errors are enough here.
            late_advice = Advice.of(later, check.guess_losses, ordered=True, standard_errors=2)
            if late_advice.loss is None or late_advice.loss[1] > advice.loss[1]:
                return late_advice, f"\n  {self._explain(earlier, later)}"
        return advice, ""

    def _check_target(self, rule: Rule, target: Target) -> str:
        """A caveat, if a threshold that defers as often did clearly worse on the last rows."""
        if self._late_check is None:
            return _UNCHECKED
        (_, baselines, _), early_count = self._late_check
        share = 1 - self.evaluation.baselines.accepted(rule).mean()
        (threshold,) = thresholds_at(baselines.confidences[rule.predictor][:early_count], [share])
        answered = baselines.accepted(dataclasses.replace(rule, threshold=threshold))
        is_late = np.arange(len(answered)) >= early_count
        earlier, later = (baselines.mistakes(rule.predictor)[answered & rows] for rows in (~is_late, is_late))
        found = f"A rule like it, tried on the last {is_late.sum():,} rows,"
        if len(later) and significantly_higher(later, earlier) and later.mean() > (target.max_error or 0):
            found += f" erred by {self._amount(later.mean())}, against {self._amount(earlier.mean())} on earlier rows."
            if target.max_error is not None:
                raise InputError(f"No rule can be promised to keep that limit. {found}\n  {self._cause}")
            return f"\n  {found}\n  {self._cause}"
        if significantly_higher(~answered[is_late], ~answered[~is_late]):
            return f"\n  {found} deferred {1 - answered[is_late].mean():.1%} of them.\n  {self._cause}"
        return ""

    @cached_property
    def _late_check(self) -> tuple[Evaluation, int] | None:
        """Models that have not seen the last rows, and how many early rows precede those in their evaluation."""
        if self.ordered:
            count = round(_LATE_SHARE * len(self.split.test))
            return None if count < _FEWEST_ROWS else (self.evaluation, len(self.split.test) - count)
        how_late = lateness(self.data, self.key)
        is_late = how_late > 1 - _LATE_SHARE
        fitted, early = (part.rows[~is_late[part.rows]] for part in self.split if part.rows is not None)
        late = np.argsort(how_late)[np.count_nonzero(~is_late) :]
        if min(len(fitted), len(early), len(late)) < _FEWEST_ROWS or np.ptp(self.data.targets[fitted]) == 0:
            return None
        say(f"Fitting them again without the last {len(late):,} rows, to check the advice on those.")
        train = part_of(self.data, "train", fitted, "early")
        test = part_of(self.data, "test", np.append(early, late), "checked")
        return self._evaluate(train, test), len(early)

    def _rule_in_words(self, rule: Rule) -> str:
        deferred = 1 - self.evaluation.baselines.accepted(rule).mean()
        return f"predict with {rule.name}. That defers {deferred:.1%} of rows"

    def _amount(self, error: float) -> str:
        """A share of wrong answers, or a regression's loss in the labels' units."""
        return f"{error * self.loss.scale:.4g}" if self.data.classes is None else f"{error:.1%}"

    def _explain(self, earlier: Trial, later: Trial) -> str:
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
