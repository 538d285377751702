"""The tables that results are summarised in, and their export to CSV and LaTeX."""

import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sleepjax.errors import InputError, check_choice
from sleepjax.results.statistics import HIGH, LOW, MEAN

LATEX_ESCAPES = str.maketrans(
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
FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@]")


class Table(pd.DataFrame):
    """A DataFrame whose text stays text in CSV and LaTeX. Selections and pivots of it are tables too."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    @property
    def _constructor_sliced(self) -> type["Column"]:
        return Column

    def __repr__(self) -> str:
        # pandas would fit a terminal by hiding the middle columns, which hold the estimates.
        with pd.option_context("display.max_columns", 30, "display.width", 160):
            return super().__repr__()

    def to_csv(self, path_or_buf: Any = None, **options: Any) -> str | None:
        """As in pandas, but without row numbers, and with a ' before text that a spreadsheet would run as a formula."""
        safe = pd.DataFrame(self).rename(index=_inert, columns=_inert)
        safe = safe.rename_axis(index=[*map(_inert, safe.index.names)], columns=[*map(_inert, safe.columns.names)])
        for position, dtype in enumerate(safe.dtypes):
            if not pd.api.types.is_numeric_dtype(dtype):
                safe.isetitem(position, safe.iloc[:, position].map(_inert))
        if options.get("columns") is not None:
            options["columns"] = [*map(_inert, options["columns"])]
        return safe.to_csv(path_or_buf, **{"index": self._has_row_labels()} | options)

    def to_latex(
        self,
        buf: Any = None,
        *,
        columns: Sequence[str] | None = None,
        index: bool | None = None,
        float_format: str | Callable[[float], str] | None = None,
        na_rep: str = "--",
        caption: str | None = None,
        label: str | None = None,
    ) -> str | None:
        """A `booktabs` tabular with every cell and heading escaped.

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
        body = [_latex_column(column, float_format, na_rep) for _, column in frame.items()]
        headings = [map(_escape, frame.columns.get_level_values(level)) for level in range(frame.columns.nlevels)]
        alignment = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in frame.dtypes)
        head, rows = ([" & ".join(row) + r" \\" for row in part] for part in (headings, zip(*body, strict=True)))
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *head, r"\midrule", *rows, r"\bottomrule"]
        lines.append(r"\end{tabular}")
        if extras := [rf"\{name}{{{text}}}" for name, text in (("caption", caption), ("label", label)) if text]:
            lines = [r"\begin{table}", r"\centering", *extras, *lines, r"\end{table}"]
        text = "\n".join(lines) + "\n"
        if buf is None:
            return text
        if hasattr(buf, "write"):
            buf.write(text)
        else:
            Path(buf).expanduser().write_text(text, encoding="utf-8")
        return None

    def _has_row_labels(self) -> bool:
        return self.index.name is not None or not pd.api.types.is_integer_dtype(self.index.dtype)


class Column(pd.Series):
    """A Series that exports as its `Table` does. Pivots and groupings pass through one."""

    @property
    def _constructor(self) -> type["Column"]:
        return Column

    @property
    def _constructor_expanddim(self) -> type[Table]:
        return Table

    def to_csv(self, *args: Any, **options: Any) -> str | None:
        """See `Table.to_csv`."""
        return self.to_frame().to_csv(*args, **options)

    def to_latex(self, *args: Any, **options: Any) -> str | None:
        """See `Table.to_latex`."""
        return self.to_frame().to_latex(*args, **options)


def tabulate(columns: Mapping[str, xr.DataArray], result: xr.Dataset, level: float) -> Table:
    """One row for each point of `columns`, led by its coordinates."""
    first = next(iter(columns.values()))
    check_column_names(columns, first)
    names = sorted(dict.fromkeys([*first.dims, *first.coords]), key=lambda name: (name != "learner", name == "t"))
    fields = {name: first[name] for name in names} | dict(columns)
    table = Table({name: field.variable.set_dims(first.sizes).values.ravel() for name, field in fields.items()})
    table.attrs = {"level": level} | {name: result.attrs[name] for name in ("comparator",) if name in result.attrs}
    return table


def check_column_names(names: Iterable[str], data: xr.Dataset | xr.DataArray) -> None:
    """Refuse an axis that a column of the table would overwrite."""
    for name in names:
        if name in data.coords or name in data.dims:
            raise InputError(f"The axis {name!r} has the name of a column. Change it with result.rename({name}=...).")


def interval_columns(name: str, statistics: xr.Dataset) -> dict[str, xr.DataArray]:
    """The columns for an estimate and the ends of its interval."""
    return {name: statistics[MEAN], f"{name}_low": statistics[LOW], f"{name}_high": statistics[HIGH]}


def _inert(cell: Any) -> Any:
    return "'" + cell if isinstance(cell, str) and FORMULA_START.match(cell) else cell


def _escape(text: Any) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(str(text).split()).translate(LATEX_ESCAPES))


def _significant(value: float) -> str:
    if not 1e-5 <= abs(value) < 1e15:
        return f"{value:.4g}"
    return f"{value:.{max(0, 3 - int(np.floor(np.log10(abs(value)))))}f}"


def _latex_column(column: pd.Series, float_format: str | Callable[[float], str] | None, na_rep: str) -> list[str]:
    def is_float(cell: Any) -> bool:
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
            text = float_format % cell if isinstance(float_format, str) else float_format(cell)
            return re.sub("^-", "$-$", _escape(text))
        return _escape(cell)

    return [written(cell) for cell in cells]
