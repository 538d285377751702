"""`latex_table`, which sets a result as a paper's table, and the LaTeX that `ResultTable.to_latex` shares with it."""

import itertools
import math
import os
import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import xarray as xr

from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.protocol.tex import Tex
from sleepjax.results.labels import coordinate_values, fold_learner_axes, setting_text
from sleepjax.results.remarks import (
    censored_runs,
    censoring_note,
    interval_note,
    kinds_of_rounds,
    rounds_text,
    uncounted_note,
)
from sleepjax.results.selection import Quantity, as_result, axes_of, default_variable, final, quantity, with_learners
from sleepjax.results.statistics import (
    CENSORED,
    HEAVY_TAIL,
    HIGH,
    LOW,
    MEAN,
    NAN_RUNS,
    RUNS,
    check_level,
    over_runs,
    tails,
)

Target = str | os.PathLike[str] | TextIO
Fields = dict[Hashable, np.ndarray]  # MEAN, LOW, HIGH and so on, each of shape (learners, columns) or (learners,)

MAX_COLUMNS = 64
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's closing \\, a bare [ or * would be read as that command's argument.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_MARKS = {HEAVY_TAIL: r"$^\dagger$", NAN_RUNS: r"$^\ddagger$", CENSORED: r"$^\S$"}


def latex_table(
    result: xr.Dataset,
    variable: str | None = None,
    *,
    level: float = 0.95,
    sides: bool = False,
    decimals: int | None = None,
    best: str | None = "auto",
    caption: str | None = None,
    label: str | None = None,
    save: str | os.PathLike[str] | None = None,
) -> str:
    r"""A `booktabs` table of final means: a row for each learner, and a column for each point of the problem's axes.

    A cell is the mean, plus or minus the wider side of `summary`'s interval. The best mean of each column is bold. A
    dagger marks one that rests on a few runs, and a double dagger one that leaves out runs that are NaN, which is never
    bold. Nor is one with runs that had not stopped at the cap: it has a section sign, and a stopping time is then given
    as a lower bound. A line under the table names the runs, the level and the comparator.
    Labels and the caption are escaped, unless they were given as `sj.tex`.

    Args:
        result: a result of `simulate`, or a selection from one.
        variable: as for `summary`.
        level: the interval's confidence.
        sides: give each side of the interval, as a superscript and a subscript.
        decimals: by default, enough for two digits of a column's narrowest interval.
        best: `"min"`, `"max"`, or `None` for no bold. By default it is the variable's own: a `Metric`'s `best`, the
            most for `optimal_plays`, `correct` and `coverage`, and no bold for pulls, observations or a diagnostic.
        caption: puts the tabular in a `table` environment, as does `label`, the name for `\ref`.
        save: a file to write, such as `"regret.tex"`.

    >>> result = xr.Dataset({"regret": (("learner", "seed"), [[9.0, 10, 11], [29, 30, 31]])}, {"learner": ["A", "B"]})
    >>> print(*latex_table(result).splitlines()[4:6], sep="\n")
    A & {\boldmath$10.0 \pm 2.5$} \\
    B & $30.0 \pm 2.5$ \\
    """
    check_choice("best", best, ("auto", "min", "max", None))
    decimals = None if decimals is None else check_count("decimals", decimals, 0, 15)
    result = with_learners(as_result(result))
    level = check_level(level)
    chosen = quantity(result, default_variable(result) if variable is None else variable)
    best = chosen.best if best == "auto" else best
    unfolded = final(chosen.source(result))
    last, _ = fold_learner_axes(unfolded, escape)
    names = coordinate_values(last, "learner")
    axes = [name for name in axes_of(last) if name != "learner"]
    if (count := math.prod(last.sizes[name] for name in axes)) > MAX_COLUMNS:
        raise InputError(
            f"This table would have {count:,} columns, along {axes}; the limit is {MAX_COLUMNS}. "
            "Choose some with result.sel."
        )
    values = chosen.of(last)
    statistics = over_runs(values, level, is_share=chosen.is_share).assign(tails(values))
    statistics[HEAVY_TAIL] &= not chosen.is_share
    statistics[CENSORED] = censored_runs(last, chosen)
    sizes = {name: last.sizes[name] for name in ("learner", *axes)}
    fields = {name: field.variable.set_dims(sizes).values.reshape(len(names), -1) for name, field in statistics.items()}
    columns = [
        _column_cells({name: field[:, n] for name, field in fields.items()}, sides, decimals, best, chosen)
        for n in range(count)
    ]
    body = [row(cells) for cells in zip(map(escape, names), *columns, strict=True)]
    if sides:
        body = [line + r" \addlinespace[3pt]" for line in body]
    foot = _footnote(result, unfolded, fields, chosen, level)
    caption = caption and escape(caption)
    text = tabular("l" + "r" * count, _head(last, axes, chosen.label), body, caption, label, foot)
    if save is not None:
        write(text, save)
    return text


