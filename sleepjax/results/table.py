"""The tables that results are summarised in, and their export to CSV and LaTeX."""

import html
import numbers
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from sleepjax.errors import InputError, check_choice, first_few
from sleepjax.protocol.tex import Tex
from sleepjax.results import latex
from sleepjax.results.labels import learner_notes, tex_values, unused_axes
from sleepjax.results.remarks import interval_note, kinds_of_rounds, uncounted_note
from sleepjax.results.statistics import HIGH, LOW, MEAN

CAVEATS = ("nan_runs", "censored", "uncounted")  # the remarks that go wherever a table's numbers do
CENSORED_COLUMNS = ("censored", "baseline_censored")
FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@]")


class ResultTable(pd.DataFrame):
    """A DataFrame whose text stays text in CSV and LaTeX. Selections and pivots of it are tables too."""

    @property
    def _constructor(self) -> type["ResultTable"]:
        return ResultTable

    @property
    def _constructor_sliced(self) -> type["ResultColumn"]:
        return ResultColumn

    def __repr__(self) -> str:
        # pandas would fit a terminal by hiding the middle columns, which hold the estimates.
        with pd.option_context("display.max_columns", 30, "display.width", 160):
            return "\n".join([super().__repr__(), *self._remarks(*CAVEATS, "interval")])

    def _repr_html_(self) -> str | None:
        text = super()._repr_html_()
        remarks = self._remarks(*CAVEATS, "interval")
        return text and text + "".join(f"<p>{html.escape(remark)}</p>" for remark in remarks)

    def _remarks(self, *names: str) -> list[str]:
        """The sentences under the table. They are kept in `attrs`, since a pivot drops columns such as `nan_runs`."""
        return [self.attrs[name] for name in names if name in self.attrs]

    def pivot(self, **options: Any) -> Self:
        """As in pandas, which would drop the sentences under the table."""
        return super().pivot(**options).__finalize__(self)

    def to_csv(self, path_or_buf: latex.Target | None = None, **options: Any) -> str | None:
        """As in pandas, but without row numbers, and with a ' before text that a spreadsheet would run as a formula."""
        written = self.columns if options.get("columns") is None else pd.Index(options["columns"])
        if "censored" in self.attrs and not written.get_level_values(0).isin(CENSORED_COLUMNS).any():
            warnings.warn(f"This CSV lacks the column `censored`. {self.attrs['censored']}", stacklevel=2)
        safe = pd.DataFrame(self).rename(index=_quote_formula, columns=_quote_formula)
        safe = safe.rename_axis(
            index=[*map(_quote_formula, safe.index.names)], columns=[*map(_quote_formula, safe.columns.names)]
        )
        for position, dtype in enumerate(safe.dtypes):
            if not pd.api.types.is_numeric_dtype(dtype):
                safe.isetitem(position, safe.iloc[:, position].map(_quote_formula))
        if options.get("columns") is not None:
            options["columns"] = [*map(_quote_formula, options["columns"])]
        return safe.to_csv(path_or_buf, **{"index": self._has_row_labels()} | options)

    def to_latex(
        self,
        buf: latex.Target | None = None,
        *,
        columns: Sequence[str] | None = None,
        index: bool | None = None,
        float_format: str | Callable[[float], str] | None = None,
        na_rep: str = "--",
        caption: str | None = None,
        label: str | None = None,
    ) -> str | None:
        """A `booktabs` tabular with every cell and heading escaped, but for labels that were given as `sj.tex`.

        Args:
            buf: a path or an open file. Without one the text is returned.
            columns: the columns to write; all by default.
            index: whether to write the row labels; by default, unless they are row numbers.
            float_format: such as `"%.2f"`, or a function. Four significant digits by default.
            na_rep: stands for a missing value. Like `caption` and `label`, it is LaTeX and is written as given.
            caption: puts the tabular in a `table` environment, as does `label`.
        """
        for name in columns or ():
            check_choice("column", name, self.columns)
        frame = self if columns is None else self[list(columns)]
        if self._has_row_labels() if index is None else index:
            frame = frame.reset_index(allow_duplicates=True)
        marked = self.attrs.get("tex", ())

        def escape(text: object) -> str:
            return latex.escape(Tex(text) if isinstance(text, str) and text in marked else text).strip()

        cells = [_latex_column(column, float_format, na_rep, escape) for _, column in frame.items()]
        head = [latex.row(map(escape, frame.columns.get_level_values(n))) for n in range(frame.columns.nlevels)]
        alignment = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in frame.dtypes)
        # A pivot or a choice of columns drops the notes, which a reader of the table still needs.
        shown = {*frame.columns.to_frame().to_numpy().ravel(), *map(str, frame.to_numpy().ravel())}
        notes = {
            name: note for name, note in self.attrs.get("notes", {}).items() if name in shown and note not in shown
        }
        said = [f"{escape(name)}: {escape(note)}." for name, note in notes.items()]
        foot = " ".join([*said, *map(escape, self._remarks(*CAVEATS))])
        text = latex.tabular(alignment, head, [*map(latex.row, zip(*cells, strict=True))], caption, label, foot)
        if buf is None:
            return text
        latex.write(text, buf)
        return None

    def _has_row_labels(self) -> bool:
        return self.index.name is not None or not pd.api.types.is_integer_dtype(self.index.dtype)


