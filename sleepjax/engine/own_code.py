"""Tells when a run involves nothing but sleepjax's own unchanged code, so that its last trace still holds."""

import itertools
import operator
import sys
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import jax

_PACKAGES = "compiler", "protocol", "learners", "problems", "experts", "graphs"
_TRACED = tuple(
    f"sleepjax.{part}" for part in (*_PACKAGES, "engine.match", "engine.run", "engine.ledger", "engine.traced")
)
_LIBRARIES = {"sleepjax", "jax", "numpy", "scipy", "optax", "lazy_loader", *sys.stdlib_module_names}
_WRAPPED = {property: "fget", staticmethod: "__func__", classmethod: "__func__"}


class OwnCode:
    """All that is now bound to a name in the modules and classes that a trace goes through.

    Attributes:
        traces: what has been worked out from this code, for as long as it stays as it is.
    """

    def __init__(self, traces: dict[Hashable, Any]) -> None:
        self.traces, self.loaded = traces, len(sys.modules)
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(_TRACED)]
        members = [member for module in modules for member in vars(module).values()]
        self._classes = {one for one in members if isinstance(one, type) and one.__module__.startswith(_TRACED)}
        self._namespaces = [vars(one).values() for one in (*modules, *self._classes)]
        members = [getattr(one, _WRAPPED.get(type(one), ""), one) for values in self._namespaces for one in values]
        self._functions = [one for one in members if type(one) is FunctionType]
        self._patched = any(_root_of(one) not in _LIBRARIES for one in self._functions)
        self._bound = self._now_bound()

    def _now_bound(self) -> list[object]:
        """Reloaders such as %autoreload swap the code inside a function."""
        insides = map(operator.attrgetter("__code__", "__defaults__"), self._functions)
        return list(itertools.chain(*self._namespaces, *insides))

    def is_unchanged(self) -> bool:
        now = self._now_bound()
        return len(now) == len(self._bound) and all(map(operator.is_, now, self._bound))

    def covers(self, part: object) -> bool:
        """Whether a pytree's structure or a setting is made only of these classes and of plain, immutable values."""
        if self._patched:
            return False
        if isinstance(part, jax.tree_util.PyTreeDef):
            kind, fixed = part.node_data() or (tuple, None)
            known = kind in self._classes or kind in (tuple, list, type(None))
            return known and (issubclass(kind, tuple) or self.covers(fixed)) and all(map(self.covers, part.children()))
        if type(part) is tuple:
            return all(map(self.covers, part))
        return part is None or type(part) in (bool, int, float, str)


def _root_of(function: FunctionType) -> str:
    """Methods that Python writes for a named tuple belong to no module."""
    name = function.__globals__.get("__name__", "")
    return "sys" if name.startswith("namedtuple_") else name.partition(".")[0]


_latest: list[OwnCode] = []


def own_code() -> OwnCode:
    """A module that has been imported since the last call must be watched too, but changes no trace."""
    unchanged = bool(_latest) and _latest[0].is_unchanged()
    if not unchanged or _latest[0].loaded != len(sys.modules):
        _latest[:] = [OwnCode(_latest[0].traces if unchanged else {})]
    return _latest[0]
