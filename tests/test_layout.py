"""Imports point one way, the slow libraries wait until they are used, and the whole API has docstrings."""

import ast
import functools
import re
import subprocess
import sys
from pathlib import Path

import sleepjax as sj
from sleepjax.experiments.names import public_names

ROOT = Path(__file__).parents[1]
# Each part may import itself and those that are listed for it.
PLAIN = {"errors", "hashing", "machine"}
BASE = PLAIN | {"compiler", "protocol"}
PROBLEMS = BASE | {"io", "graphs", "experts", "problems"}
ALLOWED = {
    "compiler": PLAIN,
    "protocol": BASE,
    "graphs": BASE,
    "io": BASE | {"graphs"},
    "experts": BASE | {"io"},
    "problems": PROBLEMS,
    "learners": BASE,
    "engine": PROBLEMS,
    "live": PROBLEMS | {"engine"},
    "checks": PROBLEMS | {"engine"},
    "results": PROBLEMS | {"engine"},
    "plots": PROBLEMS | {"engine", "results"},
    "bounds": PROBLEMS | {"learners", "engine", "results"},
}


def parts_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module == "sleepjax":
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("sleepjax."):
            yield node.module.split(".")[1]


def test_imports_point_one_way():
    found = [
        (part, path, other)
        for part in ALLOWED
        for path in (ROOT / "sleepjax" / part).rglob("*.py")
        for other in parts_imported_by(path)
    ]
    assert len(found) > 100
    backwards = [(part, path.name, other) for part, path, other in found if other not in ALLOWED[part] | {part}]
    assert backwards == [("graphs", "loading.py", "io")]  # which only gives the reader its public name, `graphs.load`


def test_the_engines_layers_import_only_those_below():
    layers = ["ledger", "match", "run", "loop", "own_code", "traced", "arguments", "sweeps", "saving"]
    engine = ROOT / "sleepjax" / "engine"
    for place, layer in enumerate(layers):
        paths = list((engine / layer).glob("*.py")) or [engine / f"{layer}.py"]
        imported = re.findall(r"from sleepjax\.engine\.(\w+)", "".join(path.read_text() for path in paths))
        assert set(imported) <= set(layers[: place + 1])


def test_a_plain_rollout_imports_no_slow_library():
    program = (
        "import sys, sleepjax as sj;"
        "sj.rollout(sj.UCB(), sj.Environment(sj.Bernoulli([0.1, 0.9])).draw(analyse=False), 0, horizon=5);"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "jax" in loaded
    assert {"pandas", "sklearn", "matplotlib", "xarray", "networkx", "optax", "scipy.optimize"}.isdisjoint(loaded)


def test_every_public_name_has_a_docstring_for_the_api_page():
    values = {name: functools.reduce(getattr, name.split("."), sj) for name in public_names()}
    assert len(values) > 100
    # A dataclass without one is given its own signature.
    assert [name for name, value in values.items() if re.match(rf"$|{value.__name__}\(", value.__doc__ or "")] == []
