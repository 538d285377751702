"""Groups of flags. Each field's name is the keyword that it is passed on as."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter, Token

if TYPE_CHECKING:
    from sleepjax.experts.targets import Target


def _whole_number(_: type, tokens: Sequence[Token]) -> int:
    """Takes 1e5 too, but never rounds."""
    text = tokens[0].value
    try:
        return int(text)
    except ValueError:
        if not float(text).is_integer():
            raise ValueError(f"{text} is not a whole number.") from None
        return int(float(text))


def _separator(_: type, tokens: Sequence[Token]) -> str:
    return {"\\t": "\t", "tab": "\t", "space": " "}.get(tokens[0].value, tokens[0].value)


Whole = Parameter(converter=_whole_number)
Several = Parameter(consume_multiple=True)
Switch = Annotated[bool, Parameter(show_default=False)]


class Flags:
    """Base of the groups."""

    def given(self) -> dict[str, Any]:
        """The flags that were set."""
        return {name: value for name, value in vars(self).items() if value is not None}


@Parameter(name="*", group="Output")
@dataclasses.dataclass(frozen=True)
class Output:
    """Where a simulation goes.

    Args:
        out: The result's .nc file, with the figure beside it, or the CSV file of --apply. By default, a name in this
            folder.
        overwrite: Replace a different result or figure of that name.
        shard: I/N runs block I of N of the draws and seeds, for sleepjax merge to join.
        estimate: Only say what time, memory and disk it would take.
    """

    out: Path | None = None
    overwrite: Switch = False
    shard: str | None = None
    estimate: Switch = False


@Parameter(name="*", group="The rule")
@dataclasses.dataclass(frozen=True)
class Goal(Flags):
    """What `abstain` asks of its rule, and where to use it.

    Args:
        max_error: In place of a cost: answer as many rows as possible with at most this share wrong, such as 0.02.
            For regression it limits the mean error, as a share of --scale.
        confidence: The chance that --max-error is kept on new rows; 0.95 by default.
        max_defer: In place of a cost: err least while deferring at most this share of rows.
        miss_cost: The cost of missing the --positive class, or else the rarer of two. A false alarm costs 1.
        person: A column of the answers of the person deferred to. Each of their mistakes is added to the cost.
        apply: A file of new rows. Each one's answer, confidence and whether to defer go to a CSV file.
        save_rule: A .pkl file for the rule with its model, to decide on new rows from Python.
    """

    max_error: float | None = None
    confidence: float | None = None
    max_defer: float | None = None
    miss_cost: float | None = None
    person: str | None = None
    apply: Path | None = None
    save_rule: Path | None = None

    def target(self) -> "Target | None":
        """The limit that stands in place of a cost, if one was given."""
        from sleepjax.experts.targets import Target

        fields = self.max_error, self.max_defer, self.confidence
        return None if fields == (None, None, None) else Target(*fields)


@Parameter(name="*", group="Reading the data")
@dataclasses.dataclass(frozen=True)
class Loading(Flags):
    """The options of `load_dataset`.

    Args:
        like: The training file, whose columns, categories and classes to use. The other flags apply to both.
        label: The label column: a name, a position from 0, first or last.
        positive: A label to set against all the others.
        task: What the labels are, if not what they look like.
        drop: Columns to leave out.
        keep: Columns that are features, even if they look like ids.
        categorical: Columns that hold categories, even if they look like numbers.
        categories: A feature for each category (the default), or one numbered column.
        missing: Fill missing cells (the default), drop their rows, or refuse them.
        totals: What to do with rows at the ends that look like totals or averages.
        folder: Where to find the file, or the paper's nine data sets by name.
        sep: The character between cells, or tab, or space for any white space.
        decimal: The decimal mark, a point or a comma.
        header: Whether the first row holds column names.
        skip: Lines to pass over at the top.
        encoding: The text encoding, if it is not UTF-8.
        spellings: What to do with texts that differ only in letter case or a final period.
    """

    like: str | None = None
    label: str | None = None
    positive: str | None = None
    task: Literal["binary", "multiclass", "regression"] | None = None
    drop: Annotated[list[str] | None, Several] = None
    keep: Annotated[list[str] | None, Several] = None
    categorical: Annotated[list[str] | None, Several] = None
    categories: Literal["one-hot", "codes"] | None = None
    missing: Literal["fill", "drop", "error"] | None = None
    totals: Literal["drop", "keep"] | None = None
    folder: Path | None = None
    sep: Annotated[str | None, Parameter(converter=_separator)] = None
    decimal: str | None = None
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    skip: Annotated[int | None, Whole] = None
    encoding: str | None = None
    spellings: Literal["merge", "keep"] | None = None


@Parameter(name="*", group="The figure")
@dataclasses.dataclass(frozen=True)
class Drawing(Flags):
    """The options of `sj.plot`.

    Args:
        y: A variable, or a rate such as fraction_abstained. By default regret, or what suits the problem.
        x: t, an axis or a second variable. By default t, or an axis if the sweep is large.
        kind: Means, or the final values of single runs.
        band: Around the mean: its interval (the default), quantiles or the deviation of the runs, or none.
        level: The band's confidence or share of runs; 0.95 by default.
        hue: The axis shown as colours.
        row: The axis that runs down the panels.
        col: The axis that runs across them.
        wrap: The number of panels side by side.
        logx: A logarithmic x axis.
        logy: A logarithmic y axis.
        sharey: One y range for all panels.
        title: Text above the panels.
        xlabel: The name of the x axis.
        ylabel: The name of the y axis.
    """

    y: Annotated[str | None, Parameter(name=["--y", "-y"])] = None
    x: Annotated[str | None, Parameter(name=["--x", "-x"])] = None
    kind: Literal["curve", "distribution"] | None = None
    band: Literal["interval", "quantile", "sd", "none"] | None = None
    level: float | None = None
    hue: str | None = None
    row: str | None = None
    col: str | None = None
    wrap: Annotated[int | None, Whole] = None
    logx: Annotated[bool | None, Parameter(negative="--no-logx")] = None
    logy: bool | None = None
    sharey: Annotated[bool | None, Parameter(negative="--no-sharey")] = None
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