class ResultColumn(pd.Series):
    """A Series that exports as its `ResultTable` does. Pivots and groupings pass through one."""

    @property
    def _constructor(self) -> type["ResultColumn"]:
        return ResultColumn

    @property
    def _constructor_expanddim(self) -> type[ResultTable]:
        return ResultTable

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.to_frame()._remarks(*CAVEATS)])

    def to_csv(self, *args: Any, **options: Any) -> str | None:
        """See `ResultTable.to_csv`."""
        return self.to_frame().to_csv(*args, **options)

    def to_latex(self, *args: Any, **options: Any) -> str | None:
        """See `ResultTable.to_latex`."""
        return self.to_frame().to_latex(*args, **options)


def tabulate(
    columns: Mapping[str, xr.DataArray],
    result: xr.Dataset,
    level: float,
    who: Sequence[str] = ("learner",),
    best: str | None = None,
    censoring: str = "",
) -> ResultTable:
    """One row for each point of `columns`, led by its coordinates. Those in `who` name the row's learners.

    A learner gets one row, with a blank, for all the values of an axis that does not apply to it. The column
    `nan_runs` is kept only if there are any, and those of censored runs only with a remark on their `censoring`.
    """
    columns = {name: values for name, values in columns.items() if name != "nan_runs" or values.any()}
    columns = {name: values for name, values in columns.items() if name not in CENSORED_COLUMNS or censoring}
    first = next(iter(columns.values()))
    check_column_names(columns, first)
    who = [name for name in who if name in first.coords]
    names = sorted(dict.fromkeys([*who, *first.dims, *first.coords]), key=lambda name: name == "t")
    fields = {name: first[name] for name in names} | dict(columns)
    table = ResultTable({name: field.variable.set_dims(first.sizes).values.ravel() for name, field in fields.items()})
    if who:
        table = _without_repeats(table, xr.Dataset(columns), who)
    notes = learner_notes(result)
    for name in who:
        if table[name].isin(list(notes)).any():
            heading = "note" if name == "learner" else f"{name}_note"
            check_column_names([heading], first)
            table[heading] = [notes.get(label, "") for label in table[name]]
    marked = [text for name in result.coords for text in tex_values(result, str(name))]
    attrs = {"comparator": result.attrs.get("comparator"), "notes": notes, "tex": marked, "best": best}
    attrs |= {"censored": censoring, "uncounted": uncounted_note(result), "interval": interval_note(result)}
    if attrs["interval"] and kinds_of_rounds(result) == ["given"]:  # A column, so that a CSV says it too.
        table["interval_over"] = "coin flips, not rows"
    if "nan_runs" in columns:
        names = table.loc[table["nan_runs"] > 0, who].astype(str).to_numpy().tolist()
        whose = first_few(list(dict.fromkeys(map(" against ".join, names))), 8)
        note = f"Means leave out runs that are NaN: up to {table['nan_runs'].max():,}"
        attrs["nan_runs"] = f"{note}, for {whose}." if whose else f"{note}."
    table.attrs = {"level": level} | {name: value for name, value in attrs.items() if value}
    return table


def _without_repeats(table: ResultTable, estimates: xr.Dataset, who: Sequence[str]) -> ResultTable:
    """Keep a learner's first row along each axis that does not apply to it, and blank that axis there."""
    sizes = next(iter(estimates.values())).sizes
    positions = dict(zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), len(table)), strict=True))
    unused = unused_axes(estimates, list(zip(*(estimates[name].values.ravel() for name in who), strict=True)))
    is_repeat = np.zeros(len(table), bool)
    learner_of_row = positions.get("learner", np.zeros(len(table), int))
    for name in set().union(*unused):
        is_unused = np.array([name in axes for axes in unused])[learner_of_row]
        is_repeat |= is_unused & (positions.get(name, 0) > 0)
        column = table[name]
        table[name] = (column.astype(object) if column.dtype == bool else column).where(~is_unused)
    return table[~is_repeat].reset_index(drop=True)


def check_column_names(names: Iterable[str], data: xr.Dataset | xr.DataArray) -> None:
    """Refuse an axis that a column of the table would overwrite."""
    for name in names:
        if name in data.coords or name in data.dims:
            raise InputError(f"The axis {name!r} has the name of a column. Change it with result.rename({name}=...).")


def interval_columns(name: str, statistics: xr.Dataset) -> dict[str, xr.DataArray]:
    """The columns for an estimate and the ends of its interval."""
    return {name: statistics[MEAN], f"{name}_low": statistics[LOW], f"{name}_high": statistics[HIGH]}


def _quote_formula(cell: object) -> object:
    """`cell`, after a ' if a spreadsheet would run it as a formula."""
    return "'" + cell if isinstance(cell, str) and FORMULA_START.match(cell) else cell


def _significant(value: float) -> str:
    """Four significant digits, without an exponent unless the value is extreme."""
    if not 1e-5 <= abs(value) < 1e15:
        return f"{value:.4g}"
    return f"{value:.{max(0, 3 - int(np.floor(np.log10(abs(value)))))}f}"


def _latex_column(
    column: pd.Series, float_format: str | Callable[[float], str] | None, na_rep: str, escape: Callable[[object], str]
) -> list[str]:
    def is_float(cell: object) -> bool:
        return isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral)

    cells = column.to_numpy()
    if float_format is None:
        # Settings such as 0.05 or 0.10001 are written in full, so that distinct rows stay distinct.
        is_short = all(type(cell)(f"{cell:g}") == cell for cell in cells if is_float(cell) and np.isfinite(cell))
        float_format = "%g" if is_short else _significant

    def written(cell: Any) -> str:
        if pd.isna(cell) is True:
            return na_rep
        if is_float(cell):
            if np.isinf(cell):
                return r"$\infty$" if cell > 0 else r"$-\infty$"
            text = float_format % cell if isinstance(float_format, str) else float_format(cell)
            return re.sub("^-", "$-$", escape(text))
        return escape(cell)

    return [written(cell) for cell in cells]
