"""`Live`'s files: those of earlier releases, migrations, refusals, and every type that a state can hold."""

import dataclasses
import json
import pickle
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.engine.saving import resume
from sleepjax.engine.sweeps.tiles import Progress
from sleepjax.engine.traced import to_arrays
from sleepjax.live import format1 as live_format1
from sleepjax.live import migrations as live_migrations
from sleepjax.live.migrations import Saved
from sleepjax.protocol.learner import Learner
from tests.fixtures.live_runs import FLAKY, MOMENTS, ROUNDS, RUNS, SAVED_AT, Mine, Run, X

QUICK = {"UCBSLG-sleeping", "Exp3IX-after", "UCBNT-subsets", "LinUCB-features", "KLABS-scores", "Mine", "Halves"}
NEW_DEFAULTS = {"KLABS-scores", "GaussianThompson-awake"}
HEAD_TO_HEAD = {
    *(f"{name}-sleeping" for name in ("Exp3", "Hedge", "TsallisINF", "Exp3G-flaky", "Exp3Edge-flaky", "OTCG-flaky")),
    *("Exp3IX-ring", "Exp3SET-ring", "Exp3S-ring", "Exp3IX-after", "Wrapper", "Subclass"),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder of the files in version 1."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "live_format1.tar.xz") as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "live.npz"


@pytest.fixture
def add_migration(monkeypatch):
    monkeypatch.setattr(live_migrations, "MIGRATIONS", list(live_migrations.MIGRATIONS))
    return live_migrations.MIGRATIONS.append


def index_of(released):
    return json.loads((released / "runs.json").read_text())


def saved_run(run, path):
    """Save `run` part of the way through, and give the actions that follow."""
    run.play(live := run.live(), SAVED_AT)
    live.save(path)
    return run.play(live, ROUNDS)


def as_built_in(name, **namespace):
    """A later version of a built-in learner."""
    return sj.pytree(type(name, (Learner,), {"__module__": "sleepjax.learners.later"} | namespace))


def cases(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in names]


@pytest.mark.parametrize("name", cases(sorted(HEAD_TO_HEAD)))
def test_a_released_file_keeps_what_was_learned_of_sleeping_arms(name, released, path):
    """The rule has changed since, so the actions have too. Arm 2 loses 2/3 more than arms 0 and 3, and arm 1 1/3."""
    run = RUNS[name]
    live = run.live()
    for moment in MOMENTS:
        live.load(released / f"{name}.{moment}.npz").save(path)
        with np.load(released / f"{name}.{moment}.npz") as old, np.load(path) as new:
            [leads] = [new[one] for one in new if one.endswith("pairs.leads.total")]
            kept = [np.abs(new[one]) for one in new if one.startswith("state")]
            vectors = [old[one] for one in old if one.startswith("arr_") and old[one].dtype == np.float32]
        assert leads[0, 2] > 0 if moment != "start" else not leads.any()
        assert sum(any(np.array_equal(np.abs(one), other) for other in kept) for one in vectors if one.size == 4) >= 2
    assert len(run.play(live.load(path), ROUNDS)) == ROUNDS - SAVED_AT


@pytest.mark.parametrize("name", cases(sorted(NEW_DEFAULTS)))
def test_a_released_file_keeps_all_its_arrays_under_a_new_default(name, released, path):
    run = RUNS[name]
    live = run.live()
    for moment in MOMENTS:
        live.load(released / f"{name}.{moment}.npz").save(path)
        with np.load(released / f"{name}.{moment}.npz") as old, np.load(path) as new:
            kept = [new[one] for one in new if one.startswith("state")]
            learned = [old[f"arr_{place}"] for place in range(len(index_of(released)[name]["names"]))]
        assert all(any(np.array_equal(one, other) for other in kept) for one in learned)
    assert len(run.play(live.load(path), ROUNDS)) == ROUNDS - SAVED_AT


@pytest.mark.parametrize("name", cases(name for name in RUNS if name not in HEAD_TO_HEAD | NEW_DEFAULTS))
def test_a_released_file_plays_on_as_the_release_did(name, released, path, monkeypatch):
    run, expected, read, names = RUNS[name], index_of(released)[name], live_format1.read, []

    def watched(*arguments):
        saved = read(*arguments)
        names.append([name for name in saved.arrays if name.startswith("state")])
        return saved

    monkeypatch.setattr(live_format1, "read", watched)
    for loader in ("load", "loads"):
        monkeypatch.delattr(pickle, loader)
    live = run.live()
    for moment in MOMENTS:
        live.load(released / f"{name}.{moment}.npz").save(path)
        for file in released / f"{name}.{moment}.npz", path:
            start = live.load(file).t
            assert start == (0 if moment == "start" else SAVED_AT)
            if moment == "acted":
                run.observe(live, expected["actions"][start - 1])
            assert run.play(live, ROUNDS) == expected["actions"][start:]
    assert names == [expected["names"]] * 6


@pytest.mark.parametrize(
    ("name", "setting"),
    [("LinUCB-features", "alpha"), ("SquareCB-features", "gamma")]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [
            ("LinTS-features", "sd"),
            ("LogisticUCB-features", "alpha"),
            ("LinUCB-hyperplanes", "alpha"),
            ("SquareCBG-arm-features", "gamma"),
            ("SquareCB-model", "gamma"),
        ]
    ],
)
def test_a_contextual_default_goes_on_from_the_released_predictions(name, setting, released):
    then = RUNS[name]
    now = Run(dataclasses.replace(then.learner, **{setting: None}), then.arms, **then.options)
    lives = [run.live().load(released / f"{name}.observed.npz") for run in (then, now)]
    old, new = (getattr(live.state, "oracle", live.state) for live in lives)
    features = np.random.default_rng(0).random(then.options.get("feature_shape", X.shape[1]))
    predictions = (one.fit(features) if hasattr(one, "fit") else one.losses(features) for one in (new, old))
    np.testing.assert_allclose(*predictions, atol=1e-6)
    assert len(now.play(lives[1], ROUNDS)) == ROUNDS - SAVED_AT
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(lives[1].state))


