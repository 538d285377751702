"""A figure fit for a paper, made without touching matplotlib's global state."""

import io
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sleepjax.errors import InputError, check_choice

# Publishers refuse matplotlib's default Type 3 fonts; 42 is TrueType.
TRUETYPE: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42}
SAVE_DPI = 200


class PaperFigure(Figure):
    """A figure that embeds TrueType fonts. pyplot does not hold it, so it need not be closed."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        FigureCanvasAgg(self)

    def savefig(self, fname: Any, **options: Any) -> None:
        """As in matplotlib, with TrueType fonts and at print resolution."""
        options.setdefault("dpi", SAVE_DPI)
        with matplotlib.rc_context(TRUETYPE):
            super().savefig(fname, **options)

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


def check_path(path: str | Path) -> Path:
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
        with matplotlib.rc_context(TRUETYPE):
            figure.savefig(path, dpi=SAVE_DPI)
    except OSError as error:
        raise InputError(f"Cannot write the figure to {path}: {error.strerror or error}.") from error
