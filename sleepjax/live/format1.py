"""Reads version 1 of `Live`'s files, which held arrays by position and one hash of all the settings.

The tables here describe the classes as they were then. Do not update them when a class changes: they give the arrays
their names of version 2, and `sleepjax.live.migrations` goes on from there.
"""

import dataclasses
import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sleepjax.engine.traced import to_arrays
from sleepjax.hashing import without_addresses
from sleepjax.live.migrations import Saved, lies_in
from sleepjax.live.settings import Setup, defaults_of, equals_default
from sleepjax.protocol.learner import is_built_in, label_of

_HASH = "live_settings"

_ORACLE = {"gamma": 10.0, "params": None}, {"model": None, "optimizer": None}
_CHECKS = {"check_every": None, "unscaled": False}
_TOLD = {"graph": "known"}
# Each learner's label, its array settings and its static ones. Settings are in order, with their defaults.
_LEARNERS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "AUER": ("AUER", {"beta": 8.0}, {}),
    "AUERN": ("AUER-N", {"beta": 5.0}, {}),
    "DiscountedUCB": ("D-UCB", {"beta": 2.0, "discount": None}, {}),
    "EdgeCatcher": ("EdgeCatcher", {"constants": None, "base": None}, _CHECKS),
    "EpsGreedyLP": ("eps-greedy-LP", {"c": 5.0, "d": 0.2}, {}),
    "Exp3": ("Exp3", {"eta": None}, {}),
    "Exp3ABS": ("EXP3-ABS", {"eta": None}, {}),
    "Exp3Edge": ("Exp3-Edge", {}, {}),
    "Exp3G": ("Exp3.G", {"eta": None, "gamma": None, "constants": None}, {}),
    "Exp3IX": ("Exp3-IX", {"eta": None}, _TOLD),
    "Exp3S": ("Exp3.S", {"gamma": None, "alpha": None}, _TOLD),
    "Exp3SET": ("Exp3-SET", {"eta": None}, _TOLD),
    "FS": ("FS", {}, {}),
    "FTAL": ("FTAL", {}, {}),
    "GaussianThompson": ("Gaussian Thompson", {"sd": 1.0}, {}),
    "Hedge": ("Hedge", {"eta": None}, {}),
    "KLABS": ("KL-ABS", {"borrow": 1000.0}, {}),
    "KLUCBN": ("KL-UCB-N", {}, {"per_region": False, "max_regions": None}),
    "LinTS": ("LinTS", {"sd": 0.2}, {}),
    "LinUCB": ("LinUCB", {"alpha": 0.5}, {}),
    "LogisticUCB": ("Logistic UCB", {"alpha": 1.0, "variance": None}, {}),
    "OTCG": ("OTCG", {"constants": None}, _CHECKS),
    "Scout": ("Scout", {}, {}),
    "SleepingExp3": ("Sleeping-EXP3", {"eta": None}, {"constants": "practical"}),
    "SlidingWindowUCB": ("SW-UCB", {"beta": 0.5}, {"window": None}),
    "SquareCB": ("SquareCB", *_ORACLE),
    "SquareCBG": ("SquareCB.G", *_ORACLE),
    "Thompson": ("Thompson", {}, {}),
    "TsallisINF": ("Tsallis-INF", {}, {"estimator": "importance-weighted"}),
    "UCB": ("UCB", {"beta": 2.0}, {}),
    "UCBABS": ("UCB-ABS", {"beta": 5.0}, {}),
    "UCBGT": ("UCB-GT", {"beta": 5.0}, {}),
    "UCBMaxN": ("UCB-MaxN", {"beta": 2.0}, {}),
    "UCBN": ("UCB-N", {"beta": 2.0}, {}),
    "UCBNT": ("UCB-NT", {"beta": 5.0}, {}),
    "UCBSLG": ("UCB-SLG", {"beta": 5.0}, {"max_regions": None}),
    "Uniform": ("Uniform", {}, {}),
}
_RATES = {"strong_rate": 4.0, "weak_rate": 8.0, "weak_mixing": 0.5}
# The array fields of the other records that were hashed, or that a user's learner could keep in its state.
_RECORDS: dict[str, dict[str, Any]] = {
    "Exp3GConstants": _RATES,
    "EdgeCatcherConstants": {"keep": 0.5, "strong_cost": 0.5, "weak_cost": 0.5, "block": 1.25, "logs": 0.0}
    | {"aligned": 1.0, **_RATES},
    "OTCGConstants": {"confidence": 0.02, "rate": 8.0, "paid_cost": 1.0, "keep": 0.5, "commit_cost": 0.5, "logs": 0.0}
    | {"commit_rate": 8.0, "commit_mixing": 0.25, "recount": 1.0, "margin": 2.0},
} | {
    name: dict.fromkeys(fields.split())
    for name, fields in {
        "Problem": "cost graph analysis experts",
        "ExpertLayout": "subsets",
        "Analysis": "threshold observable strong independence dominating cover",
        "SparseGraph": "leaving entering loops",
        "Rows": "ends chances owners firsts",
        "Feedback": "action awake seen losses seen_own loss region graph accepts labelled errors t features cost "
        "levels model_losses sightings",
    }.items()
}


