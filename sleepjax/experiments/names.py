"""From a name that a user types to a class or function: one of sleepjax's public names, or "module:name"."""

import functools
import importlib
import importlib.util
import inspect
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import sleepjax
from sleepjax.errors import InputError, unknown_name

TOP_NAMES: list[str] = vars(sleepjax)["__all__"]


def normal_form(name: str) -> str:
    """`name` without case or punctuation.

    >>> normal_form("UCB-ABS"), normal_form("Exp3.G")
    ('ucbabs', 'exp3g')
    """
    return re.sub(r"[\W_]", "", name).casefold()


def learner_classes() -> dict[str, type]:
    """The built-in learners, by label."""
    found = [getattr(sleepjax, name) for name in TOP_NAMES if name[0].isupper()]
    learners = [one for one in found if isinstance(one, type) and issubclass(one, sleepjax.Learner)]
    return {_label(one): one for one in learners if one is not sleepjax.Learner}


def find_learner(name: str, folder: Path) -> Any:
    """The learner class with this label or class name, or the user's "module:Class"."""
    if ":" in name:
        return import_name(name, folder)
    learners = learner_classes()
    for label, learner in learners.items():
        if normal_form(name) in (normal_form(label), normal_form(learner.__name__)):
            return learner
    raise unknown_name("learner", name, learners)


def public_names() -> list[str]:
    """Every public name, with those of subpackages in the form "graphs.Ring"."""
    names: list[str] = []
    for name in TOP_NAMES:
        value = getattr(sleepjax, name)
        names += [f"{name}.{member}" for member in value.__all__] if inspect.ismodule(value) else [name]
    return names


def find_public(name: str, folder: Path, home: str = "") -> object:
    """The public object called `name`, or the user's "module:name".

    A subpackage's name may be left out. If several objects then fit, the one in the subpackage `home` is meant.
    The parts of learners in `rules` come last, so "bernoulli" is the losses and not the random number.
    """
    if ":" in name:
        return import_name(name, folder)
    known = public_names()
    fitting = [one for one in known if normal_form(name) in (normal_form(one), normal_form(_last(one)))]
    if not fitting:
        ordered = sorted(known, key=lambda one: not one.startswith(f"{home}."))
        raise unknown_name("type", name, ordered if "." in name else map(_last, ordered))
    fitting = [one for one in fitting if one.startswith(f"{home}.")] or fitting
    fitting = [one for one in fitting if not one.startswith("rules.")] or fitting
    fitting = [one for one in fitting if name == one] or [one for one in fitting if name == _last(one)] or fitting
    if len(fitting) > 1:
        raise InputError(f"{name!r} could be {' or '.join(map(repr, fitting))}. Write one of those.")
    return functools.reduce(member, fitting[0].split("."), sleepjax)


def member(owner: object, name: str) -> Any:
    """`owner`'s attribute `name`, or an error that points at the nearest one."""
    if not hasattr(owner, name):
        raise unknown_name("name", name, [one for one in dir(owner) if not one.startswith("_")])
    return getattr(owner, name)


def import_name(name: str, folder: Path) -> Any:
    """The object "module:name", from a module in `folder` or an installed one."""
    module, _, attribute = name.partition(":")
    module = module.removesuffix(".py")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise InputError(f"{name!r} is not of the form 'module:Name', as in 'mine:Greedy' for the file mine.py.")
    return functools.reduce(member, attribute.split("."), _import(module, str(folder.resolve())))


@functools.cache
def _import(name: str, folder: str) -> ModuleType:
    importlib.invalidate_caches()
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that a user's file never shadows a library that is imported later
    beside = PathFinder.find_spec(name, [folder]) if "." not in name else None
    try:
        usual = importlib.util.find_spec(name)
    except ModuleNotFoundError:  # of a parent package
        usual = None
    if beside and beside.origin and (usual is None or usual.origin != beside.origin):
        return _import_privately(name, beside.origin)
    if usual is None:
        raise InputError(
            f"There is no module {name!r}: no {name.replace('.', '/')}.py in {folder}, and none installed."
        )
    return importlib.import_module(name)


def _import_privately(name: str, file: str) -> ModuleType:
    """Import a user's file whose name another module already has."""
    spec = importlib.util.spec_from_file_location(f"_user_{name}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _label(learner: type) -> str:
    label = vars(learner).get("label")
    return label if isinstance(label, str) else learner.__name__


def _last(name: str) -> str:
    return name.rpartition(".")[2]