def test_every_released_learner_has_a_file():
    assert set(live_format1._LEARNERS) <= {type(run.learner).__name__ for run in RUNS.values()}


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("UCB-awake", Run(sj.UCBN(), sleeping=False)),
        ("UCB-awake", Run(sj.UCB(beta=1), sleeping=False)),
        ("UCB-awake", Run(sj.UCB(), sleeping=True)),
        ("UCB-awake", Run(sj.UCB(), sleeping=False, horizon=401)),
        ("AUERN-ring", Run(sj.AUERN(), graph=FLAKY)),
        ("AUERN-cost", Run(sj.AUERN(), cost=0.3)),
        ("AUERN-cost", Run(sj.AUERN(), cost=0.2, predictors=2)),
        ("Mine", Run(Mine(greedy=False))),
    ],
)
def test_a_released_file_of_something_else_is_refused(name, other, released):
    with pytest.raises(sj.InputError, match="another learner, other settings or another problem"):
        other.live().load(released / f"{name}.observed.npz")


class Regrouped(NamedTuple):
    streak: Any
    sums: Any
    visits: Any


def test_migrations_carry_files_over_to_a_changed_learner(released, path, add_migration):
    """UCB gets a new label, setting and default, and a state that is renamed, reordered and has a new field."""
    original = sj.UCB(beta=2.0)
    actions = saved_run(Run(original, sleeping=False), path)

    def init(self, problem):
        tally = original.init(problem)
        return Regrouped(jnp.int32(100), {"low": tally.total.excess, "high": tally.total.total}, tally.count)

    def step(self, state, obs):
        tally = sj.rules.Tally(state.visits, sj.rules.Sum(state.sums["high"], state.sums["low"]))
        tally, action = original.step(tally, obs)
        return Regrouped(state.streak + 1, {"low": tally.total.excess, "high": tally.total.total}, tally.count), action

    fields = {"__annotations__": {"discount": float, "beta": float}, "discount": 1.0, "beta": 3.0}
    later = as_built_in("UCB", label="UCB1", init=init, step=step, **fields)
    run = Run(later(), sleeping=False)
    live, files = run.live(), {path: actions}
    files[released / "UCB-awake.observed.npz"] = index_of(released)["UCB-awake"]["actions"][SAVED_AT:]

    def change_settings(saved, current):
        if saved.settings["learner"] == "UCB":
            saved.settings["learner"] = "UCB1"
        if (saved.settings["learner.beta"], current.settings["learner.beta"]) == (2, 3):
            saved.settings["learner.beta"] = 3

    def regroup(saved, current):
        for place in saved.places("count", "total"):
            saved.rename(f"{place}.count", f"{place}.visits")
            saved.rename(f"{place}.total", f"{place}.sums")
            saved.start_afresh(f"{place}.run")

    def rename_again(saved, current):
        saved.rename("state.run", "state.streak")
        saved.rename("state.sums.total", "state.sums['high']")
        saved.rename("state.sums.excess", "state.sums['low']")

    add_migration(change_settings)
    for file in files:
        with pytest.raises(sj.InputError, match=r"state\.streak is absent in the file"):
            live.load(file)
    add_migration(regroup)
    add_migration(rename_again)
    for file, expected in files.items():
        assert run.play(live.load(file), ROUNDS) == expected
        assert live.state.streak == 100 + ROUNDS - SAVED_AT
        with pytest.raises(sj.InputError, match=r"learner\.discount is absent in the file and 0\.9 here"):
            Run(later(discount=0.9), sleeping=False).live().load(file)
    live.save(path)
    assert run.live().load(path).state.streak == live.state.streak