def _if(condition: bool, fields: str) -> str:
    return fields if condition else ""


# The arrays of each state in order: "field" is one, "field:Layout" is a record, and ":Layout" adds another's fields.
# Where they varied, a function chooses from the arrays that come next.
_LAYOUTS: dict[str, str | Callable[["_Reader"], str]] = {
    "Sum": lambda r: "total excess" if r.next_is("f") else "total",
    "Tally": "count total:Sum",
    "GraphTally": ":Tally :KeptBounds",
    "KeptBounds": lambda r: _if(r.next_is("f", 1), "centres roots"),
    "Estimates": lambda r: "sums:Sum" + _if(r.sleeping, " attendance:Attendance"),
    "Attendance": "rounds sleepy usual weights:Sum sightings:Sum absence",
    "KeptEstimates": "sums:Sum weights written masses base",
    "Graph": lambda r: "leaving:Rows :Entering loops" if r.next_is_rows() else ":Matrix",
    "Entering": lambda r: _if(r.next_is_rows(), "entering:Rows"),
    "Rows": lambda r: "ends chances owners firsts" if r.next_is("f", ahead=1) else "ends owners firsts",
    "Matrix": lambda r: "words" if r.next_is("u") else ":",
    "ToldGraph": lambda r: _if(r.learner.graph == "known", "graph:Graph"),
    "ExpertTally": "count abstentions:Sum errors:Sum least leaders unit",
    "Regression": "table:Sum",
    **dict.fromkeys(["AUER", "FTAL", "GaussianThompson", "UCB", "UCBABS", "UCBSLG"], ":Tally"),
    **dict.fromkeys(["AUERN", "UCBN"], ":GraphTally"),
    **dict.fromkeys(["LinTS", "LinUCB", "LogisticUCB"], ":Regression"),
    **dict.fromkeys(["SquareCB", "SquareCBG"], lambda r: ":Regression" if r.learner.model is None else ":Descent"),
    "DiscountedUCB": "counts:Sum totals:Sum rounds:Sum fading",
    "EdgeCatcher": "survey:Survey plan:Plan reduction:Reduction block:Block ended length next_start threshold "
    "switch_time",
    "Survey": "counts sweep:Matrix left arm",
    "Plan": "graph:Matrix alpha dominating",
    "Reduction": "state:Base rounds arm means",
    "Block": "total sightings",
    "EpsGreedyLP": lambda r: "tally:Tally cover" + _if(r.sleeping, " graph:Graph"),
    "Exp3": lambda r: f"estimates:Estimates eta weights {_if(not r.sleeping and r.num_arms > 16, 'base')} mass chance",
    "Exp3ABS": "estimates:Sum label_chance eta",
    "Exp3Edge": "lags:Sum scale:Sum baselines sightings graph:EdgeCounts explore play doubts usual",
    "EdgeCounts": lambda r: "sources targets hits found trials" if r.next_is("i", ahead=2) else "edges trials",
    "Exp3G": lambda r: (
        f"estimates:{_if(r.next_is_kept(), 'Kept')}Estimates play graph:Graph threshold eta gamma explore"
    ),
    "Exp3IX": "estimates:Estimates play moments:Sum :ToldGraph",
    "Exp3S": lambda r: f"weights play {_if(r.sleeping, 'rewards:Estimates')} gamma alpha :ToldGraph",
    "Exp3SET": lambda r: f"estimates:{'KeptEstimates' if r.next_is_kept() else 'Estimates play'} eta :ToldGraph",
    "FS": lambda r: ":ExpertTally" if r.abstention else ":Tally",
    "Hedge": "totals:Estimates eta",
    "KLABS": lambda r: (
        "known:Knowledge grounds:Grounds savings borrowed"
        if r.next_is("i", 1)
        else "regions:Tally pool:Tally visits borrowed"
    ),
    "Knowledge": "overall:Tally levels:Levels deferred:Levels lead drift",
    "Levels": "labels:Tally visits",
    "Grounds": "expected leader deputy challenged deferred probed",
    "KLUCBN": "tally:Tally missed",
    "OTCG": "estimates:Estimates play counts graph looped threshold least_threshold theta_sum:Sum theta_max "
    "commitment:Commitment switch_time",
    "Commitment": "eta gamma explore",
    "Scout": lambda r: f"tally:Tally {_if(r.sleeping, 'usual:Usual')} horizon graph:Graph",
    "Usual": "sleepy stake free",
    "SleepingExp3": lambda r: f"estimates:Sum {_if(r.sleeping, 'wakings')} divisor eta log_horizon",
    "SlidingWindowUCB": "tally:Tally seen losses",
    "Thompson": "tally:Tally",
    "TsallisINF": "estimates:Estimates play",
    "UCBGT": "tally:ExpertTally conflicts",
    "UCBMaxN": "tally:Tally entering:Graph",
    "UCBNT": "tally:ExpertTally :Subsets",
    "Subsets": lambda r: _if(r.next_is("b", 2), "subsets"),
    "Uniform": "",
}


