"""`Experiment`: the arguments of one call of `simulate`, and the reading of them from a TOML file."""

import contextlib
import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sleepjax as sj
from sleepjax.errors import InputError, check_choice
from sleepjax.experiments.builder import FORMS, Builder, at
from sleepjax.experiments.calls import check_keys, parameters_of
from sleepjax.protocol.axes import Axis
from sleepjax.protocol.records import label_of

if TYPE_CHECKING:
    import xarray as xr

    from sleepjax.engine.estimate import Estimate

_TABLES = ("let", "axes", "attrs", "plot")


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What to simulate, and how to draw it.

    Attributes:
        arguments: the keyword arguments of `simulate`, `learners` and `env` among them.
        plot: options for `sj.plot`.
    """

    arguments: Mapping[str, Any]
    plot: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def run(self, **changes: Any) -> "xr.Dataset":
        """The result of `simulate`, with `changes` in place of the experiment's own arguments."""
        return sj.simulate(**{**self.arguments, **changes})

    def estimate(self, **changes: Any) -> "Estimate":
        """The time, memory and disk that `run` would take."""
        return sj.estimate(**{**self.arguments, **changes})


def load_experiment(path: str | os.PathLike[str]) -> Experiment:
    """Read an experiment from a TOML file whose top-level keys are the arguments of `simulate`.

    Paths in it are relative to the file. Like a script, it can import and call any Python code.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no experiment file {path}.")
    folder = path.absolute().parent
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    try:
        with contextlib.chdir(folder):
            return _experiment(document, text, folder)
    except InputError as error:
        raise InputError(f"{path}, at {error}") from None


def _experiment(document: dict[str, Any], text: str, folder: Path) -> Experiment:
    with at("the top level"):
        check_keys(sj.simulate, document, _TABLES)
        for name in _TABLES:
            if not isinstance(document.get(name, {}), dict):
                raise InputError(f"{name} must be a table, begun by the line [{name}].")
        if not isinstance(document.get("out", ""), str):
            raise InputError('out must be the name of a file, such as "result.nc".')
        check_choice("overwrite", document.get("overwrite", False), (True, False))
    with at("plot"):
        for name in document.get("plot", {}):
            check_choice("key", name, [one for one in parameters_of(sj.plot) if one not in ("result", "ax", "save")])
    builder = Builder(document, folder)
    arguments: dict[str, Any] = {"learners": _learners(builder, document["learners"])}
    for name, value in document.items():
        if name not in (*_TABLES, "learners"):
            arguments[name] = builder.build(value, name, name)
    for name in builder.declared.keys() - builder.used_axes:
        with at(f"axes.{name}"):
            raise InputError(f'Nothing uses this axis. Write {{over = "{name}"}} in place of a setting.')
    if "out" in arguments:
        arguments["out"] = folder / Path(document["out"]).expanduser()
    arguments["attrs"] = document.get("attrs", {}) | {"experiment": text}
    plot = {name: builder.build(value, f"plot.{name}", "") for name, value in document.get("plot", {}).items()}
    return Experiment(arguments, plot)


def _learners(builder: Builder, given: Any) -> dict[str, Any]:
    """The learners by label, from one of them, a list, or a table whose keys are labels."""
    entries: list[tuple[str, Any, Any]]
    if isinstance(given, dict) and not set(given) & set(FORMS):
        entries = [(f"learners.{label}", label, entry) for label, entry in given.items()]
    else:
        listed = given if isinstance(given, list) else [given]
        entries = [(f"learners[{index}]", None, entry) for index, entry in enumerate(listed)]
    learners: dict[str, Any] = {}
    for place, label, entry in entries:
        if isinstance(entry, dict):
            label, entry = entry.get("label", label), {key: value for key, value in entry.items() if key != "label"}
        learner = example = builder.build(entry, place, "learners")
        while isinstance(example, Axis):
            example = example.values[0]
        with at(place):
            if label is None and isinstance(entry, dict) and "over" in entry:
                raise InputError('A learner that changes along an axis needs a label = "...".')
            label = label_of(example) if label is None else str(label)
            if label in learners:
                raise InputError(f'Two learners are called {label!r}. Give one of them its own label = "...".')
        learners[label] = learner
    return learners
