"""What `sleepjax abstain` does for one rule: advise it for a target or a cost, and write its decisions on new rows."""

import csv
import io
import itertools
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


def decide(adviser: Adviser, goal: Target | float, new: NewFile | None) -> None:
    """Print the advice for a target or a cost, and write the decisions on any new rows.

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
            raise InputError("No rule is advised at this cost, so no decisions were written.")
        rule = advised
    say(adviser.confidence_in_words())
    if new is not None:
        new.write(rule if isinstance(goal, Target) and goal.max_error is not None else adviser.refitted(rule))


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
