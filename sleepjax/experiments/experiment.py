"""`Experiment`: the arguments of one call of `simulate`, and the reading of them from a TOML file."""

import contextlib
import dataclasses
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sleepjax as sj
from sleepjax.errors import InputError, check_choice
from sleepjax.experiments.builder import FORMS, Builder, Table, check_keys, first_value, located_at, parameters_of
from sleepjax.protocol.axes import substitute
from sleepjax.protocol.learner import label_of

if TYPE_CHECKING:
    import xarray as xr

    from sleepjax.engine.estimate import Estimate

_TABLES = ("let", "axes", "attrs", "plot", "tune")
_ALSO_FOR_TUNING = ("env", "horizon", "seeds", "draws", "key", "record", "batch_size", "axes", "progress")


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What to simulate, and how to draw it.

    Attributes:
        arguments: the keyword arguments of `simulate`, `learners` and `env` among them.
        plot: options for `sj.plot`.
        tune: arguments of `sj.tune` that differ from those of `simulate`; or None, to sweep the learners' own axes.
    """

    arguments: Mapping[str, Any]
    plot: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    tune: Mapping[str, Any] | None = None

    def run(self, **changes: object) -> "xr.Dataset":
        """The result of `simulate`, with `changes` in place of the experiment's own arguments."""
        return sj.simulate(**self.tuned(**changes).arguments)

    def tuned(self, **changes: object) -> "Experiment":
        """The experiment with `changes`, and any tuning done. The result's attribute `tuned` will give the choices."""
        arguments = {**self.arguments, **changes}
        if self.tune is not None:
            best = sj.tune(arguments["learners"], **self._tuning(arguments))
            attrs = {**(arguments.get("attrs") or {}), "tuned": json.dumps(best.chosen, ensure_ascii=False)}
            arguments |= {"learners": best, "attrs": attrs}
        return Experiment(arguments, self.plot)

    def estimate(self, **changes: object) -> "Estimate":
        """The time, memory and disk that `run` would take. The time includes any tuning."""
        from sleepjax.engine.sweeps.grid import Grid, by_label
        from sleepjax.results.tuning import own_axes

        arguments = {**self.arguments, **changes}
        if self.tune is None:
            return sj.estimate(**arguments)
        tuning = {
            name: value for name, value in self._tuning(arguments).items() if name not in ("variable", "best", "per")
        }
        untuned = {}  # each learner at the first point of its grid
        seconds = 0.0
        for label, learner in by_label(arguments["learners"]).items():
            own = own_axes(Grid({label: learner}, tuning["env"], tuning["horizon"], tuning.get("axes")))
            untuned[label] = substitute(learner, dict.fromkeys(own, 0))
            if own:
                seconds += sj.estimate({label: learner}, **{"checkpoints": 1} | tuning).seconds
        last = sj.estimate(**arguments | {"learners": untuned})
        return dataclasses.replace(last, seconds=last.seconds + seconds)

    def _tuning(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: arguments[name] for name in _ALSO_FOR_TUNING if name in arguments} | dict(self.tune or {})


