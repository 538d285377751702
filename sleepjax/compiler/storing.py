"""Which values of a program a CPU should compute once and store.

XLA's CPU compiler fuses a value's arithmetic into every kernel that uses it, and repeats it for each entry of any
array that the value is broadcast to. Costs here are in additions on one number of each run.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from sleepjax.compiler.jaxprs import ELEMENTWISE, live_equations, variables
from sleepjax.compiler.reductions import COMBINE
from sleepjax.compiler.rewriting import is_elementwise

_KERNEL_COST = 16  # of starting one more kernel
_STORE_COST = 4  # of writing a number and reading it back
_LONG = 40  # so many steps are too much code to repeat for each slice of a reduction
_VIEWS = ("slice", "squeeze", "reshape", "unstack", "split", "rev")
_COPIES = ("broadcast_in_dim", "concatenate", "stack", "pad", "tile")  # whose inputs are stored in their place
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def compared_with_their_extreme(jaxpr: Any) -> set[Any]:
    """The floats x in tests such as `x == x.min()`, which might fail for every entry if x were computed twice."""
    reduced, compared = set(), set()
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("reduce_min", "reduce_max", "argmin", "argmax"):
            reduced.update(variables(equation.invars))
        if equation.primitive.name in (*_COMPARISONS, "argmin", "argmax"):
            compared.update(variables(equation.invars))
    computed = {var for equation in jaxpr.eqns if equation.primitive.name != "materialize" for var in equation.outvars}
    return {var for var in reduced & compared & computed if jnp.issubdtype(var.aval.dtype, jnp.floating)}


def worth_storing(jaxpr: Any, differs: Sequence[bool], materialize_always: set[Any]) -> set[Any]:
    """The values that cost more to repeat than to store. `differs` says which inputs differ between runs."""
    equations = live_equations(jaxpr)
    repeats, reduced = _repeats(jaxpr, equations, materialize_always)
    steps: dict[Any, dict[Any, int]] = {var: {} for var, flag in zip(jaxpr.invars, differs, strict=True) if flag}
    stored = set()
    for equation in equations:
        sources = [steps[var] for var in variables(equation.invars) if var in steps]
        for var in equation.outvars if sources else ():  # Work that all runs share is hoisted out of their loop.
            steps[var] = {}
            if not _fuses(equation) or var in materialize_always:
                continue
            own = {step: cost for source in sources for step, cost in source.items()}
            own[var] = ELEMENTWISE.get(equation.primitive.name, 0)
            cost = sum(own.values())
            dear = cost * repeats[var] > _KERNEL_COST + _STORE_COST * _size(var)
            if dear or (var in reduced and cost > _LONG):
                stored.add(var)
            else:
                steps[var] = own
    return stored


def _repeats(jaxpr: Any, equations: list[Any], materialize_always: set[Any]) -> tuple[dict[Any, int], set[Any]]:
    """How many more entries of each value would be computed than it has, and which values are reduced."""
    kernels: dict[Any, dict[Any, int]] = defaultdict(dict)  # for each value, the entries that each kernel computes
    repeats, reduced = defaultdict(int), set()
    for var in variables(jaxpr.outvars):
        kernels[var][var] = _size(var)
    for equation in reversed(equations):
        name, users = equation.primitive.name, {}
        for var in equation.outvars:
            if name not in _COPIES:
                repeats[var] = max(sum(kernels[var].values()) - _size(var), 0)
            users.update({var: _size(var)} if repeats[var] or var in materialize_always else kernels[var])
        for var in variables(equation.invars):
            if name in _COPIES[1:]:
                share = _size(var) / max(_size(equation.outvars[0]), 1) if name != "tile" else 1
                kernels[var].update({kernel: math.ceil(size * share) for kernel, size in users.items()})
            else:
                kernels[var].update(users if _fuses(equation) else {id(equation): _size(var)})
            if name in COMBINE:
                reduced.add(var)
    return repeats, reduced


def _fuses(equation: Any) -> bool:
    name = equation.primitive.name
    return name != "materialize" and (is_elementwise(equation) or name in _VIEWS + _COPIES)


def _size(var: Any) -> int:
    return math.prod(getattr(var.aval, "shape", ()))