def test_a_migration_finds_records_at_any_depth_and_moves_only_whole_names():
    saved = Saved(
        {}, {"state.a.b": 1, "state.a.c[0]": 2, "state.ab": 3, "state[1].b": 4, "state[1].c": 5}, {"state.a.b"}
    )
    assert saved.places("b", "c") == ["state.a", "state[1]"]
    saved.rename("state.a", "state.z")
    saved.drop("state[1]")
    saved.start_afresh("state.ab")
    assert saved == Saved({}, {"state.z.b": 1, "state.z.c[0]": 2, "state.ab": 3}, {"state.z.b"})


def test_a_users_learner_may_reorder_its_state_and_gain_a_setting(path):
    def version(state_fields, **settings):
        state = NamedTuple("State", [(name, Any) for name in state_fields])
        namespace = {
            "__annotations__": dict.fromkeys(settings, float),
            "init": lambda self, problem: state(losses=jnp.zeros(4), bonus=jnp.arange(4.0)),
            "step": lambda self, s, obs: (s._replace(losses=s.losses + obs.last.losses), (s.losses - s.bonus).argmin()),
        }
        return Run(sj.pytree(type("Learner", (), namespace | settings))())

    actions, later = saved_run(version(["losses", "bonus"], a=1), path), version(["bonus", "losses"], b=1 / 3, a=1)
    assert later.play(later.live().load(path), ROUNDS) == actions
    with pytest.raises(sj.InputError, match=r"learner\.a is 1\.0 in the file and absent here"):
        version(["losses", "bonus"]).live().load(path)


@pytest.mark.parametrize(
    ("saved", "other", "difference"),
    [
        (Run(sj.UCB()), Run(sj.AUER()), "learner is UCB in the file and AUER here.$"),
        (Run(sj.UCB(0.1)), Run(sj.UCB(2.0)), "learner.beta is 0.1 in the file and 2.0 here"),
        (Run(sj.Exp3()), Run(sj.Exp3(0.5)), "learner.eta is None in the file and 0.5 here"),
        (Run(Mine()), Run(Mine(greedy=False)), "learner.greedy is True in the file and False here"),
        (Run(Mine(greedy=(1,))), Run(Mine(greedy=(1, 2))), "greedy is a collection of 1 in the file"),
        (Run(sj.UCB()), Run(sj.UCB(), 5, horizon=9), "num_arms is 4 in the file and 5 here; horizon is 400 in"),
        (Run(sj.UCB(), binary=True), Run(sj.UCB()), "binary is True in the file and False here"),
        (Run(sj.UCBN(), graph=FLAKY), Run(sj.UCBN(), graph=sj.graphs.Ring()), "graph is an array"),
        (Run(sj.UCBN(), cost=0.2), Run(sj.UCBN(), cost=0.3), "cost is 0.2 in the file and 0.3 here"),
        (Run(sj.EdgeCatcher(base=sj.UCB())), Run(sj.EdgeCatcher(base=sj.UCBN())), "learner.base is UCB in the file"),
    ],
)
def test_a_refusal_names_what_differs_and_changes_nothing(saved, other, difference, path):
    saved.live().save(path)
    live = other.live()
    state = live.state
    with pytest.raises(sj.InputError, match=difference):
        live.load(path)
    assert live.state is state