def load_experiment(path: str | os.PathLike[str]) -> Experiment:
    """Read an experiment from a TOML file whose top-level keys are the arguments of `simulate`.

    Paths in it are relative to the file. Like a script, it can import and call any Python code. A misspelt key or
    type is refused with its place and the nearest valid name.

    Names of types ignore case and punctuation, and `graphs.`, `experts.` and `instances.` may be left out. In
    `"module:name"`, the module is looked for beside the file, then among those installed. A function whose arguments
    hold axes is called at each of their points. `type` can also call a method of a value in `[let]`, as in
    `parts = { type = "data.split", fraction = 0.5 }`. `use` also takes a `"module:name"` that is not to be called.
    A list becomes an array in a field of your own game or learner that is declared as one, as by `means: jax.Array`.

    `values = { low = 1, high = 2 }` labels an axis, and `{ over = "beta" }` alone repeats one from `[axes]` or
    elsewhere. A `file` is read by `load_dataset` for `data` and `like`, by `graphs.load` for `graph`, and otherwise by
    `load_losses`, which for `losses` gives a `Table`. The keys of `[tune]` are arguments of `tune`, such as `seeds` or
    `per`; those that it lacks are as at the top level, and the result's attribute `tuned` has the choices.

    Short forms:

    - `learners` is a list of names or tables, each with an optional `label`; or a table whose keys are labels.
    - `env` needs no `type`: it is an `Abstention` if it has `data`, and otherwise an `Environment`. A function, such
      as `"instances.faulty_bandit"` or your own, is also given the horizon and the axes that its parameters name.
    - `data` may be `"skin"` or `"mine.csv"`.
    - `graph`, `losses`, `awake` and `experts` may be `"Ring"` for a type without settings, `"links.txt"` for a file,
      or `"none"`. `graph` also takes a matrix, or a list with a graph for each awake set.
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


def _experiment(document: Table, text: str, folder: Path) -> Experiment:
    with located_at("the top level"):
        check_keys(sj.simulate, document, _TABLES)
        for name in _TABLES:
            if not isinstance(document.get(name, {}), dict):
                raise InputError(f"{name} must be a table, begun by the line [{name}].")
        if not isinstance(document.get("out", ""), str):
            raise InputError('out must be the name of a file, such as "result.nc".')
        check_choice("overwrite", document.get("overwrite", False), (True, False))
    with located_at("plot"):
        for name in document.get("plot", {}):
            check_choice("key", name, [one for one in parameters_of(sj.plot) if one not in ("result", "ax", "save")])
    with located_at("tune"):
        for name in document.get("tune", {}):
            check_choice("key", name, [one for one in parameters_of(sj.tune) if one not in ("learners", "env", "axes")])
    builder = Builder(document, folder)
    arguments: dict[str, Any] = {"learners": _learners(builder, document["learners"])}
    for name, value in document.items():
        if name not in (*_TABLES, "learners"):
            arguments[name] = builder.build(value, name, name)
    plot, tune = (
        {name: builder.build(value, f"{table}.{name}", "") for name, value in document.get(table, {}).items()}
        for table in ("plot", "tune")
    )
    for name in builder.declared.keys() - builder.used_axes:
        with located_at(f"axes.{name}"):
            raise InputError(f'Nothing uses this axis. Write {{over = "{name}"}} in place of a setting.')
    if "out" in arguments:
        arguments["out"] = folder / Path(document["out"]).expanduser()
    arguments["attrs"] = document.get("attrs", {}) | {"experiment": text}
    return Experiment(arguments, plot, tune if "tune" in document else None)


def _learners(builder: Builder, given: object) -> dict[str, object]:
    """The learners by label, from one of them, a list, or a table whose keys are labels."""
    entries: list[tuple[str, object, object]]  # place, label and the learner as parsed
    if isinstance(given, dict) and not set(given) & set(FORMS):
        entries = [(f"learners.{label}", label, entry) for label, entry in given.items()]
    else:
        listed = given if isinstance(given, list) else [given]
        entries = [(f"learners[{index}]", None, entry) for index, entry in enumerate(listed)]
    learners: dict[str, object] = {}
    for place, label, entry in entries:
        if isinstance(entry, dict):
            label = entry.get("label", label)
            entry = {key: value for key, value in entry.items() if key != "label"}
        learner = builder.build(entry, place, "learners")
        with located_at(place):
            if label is None and isinstance(entry, dict) and "over" in entry:
                raise InputError('A learner that changes along an axis needs a label = "...".')
            label = label_of(first_value(learner)) if label is None else str(builder.build(label, f"{place}.label", ""))
            if label in learners:
                raise InputError(f'Two learners are called {label!r}. Give one of them its own label = "...".')
        learners[label] = learner
    return learners