def _head(data: xr.Dataset, axes: list[str], title: str) -> list[str]:
    """A line of headings for each axis, each spanning the values of the axes after it."""
    lines, groups = [], 1
    for depth, name in enumerate(axes[:-1], 1):
        span = math.prod(data.sizes[later] for later in axes[depth:])
        texts = _headings(data, name) * groups
        groups = len(texts)
        lines.append(row(["", *(rf"\multicolumn{{{span}}}{{c}}{{{text}}}" for text in texts)]))
        lines.append("".join(rf"\cmidrule(lr){{{2 + n * span}-{1 + (n + 1) * span}}}" for n in range(groups)))
    innermost = _headings(data, axes[-1]) * groups if axes else [escape(title)]
    return [*lines, row(["Learner", *innermost])]


def _headings(data: xr.Dataset, name: str) -> list[str]:
    return [escape(setting_text(name, value)) for value in coordinate_values(data, name)]


def _column_cells(column: Fields, sides: bool, decimals: int | None, best: str | None, chosen: Quantity) -> list[str]:
    means = column[MEAN]
    below, above = means - column[LOW], column[HIGH] - means
    margins = np.maximum(below, above)
    known = means[np.isfinite(means)]
    places = max(itertools.starmap(_decimals_for, zip(means, margins, strict=True))) if decimals is None else decimals
    winner = getattr(known, best)() if best and len(known) > 1 else None

    def number(value: float) -> str:
        return f"{value:z,.{places}f}".replace(",", "{,}")

    def cell(n: int) -> str:
        if not np.isfinite(means[n]):
            return {np.inf: r"$\infty$", -np.inf: r"$-\infty$"}.get(means[n], "--")
        interval = f"^{{+{number(above[n])}}}_{{-{number(below[n])}}}" if sides else rf" \pm {number(margins[n])}"
        is_censored = column[CENSORED][n] > 0
        bound = r"\geq " if is_censored and chosen.is_capped else ""
        text = f"${bound}{number(means[n])}{interval if np.isfinite(margins[n]) else ''}$"
        text = rf"{{\boldmath{text}}}" if means[n] == winner and not (column[NAN_RUNS][n] or is_censored) else text
        marks = "".join(mark for field, mark in _MARKS.items() if column[field][n])
        return rf"{text}\rlap{{{marks}}}" if marks else text

    return [cell(n) for n in range(len(means))]


def _decimals_for(mean: float, margin: float) -> int:
    """The decimals that show two digits of the interval, but no more than four of the mean."""
    wanted = []
    for size, digits in ((abs(mean), 4), (margin, 2)):
        if 0 < size < np.inf:
            wanted.append(digits - 1 - math.floor(math.log10(size)))
    return int(np.clip(min(wanted, default=0), 0, 8))


def _footnote(result: xr.Dataset, last: xr.Dataset, fields: Fields, chosen: Quantity, level: float) -> str:
    runs = fields[RUNS][fields[RUNS] > 0]
    if not len(runs):
        raise InputError(f"There is nothing to put in a table: {chosen.label} has no value.")
    counts = " to ".join(dict.fromkeys(f"{count:,}" for count in (runs.min(), runs.max())))
    when = f" {rounds_text(last)}" if "t" in last.coords else ""
    what = "one run" if runs.max() == 1 else f"means of {counts} runs"
    if np.isfinite(fields[LOW]).any():
        what += f", with {100 * level:g}% intervals"
    sentences = [f"{chosen.label}{when}: {what}."]
    if "regret" in chosen.inputs and result.attrs.get("comparator"):
        sentences.append(f"Comparator: {result.attrs['comparator']}.")
    meanings = {
        HEAVY_TAIL: "The mean rests on a few runs.",
        NAN_RUNS: f"The mean leaves out runs that are NaN: up to {fields[NAN_RUNS].max():,}.",
        CENSORED: censoring_note(censored_runs(last, chosen), chosen),
    }
    sentences += [Tex(mark + escape(meanings[field])) for field, mark in _MARKS.items() if fields[field].any()]
    is_fixed_data = set(kinds_of_rounds(result)) - {"fresh"}
    sentences += [uncounted_note(result), interval_note(result) if is_fixed_data else ""]
    return " ".join(escape(sentence) for sentence in sentences if sentence)


def escape(text: object) -> str:
    """LaTeX that prints `text`, or `text` itself if it was given as `sj.tex`."""
    if isinstance(text, Tex):
        return text
    return re.sub("-(?=-)", "-{}", re.sub(r"\s+", " ", str(text)).translate(_ESCAPES))


def row(cells: Iterable[str]) -> str:
    """One line of a tabular."""
    return re.sub(r"^(?=[\[*])", "{}", " & ".join(cells)) + r" \\"


def tabular(
    alignment: str, head: Sequence[str], body: Sequence[str], caption: str | None, label: str | None, foot: str = ""
) -> str:
    """A tabular from finished lines, above a `foot` in small print. A caption or a label puts it in a `table`."""
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *head, r"\midrule", *body, r"\bottomrule"]
    lines.append(r"\end{tabular}")
    if foot:
        lines.append(rf"\par\smallskip{{\footnotesize {foot}\par}}")
    if extras := [rf"\{name}{{{text}}}" for name, text in (("caption", caption), ("label", label)) if text]:
        lines = [r"\begin{table}", r"\centering", *extras, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def write(text: str, target: Target) -> None:
    """Write to an open file or a path, whose missing folders are made."""
    if hasattr(target, "write"):
        target.write(text)
    else:
        path = Path(target).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
