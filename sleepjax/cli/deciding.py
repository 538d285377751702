"""What `sleepjax abstain` does for one rule: advise it for a target or a cost, and write its decisions on new rows."""

import csv
import io
import itertools
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sleepjax as sj
from sleepjax.cli.advising import Adviser
from sleepjax.cli.deferring import print_advice
from sleepjax.cli.destinations import result_names, save_bytes
from sleepjax.cli.flags import Loading, Output
from sleepjax.cli.messages import say
from sleepjax.engine.saving.storage import check_destination
from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.panel import Rule
from sleepjax.experts.targets import Target
from sleepjax.io.dataset import Label
from sleepjax.io.encoding import Encoded
from sleepjax.io.files import plural, uncompressed_name
from sleepjax.io.loading import load_new_rows, written_labels
from sleepjax.io.sheet import Column, is_number
from sleepjax.results.table import FORMULA_START

_EXACT = 2**53  # Whole numbers below this are exact as floats.


class NewFile(NamedTuple):
    """Rows to decide on, and where the decisions go.

    Attributes:
        carried: the columns that the models do not read, such as ids, which are written beside the decisions.
        spellings: the labelled file's text for each class that is a number.
        destinations: the names to try for the CSV file.
    """

    rows: Encoded
    carried: list[Column]
    spellings: dict[Label, str]
    destinations: Iterable[Path]
    overwrite: bool

    @staticmethod
    def read(path: Path, data: sj.Dataset, source: str, loading: Loading, output: Output) -> "NewFile":
        """The rows at `path`, read as `data` was from `source`."""
        folder = loading.folder
        encoded, carried = load_new_rows(path, data)
        first = (output.out or Path(f"{uncompressed_name(path).stem}-decisions.csv")).expanduser()
        if first.suffix.lower() != ".csv":
            raise InputError(f"Decisions go to a CSV file, so its name must end in .csv, which {first} does not.")
        for given in (path.expanduser(), (folder or Path()).expanduser() / Path(source).expanduser()):
            if first.exists() and given.exists() and first.samefile(given):
                raise InputError(f"{first} is an input, and is never replaced. Choose another name with --out.")
        destinations = [first] if output.out else result_names(first, ())
        # With --like, the data's schema is that of another file.
        spellings = written_labels(source, folder, data) if loading.like is None else {}
        return NewFile(encoded, carried, spellings, destinations, output.overwrite)

    def write(self, rule: Rule) -> None:
        """Write a line for each row, in the file's order."""
        decisions = rule.decisions(self.rows)
        own = {
            "answer": [self.spellings.get(answer) or _as_text(str(answer)) for answer in decisions["answer"].tolist()],
            "confidence": decisions["confidence"].tolist(),
            "defer": decisions["defer"].tolist(),
        }
        columns: dict[str, Iterable[object]] = {"row": range(1, len(decisions) + 1)}
        for column in self.carried:
            name = _as_text(column.name or f"column {column.position}")
            columns[f"{name} (column {column.position})" if name in columns | own else name] = _cells(column)
        columns |= own
        text = io.StringIO()
        csv.writer(text).writerows(itertools.chain([list(columns)], zip(*columns.values(), strict=True)))
        path = save_bytes(text.getvalue().encode(), self.destinations, self.overwrite)
        deferred = decisions["defer"]
        say(f"Decisions: {path}. Of {plural(len(deferred), 'row')}, defer {deferred.sum():,} ({deferred.mean():.1%}).")
        if self.rows.unfamiliar is not None and (count := int(self.rows.unfamiliar.sum())):
            say(f"That includes {plural(count, 'row')} with a category that the labelled file lacks.")


def check_rule_path(path: Path, overwrite: bool) -> Path:
    """Where a rule may be saved. A name ending in .pkl is no data file's, so no input can be replaced."""
    if path.suffix.lower() != ".pkl":
        raise InputError(f"A rule is saved as a pickle, so its name must end in .pkl, which {path} does not.")
    if (path := check_destination(path)).exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name with --save-rule, or pass --overwrite.")
    return path


def decide(adviser: Adviser, goal: Target | float, new: NewFile | None, rule_path: Path | None) -> None:
    """Print the advice for a target or a cost, write the decisions on any new rows, and save the rule if asked to.

    A guarantee is about the very model that was judged. Without one, the model is fitted again on every row.
    """
    if isinstance(goal, Target):
        rule, advice = adviser.meet(goal)
        say(f"\n{advice}\n{adviser.errors_in_words(rule)}")
    else:
        check_numbers("cost", goal, 0)
        finding, advised = adviser.advise(goal)
        print_advice([finding])
        if advised is None:
            raise InputError("No rule is advised at this cost, so nothing was written.")
        rule = advised
    say(adviser.confidence_in_words())
    if (new or rule_path) and not (isinstance(goal, Target) and goal.max_error is not None):
        rule = adviser.refitted(rule)
    if new:
        new.write(rule)
    if rule_path:
        save_bytes(pickle.dumps(rule), [rule_path], overwrite=True)
        say(f"Rule: {rule_path}. In Python, load it with pickle and call rule.decisions(rows).")


def _cells(column: Column) -> list[str]:
    """A column as text, with an empty cell where it is missing."""
    if column.levels is not None:
        return np.array([*map(_as_text, column.levels), ""], object)[column.values].tolist()
    if np.abs(column.present).max() >= _EXACT:
        raise InputError(f"The numbers in {column} of the new rows are too long to copy exactly. Save them as text.")
    return ["" if np.isnan(value) else np.format_float_positional(value, trim="-") for value in column.values]


def _as_text(cell: str) -> str:
    """The cell, after an apostrophe if a spreadsheet would otherwise run it as a formula.

    >>> [_as_text(cell) for cell in ["=1+1", "-1", "+", "yes"]]
    ["'=1+1", '-1', '+', 'yes']
    """
    return f"'{cell}" if FORMULA_START.match(cell) and len(cell) > 1 and not is_number(cell) else cell