def test_a_file_of_a_later_version_is_neither_read_nor_replaced(path, add_migration):
    live = RUNS["UCB-awake"].live()
    add_migration(lambda saved, current: None)
    live.save(path)
    content, version = path.read_bytes(), live_migrations.newest_version()
    live_migrations.MIGRATIONS.pop()
    for method in live.load, live.save:
        with pytest.raises(sj.InputError, match=f"version {version}, and this sleepjax reads up to {version - 1}"):
            method(path)
    assert path.read_bytes() == content


def test_a_damaged_or_foreign_file_is_refused(path, released):
    live = RUNS["UCB-awake"].live()
    live.save(path)
    for content in path.read_bytes(), (released / "UCB-awake.start.npz").read_bytes():
        path.write_bytes(content[:-100])
        with pytest.raises(sj.InputError, match="damaged"):
            live.load(path)
    for arrays in {"state": 1}, {"live_settings": "", "regions": []}:
        np.savez(path, **arrays)
        with pytest.raises(sj.InputError, match=r"not written by Live\.save"):
            live.load(path)


def test_a_released_file_can_be_saved_over(released, path):
    path.write_bytes((released / "UCB-awake.observed.npz").read_bytes())
    RUNS["UCB-awake"].live().load(path).save(path)
    with np.load(path) as file:
        assert (file["t"], file["state.count"].sum()) == (SAVED_AT, SAVED_AT - 1)


@dataclasses.dataclass(frozen=True)
@jax.tree_util.register_static
class EveryType:
    def init(self, problem):
        kinds = "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "complex64", "int4", "uint8", "bool"
        arrays = {kind: jnp.arange(3.0).astype(kind) for kind in kinds} | {"a/b.c": jnp.bfloat16(0.3)}
        keys = jax.random.key(0), jax.random.split(jax.random.key(1, impl="rbg"), 3)
        return {"arrays": arrays, "keys": keys, "numbers": [0.1, 2, 1j, jnp.full(2, 0.5)], "none": {1: None}}

    def step(self, state, obs):
        arrays = jax.tree.map(lambda one: (one.astype("complex64").real + 1.3).astype(one.dtype), state["arrays"])
        keys = jax.random.fold_in(state["keys"][0], 1), state["keys"][1][::-1]
        return state | {"arrays": arrays, "keys": keys, "numbers": [3 * one for one in state["numbers"]]}, 0


@pytest.mark.parametrize("rounds", [0, 1])
def test_every_type_of_state_is_loaded_exactly(rounds, path):
    run = Run(EveryType())
    run.play(live := run.live(), rounds)
    live.save(path)
    loaded = run.live().load(path).state
    assert jax.tree.map(jax.typeof, loaded) == jax.tree.map(jax.typeof, live.state)
    assert [one.tobytes() for one in to_arrays(loaded)] == [one.tobytes() for one in to_arrays(live.state)]


def test_a_sweeps_journal_keeps_every_type_too(path):
    carry = [np.asarray(one).T for one in to_arrays(EveryType().init(None))]
    carry.append(np.arange(6).astype(jnp.bfloat16).reshape(2, 3).T)
    resume._write(path, {}, {"tile": Progress(5, carry.copy)})
    for found, expected in zip(resume._read(path)[1]["tile"].carry(), carry, strict=True):
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