def recognises(names: Iterable[str]) -> bool:
    return {_HASH, "regions", "arr_0"} <= set(names)


def read(arrays: dict[str, Any], setup: Setup, first: object, settings: dict[str, Any]) -> Saved | None:
    """A file's contents by name, or None if its hash is not that of `setup`, whose `settings` these are."""
    listed = [arrays[f"arr_{place}"] for place in range(len(arrays) - 2)]
    key = max(place for place, array in enumerate(listed) if array.dtype == np.uint32)  # The run's key ends the state.
    shapes = _shapes(listed[:key], first)
    # A learner may since have changed its defaults, or whether arms sleep by default.
    for old_defaults, sleeping in itertools.product([False, True], [settings["sleeping"], not settings["sleeping"]]):
        if _hash(setup, shapes, old_defaults, sleeping) == str(arrays[_HASH]):
            break
    else:
        return None
    reader = _Reader(setup, sleeping)
    try:
        reader.read_all(listed[:key], lambda: reader.read_state("state", setup.learner, lambda: first))
        reader.read_all(listed[key:], reader.read_round)
    except IndexError:
        return None
    added = list(_added_settings("learner", setup.learner))
    known = {name: value for name, value in settings.items() if not any(lies_in(name, place) for place in added)}
    return Saved(known | {"sleeping": sleeping}, reader.named | {"regions": arrays["regions"]})


def _hash(setup: Setup, shapes: list[tuple[int, ...]], old_defaults: bool, sleeping: bool) -> str:
    learner, problem, _ = setup
    name = _built_in_class(learner).__name__
    label = _LEARNERS[name][0] if name in _LEARNERS and is_built_in(learner) else label_of(learner)
    fixed = list(_fields(learner, static=True, old_defaults=old_defaults).values())
    form = problem.num_arms, int(problem.horizon), problem.num_regions, not sleeping, problem.binary
    leaves = to_arrays(list(_leaves(tuple(setup), old_defaults)))
    arrays = [hashlib.sha256(np.ravel(leaf).tobytes()).hexdigest() for leaf in leaves]
    text = without_addresses(repr((label, fixed, form, (problem.feature_shape, shapes), arrays)))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _shapes(state: list[np.ndarray], first: object) -> list[tuple[int, ...]]:
    """The shapes that were hashed. A key, which only users' own states hold, was saved with one more axis."""
    leaves = zip(jax.tree.leaves(first), to_arrays(first), strict=True)
    are_keys = (array.ndim > jnp.ndim(leaf) for leaf, array in leaves if array.dtype == np.uint32)
    return [one.shape[:-1] if one.dtype == np.uint32 and next(are_keys, False) else one.shape for one in state]


