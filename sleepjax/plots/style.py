"""How figures look: colours and lines, text that is shown as typed, and fonts fit for a paper.

Nothing here touches matplotlib's global state.
"""

import dataclasses
import io
import itertools
import math
import textwrap
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.typing import ColorType, LineStyleType

from sleepjax.errors import InputError, check_choice
from sleepjax.protocol.tex import Tex
from sleepjax.results.labels import value_text

# Okabe and Ito's colours for colour-blind readers, without the yellow, which is faint on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Plain dashes are kept for bounds.
LINE_STYLES: tuple[LineStyleType, ...] = ("-", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))
MARKERS = "os^Dv<>Ph"
GREY = "0.3"
MAX_SERIES = len(PALETTE) * len(LINE_STYLES)
FONT_SIZE = 9
SMALL_FONT_SIZE = 8

# The series that each figure has shown, in order, so that later calls with `ax=` give them the same style.
_shown: weakref.WeakKeyDictionary[Figure, dict[str, int]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Style:
    """How one series looks in every panel."""

    label: str
    color: ColorType
    linestyle: LineStyleType
    marker: str


def assign_styles(figure: Figure, labels: list[str], values: np.ndarray | None = None) -> list[Style]:
    """A style for each label. Series with numeric `values` go from dark to light in their order."""
    shown = _shown.setdefault(figure, {})
    numbers = [shown.setdefault(label, len(shown)) for label in labels]
    colors: Iterable[ColorType] = [PALETTE[number % len(PALETTE)] for number in numbers]
    if values is not None and len(values) == len(shown) > 1:
        colors = matplotlib.colormaps["viridis"](0.85 * np.argsort(np.argsort(values)) / (len(values) - 1))
    return [
        Style(label, color, LINE_STYLES[number // len(PALETTE) % len(LINE_STYLES)], MARKERS[number % len(MARKERS)])
        for label, color, number in zip(labels, colors, numbers, strict=True)
    ]


def shade_styles(styles: list[Style], positions: list[int], labels: list[str]) -> list[Style]:
    """A style for each label: the one at its position in `styles`. Labels that share one go from dark to light."""
    shaded = []
    for number, (position, label) in enumerate(zip(positions, labels, strict=True)):
        style = styles[position]
        rank = number - positions.index(position)
        count = positions.count(position)
        if count > 1:
            lightness = np.interp(rank, [0, count - 1], [-0.45, 0.6])
            color = (1 - abs(lightness)) * np.array(to_rgb(style.color)) + max(lightness, 0)
            style = dataclasses.replace(style, color=tuple(color), marker=MARKERS[rank % len(MARKERS)])
        shaded.append(dataclasses.replace(style, label=label))
    return shaded


def literal_text(text: str) -> dict[str, Any]:
    """The options that make matplotlib show `text` literally, unless it was given as `sj.tex`."""
    if isinstance(text, Tex):
        try:
            for line in filter(None, text.split("\n")):
                MathTextParser("path").parse(line)
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(f"matplotlib cannot set the label {text} as mathematics. {reason}") from None
    return {"parse_math": isinstance(text, Tex), "usetex": False}


def escape(text: str) -> str:
    """Plain text, to stand beside mathematics in one label."""
    return text.replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    """`text` in lines of about `width` characters. Mathematics is never broken."""
    return text if len(text) <= width or isinstance(text, Tex) else textwrap.fill(text, width)


def add_legend(parent: Axes | Figure, entries: Mapping[str, Artist], **options: Any) -> Legend:
    """A legend with literal labels. matplotlib would read $ as mathematics and hide a label that starts with _."""
    defaults: dict[str, Any] = {
        "frameon": False,
        "fontsize": SMALL_FONT_SIZE,
        "columnspacing": 1.4,
        "handlelength": 2.2,
    }
    legend = parent.legend(list(entries.values()), ["label"] * len(entries), **defaults | options)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set(text=wrapped(label, 50), **literal_text(label))
    return legend


def add_legend_below(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """One legend under all panels, in as few rows as fit. The figure grows to hold it."""
    for rows in itertools.count(1):
        columns = math.ceil(len(entries) / rows)
        legend = add_legend(figure, entries, loc="outside lower center", ncols=columns)
        width, height = np.array(legend.get_window_extent().size) / figure.dpi
        if width < figure.get_figwidth() - 0.1 or columns == 1:
            break
        legend.remove()
    figure.set_size_inches(max(figure.get_figwidth(), width + 0.1), figure.get_figheight() + height)


def add_note(ax: Axes, text: str, x: float, y: float, **options: Any) -> None:
    """Small grey print inside a panel, at a place in the panel's own coordinates."""
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    note = ax.text(x, y, text, transform=ax.transAxes, bbox=backing, **options, **literal_text(text))
    note.set(color=GREY, fontsize=SMALL_FONT_SIZE - 1, in_layout=False)


def set_name_ticks(ax: Axes, values: Sequence[object]) -> None:
    """Label the positions 0, 1, ... of the x axis with `values`, slanted if they would collide."""
    labels = [wrapped(value_text(value), 24) for value in values]
    room = ax.get_window_extent().width / ax.figure.dpi * 72 / len(labels)
    crowded = max(map(len, labels)) * 0.62 * SMALL_FONT_SIZE > room
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(labels)), labels, parse_math=False, usetex=False, **slant)
    for tick, label in zip(ax.get_xticklabels(), labels, strict=True):
        tick.set(**literal_text(label))
    ax.set_xlim(-0.5, len(labels) - 0.5)
    ax.grid(False, axis="x")


def avoid_magnifying_rounding(ax: Axes) -> None:
    """Show a constant as a level line. Left alone, the y axis would magnify its float32 rounding into a trend."""
    low, high = ax.get_ylim()
    if 0 < high - low < 1e-5 * abs(high):
        ax.set_ylim(low - 0.05 * abs(low), high + 0.05 * abs(high), auto=None)


def label_short_log_axis(ax: Axes) -> None:
    """Within two decades the powers of ten are too few to read by, so a log y axis gets plain numbers."""
    low, high = ax.get_ylim()
    if ax.get_yscale() == "log" and 1e-4 < low < high < min(100 * low, 1e6):
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:,g}")
        ax.yaxis.set_minor_formatter(NullFormatter())


def write_figure(figure: Figure, fname: Any, **options: Any) -> None:
    """As matplotlib's `savefig`, at print resolution and with TrueType fonts. Publishers refuse its default, Type 3."""
    options.setdefault("dpi", 200)
    with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
        Figure.savefig(figure, fname, **options)


class PaperFigure(Figure):
    """A figure that embeds TrueType fonts. pyplot does not hold it, so it need not be closed."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        FigureCanvasAgg(self)

    savefig = write_figure

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot and open its window."""
        from matplotlib import pyplot

        if self.canvas.manager is None:
            adopt: Any = lambda *args, **options: self  # noqa: E731
            pyplot.figure(FigureClass=adopt)
        pyplot.show()

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=120)
        return image.getvalue()


def check_figure_path(path: str | Path) -> Path:
    """`path`, if its ending names a format that a figure can be saved in."""
    if not isinstance(path, str | Path):
        raise InputError(f"save must be a path such as 'regret.pdf', not {path!r}.")
    path = Path(path).expanduser()
    check_choice("figure format", path.suffix.lower(), [f".{name}" for name in FigureCanvasBase.filetypes])
    return path


def save_figure(figure: Figure, path: Path) -> None:
    """Write any figure, the user's own too, as `PaperFigure` would. Missing folders are made."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_figure(figure, path)
    except OSError as error:
        raise InputError(f"Cannot write the figure to {path}: {error.strerror or error}.") from error
