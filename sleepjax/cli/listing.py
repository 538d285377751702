"""The papers' figures by name: choosing, listing and printing them, none of which needs JAX."""

from collections.abc import Sequence

from sleepjax.errors import InputError, check_choice
from sleepjax.experiments.names import plain
from sleepjax.experiments.papers import BY_PAPER, FIGURES


def chosen_figures(given: Sequence[str]) -> list[str]:
    """The figures that the user named, once each, in any case and punctuation. "3" is figure3."""
    names: list[str] = []
    for text in given:
        name = f"figure{text}" if text.isdecimal() else plain(text)
        check_choice("figure", name, [*FIGURES, "all"])
        names += FIGURES if name == "all" else [name]
    return list(dict.fromkeys(names))


def print_figures() -> None:
    """Print each figure's name, subject and script."""
    name_width, text_width = max(map(len, FIGURES)), max(len(figure.shows) for figure in FIGURES.values())
    for paper, figures in BY_PAPER.items():
        print(paper)
        for name, figure in figures.items():
            print(f"  {name:{name_width}}  {figure.shows:{text_width}}  {figure.source.name}")
        print()
    print("sleepjax reproduce NAME makes one, and sleepjax reproduce all makes every one.")
    print(f"The scripts are in {FIGURES['figure3'].source.parent}; sleepjax reproduce NAME --source prints one.")


def print_source(names: Sequence[str]) -> None:
    """Print the script behind these figures."""
    sources = {FIGURES[name].source for name in names}
    if len(sources) != 1:
        raise InputError("--source prints one script. Name one figure, as in sleepjax reproduce figure3 --source.")
    print(sources.pop().read_text(encoding="utf-8"), end="")