def _built_in_class(record: object) -> type:
    """The class in the tables that `record` is of or inherits from, or else `object`."""
    ours = (cls for cls in type(record).__mro__ if cls.__module__.startswith("sleepjax."))
    return next((cls for cls in ours if cls.__name__ in _LEARNERS or cls.__name__ in _RECORDS), object)


def _fields(record: object, static: bool, old_defaults: bool = False) -> dict[str, Any]:
    """The static or the other fields that a record had then, in their order then, with a subclass's own last."""
    cls, defaults = _built_in_class(record), defaults_of(record)
    _, arrays, fixed = _LEARNERS.get(cls.__name__, ("", _RECORDS.get(cls.__name__, {}), {}))
    values = {}
    for name, default in (fixed if static else arrays).items():
        if name in defaults and not (old_defaults and equals_default(getattr(record, name), defaults[name])):
            values[name] = getattr(record, name)
        else:
            values[name] = np.float32(default) if isinstance(default, float) else default
    inherited = getattr(cls, "__dataclass_fields__", ())
    for field in dataclasses.fields(record) if dataclasses.is_dataclass(record) else ():
        if field.name not in inherited and bool(field.metadata.get("static")) == static:
            values[field.name] = getattr(record, field.name)
    return values


def _parts(tree: object, is_part: Callable[[object], bool]) -> list[tuple[str, Any]]:
    return [(jax.tree_util.keystr(path), part) for path, part in jax.tree.leaves_with_path(tree, is_leaf=is_part)]


def _is_in_tables(record: object) -> bool:
    return _built_in_class(record) is not object


def _leaves(tree: object, old_defaults: bool) -> Iterator[object]:
    """A pytree's leaves, in their order then."""
    for _, part in _parts(tree, _is_in_tables):
        if _is_in_tables(part):
            yield from _leaves(list(_fields(part, False, old_defaults).values()), old_defaults)
        else:
            yield part


def _added_settings(place: str, tree: object) -> Iterator[str]:
    """The settings that built-in classes have gained since. The hash cannot vouch for them."""
    for path, part in _parts(tree, _is_in_tables):
        if _is_in_tables(part):
            known = _fields(part, static=False) | _fields(part, static=True)
            yield from (f"{place}{path}.{name}" for name in defaults_of(part) if name not in known)
            for name, value in known.items():
                yield from _added_settings(f"{place}{path}.{name}", value)


