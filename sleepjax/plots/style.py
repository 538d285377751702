"""Colours, line styles, and text that is shown as it was typed."""

import dataclasses
import itertools
import textwrap
import weakref
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

# Okabe and Ito's colours for colour-blind readers, without the yellow, which is faint on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Plain dashes are kept for bounds.
LINE_STYLES = ("-", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))
MARKERS = "os^Dv<>Ph"
MAX_SERIES = len(PALETTE) * len(LINE_STYLES)
FONT_SIZE = 9
SMALL_FONT_SIZE = 8
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

# The series that each figure has shown, in order, so that later calls with `ax=` give them the same style.
_shown: weakref.WeakKeyDictionary[Figure, dict[str, int]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Style:
    """How one series looks in every panel."""

    label: str
    color: Any
    linestyle: Any
    marker: str


def styles(figure: Figure, labels: list[str], values: np.ndarray | None = None) -> list[Style]:
    """A style for each label. Series with numeric `values` go from dark to light in their order."""
    shown = _shown.setdefault(figure, {})
    numbers = [shown.setdefault(label, len(shown)) for label in labels]
    colors: Any = [PALETTE[number % len(PALETTE)] for number in numbers]
    if values is not None and len(values) == len(shown) > 1:
        colors = matplotlib.colormaps["viridis"](0.85 * np.argsort(np.argsort(values)) / (len(values) - 1))
    return [
        Style(label, color, LINE_STYLES[number // len(PALETTE) % len(LINE_STYLES)], MARKERS[number % len(MARKERS)])
        for label, color, number in zip(labels, colors, numbers, strict=True)
    ]


def value_text(value: Any) -> str:
    """A value of an axis, as it is shown."""
    value = np.asarray(value)[()]
    if isinstance(value, np.integer):
        return f"{value:,}"
    return f"{value:g}" if isinstance(value, np.floating) else str(value)


def setting_text(name: str, value: Any) -> str:
    """`cost = 0.05` for a number. A name speaks for itself."""
    return value_text(value) if isinstance(np.asarray(value)[()], str) else f"{name} = {value_text(value)}"


def wrapped(text: str, width: int) -> str:
    """`text` in lines of about `width` characters."""
    return text if len(text) <= width else textwrap.fill(text, width)


def add_legend(parent: Axes | Figure, entries: Mapping[str, Artist], **options: Any) -> Legend:
    """A legend with literal labels. matplotlib would read $ as mathematics and hide a label that starts with _."""
    look: dict[str, Any] = {"frameon": False, "fontsize": SMALL_FONT_SIZE, "columnspacing": 1.4, "handlelength": 2.2}
    legend = parent.legend(list(entries.values()), ["label"] * len(entries), **look | options)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set(text=wrapped(label, 50), **LITERAL)
    return legend


def add_legend_below(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """One legend under all panels, in as few rows as fit. The figure grows to hold it."""
    for rows in itertools.count(1):
        columns = -(-len(entries) // rows)
        legend = add_legend(figure, entries, loc="outside lower center", ncols=columns)
        width, height = np.array(legend.get_window_extent().size) / figure.dpi
        if width < figure.get_figwidth() - 0.1 or columns == 1:
            break
        legend.remove()
    figure.set_size_inches(max(figure.get_figwidth(), width + 0.1), figure.get_figheight() + height)


def name_ticks(ax: Axes, values: np.ndarray) -> None:
    """Label the positions 0, 1, ... of the x axis with `values`, slanted if they would collide."""
    labels = [wrapped(value_text(value), 24) for value in values]
    room = ax.get_window_extent().width / ax.figure.dpi * 72 / len(labels)
    crowded = max(map(len, labels)) * 0.62 * SMALL_FONT_SIZE > room
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(labels)), labels, **LITERAL, **slant)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    ax.grid(False, axis="x")


def keep_flat(ax: Axes) -> None:
    """Show a constant as a level line. Left alone, the y axis would magnify its float32 rounding into a trend."""
    low, high = ax.get_ylim()
    if 0 < high - low < 1e-5 * abs(high):
        ax.set_ylim(low - 0.05 * abs(low), high + 0.05 * abs(high), auto=None)
