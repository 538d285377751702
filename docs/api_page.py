"""The API page: every public name with its docstring, grouped by the folder that defines it."""

import inspect
import itertools

import sleepjax
from sleepjax.experiments.names import public_names

TITLES = {
    "engine": "Running and checking",
    "live": "Running and checking",
    "checks": "Running and checking",
    "problems": "Problems",
    "learners": "Learners",
    "combining": "Learners",
    "protocol": "The protocol",
    "io": "Data",
    "results": "Results",
    "plots": "Results",
}
OTHERS = "Experiment files and errors"


def api_page():
    order = list(dict.fromkeys([*TITLES.values(), OTHERS]))
    entries = sorted(map(entry_of, public_names()), key=lambda entry: ([*order, entry[0]].index(entry[0]), entry[0]))
    sections = itertools.groupby(entries, lambda entry: entry[0])
    return "".join(f"\n## {title}\n" + "".join(text for _, text in group) for title, group in sections)


def entry_of(name):
    """A name's section, and the directive that documents it."""
    package, _, member = name.rpartition(".")
    value = getattr(getattr(sleepjax, package) if package else sleepjax, member)
    title = f"sj.{package}" if package else TITLES.get(value.__module__.split(".")[1], OTHERS)
    if not inspect.isclass(value):
        return title, f"\n```{{eval-rst}}\n.. autofunction:: sleepjax.{name}\n```\n"
    methods = [
        one
        for one, code in vars(value).items()
        if not one.startswith("_") and isinstance(code, property | staticmethod | type(entry_of)) and code.__doc__
    ]
    members = f"   :members: {', '.join(methods)}\n" * bool(methods)
    return title, f"\n```{{eval-rst}}\n.. autoclass:: sleepjax.{name}\n{members}```\n"