class _Reader:
    """Gives the arrays their names, from first to last. If they do not fit it raises `IndexError`."""

    learner: Any  # the one whose state is being read
    sleeping: bool
    num_arms: int
    abstention: bool

    def __init__(self, setup: Setup, sleeping: bool) -> None:
        self.learner, problem, _ = setup
        self.sleeping = sleeping
        self.num_arms = problem.num_arms
        self.abstention = problem.experts is not None
        self.has_features = problem.feature_shape is not None
        self.named: dict[str, Any] = {}
        self.left: deque[np.ndarray] = deque()

    def read_all(self, arrays: list[np.ndarray], read: Callable[[], None]) -> None:
        self.left = deque(arrays)
        read()
        if self.left:
            raise IndexError

    def next_is(self, kinds: str, *ndims: int, ahead: int = 0) -> bool:
        """Whether the next array, or one further `ahead`, is of one of NumPy's `kinds` and has one of `ndims`."""
        array = self.left[ahead] if ahead < len(self.left) else None
        return array is not None and array.dtype.kind in kinds and (not ndims or array.ndim in ndims)

    def next_is_rows(self) -> bool:
        return self.next_is("iu", 2) and self.left[0].dtype != np.uint32

    def next_is_kept(self) -> bool:
        """Whether two sums are followed by the blocks of weights that were kept on a sparse graph."""
        return self.next_is("f", 2, ahead=2)

    def take(self, names: str, form: str = "{}", when: bool = True) -> None:
        """Give the next arrays these names, each put into `form`."""
        for name in _if(when, names).split():
            self.named[form.format(name)] = self.left.popleft()

    def read_state(self, place: str, learner: object, today: Callable[[], Any]) -> None:
        """`today` gives the learner's state as it now is, which is needed only for the parts that users wrote."""
        outer, self.learner = self.learner, learner
        if is_built_in(learner) and type(learner).__name__ in _LEARNERS:
            self.read_layout(place, type(learner).__name__, today)
        else:
            self.read_like(place, today())
        self.learner = outer

    def read_layout(self, place: str, name: str, today: Callable[[], Any]) -> None:
        # These two hold users' own pytrees. If their fields are renamed, only the attributes of `today()` follow.
        if name == "Descent":
            self.read_like(f"{place}.params", today().oracle.params)
            self.read_like(f"{place}.moments", today().oracle.moments)
        elif name == "Base" and self.learner.base is not None:
            self.read_state(place, self.learner.base, lambda: today().reduction.state)
        else:
            layout = _LAYOUTS["Exp3G" if name == "Base" else name]
            for entry in (layout if isinstance(layout, str) else layout(self)).split():
                field, _, inner = entry.partition(":")
                inside = f"{place}.{field}" if field else place
                if inner:
                    self.read_layout(inside, inner, today)
                else:
                    self.named[inside] = self.left.popleft()

    def read_like(self, place: str, tree: object) -> None:
        """A user's own pytree is in the order that it has today, but the built-in records within it may not be."""
        for path, part in _parts(tree, is_built_in):
            name, inside = type(part).__name__, place + path
            if not is_built_in(part):
                self.named[inside] = array = self.left.popleft()
                if array.dtype.kind == "V":  # The type's name was lost, but not its bits.
                    self.named[inside] = array.view(jnp.bfloat16 if array.itemsize == 2 else part.dtype)
            elif name in ("Sum", "Tally", "Estimates"):
                self.read_layout(inside, name, lambda: None)
            elif name in _RECORDS:
                for field, value in _fields(part, static=False).items():
                    self.read_like(f"{inside}.{field}", value)
            elif len(wrapped := self._wrapped_learners()) == 1:
                outer = self.learner
                name, self.learner = wrapped.popitem()
                self.read_layout(inside, name, lambda part=part: part)  # type: ignore[misc]
                self.learner = outer
            else:
                for inner, leaf in _parts(part, lambda _: False):
                    self.read_like(inside + inner, leaf)

    def _wrapped_learners(self) -> dict[str, Any]:
        """The built-in learners that a user's learner inherits from or holds, by class."""
        found = {_built_in_class(part).__name__: part for _, part in _parts(self.learner, _is_in_tables)}
        return {name: part for name, part in found.items() if name in _LEARNERS}

    def read_round(self) -> None:
        self.take("key")
        if self.next_is("b", 2):  # the experts' subsets, which belong to the problem
            self.left.popleft()
        last, shown = "last['{}']", "shown.{}"
        self.take("t action", last)
        self.take("accepts labelled errors cost loss" if self.abstention else "awake revealed losses own loss", last)
        self.take("features", last, when=self.next_is("f"))
        self.take("graph", last, when=self.next_is("b", 2))
        self.take("levels model_losses", last, when=self.next_is("i", 1))
        self.take("region", last, when=self.next_is("iu", 0))
        self.take("awake", shown)
        self.take("region", shown, when=self.next_is("iu", 0))
        self.take("graph", shown, when=self.next_is("f", ahead=1) if self.has_features else self.next_is("bf", 2))
        self.take("features", shown, when=self.has_features)
        self.take("accepts cost", shown, when=self.abstention)
        self.take("levels offers", shown, when=len(self.left) == 5)
        self.take("0 1", "pending[{}]", when=len(self.left) == 3)
        self.named |= dict(zip(["t", "action", "waiting", "abstained"], self.left.popleft(), strict=True))
