import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import sleepjax as sj
from sleepjax.engine.saving.provenance import describe
from sleepjax.engine.sweeps.grid import Grid
from sleepjax.experiments.names import find_learner, find_public, learner_classes, public_names

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = 'horizon = 50\nseeds = 2\nlearners = ["UCB"]\n'
LOSSES = '[env]\nlosses = {type = "Bernoulli", means = [0.2, 0.5, 0.8]}\n'


@pytest.fixture
def load(tmp_path):
    """Reads a text as an experiment file that is not in the working folder."""

    def read(text, **files):
        for name, content in files.items():
            (tmp_path / ".".join(name.rsplit("_", 1))).write_text(content)
        (tmp_path / "e.toml").write_text(text)
        return sj.load_experiment(tmp_path / "e.toml")

    return read


def grid_of(experiment):
    return Grid(*(experiment.arguments[name] for name in ("learners", "env", "horizon")), None)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_examples_run_and_draw(path, tmp_path, request):
    sizes = {"draws": 2, "seeds": 1}
    if needed := {"letter": "letter-recognition.data", "routing": "mmlu_routing.csv"}.get(path.stem):
        shutil.copy(request.getfixturevalue("data_dir") / needed, tmp_path)
        shutil.copy(EXAMPLES / "always.py", tmp_path)
        path, sizes = Path(shutil.copy(path, tmp_path)), {"horizon": 200, "seeds": 2}
    experiment = sj.load_experiment(path)
    result = experiment.run(**sizes)
    assert np.isfinite(sj.final(result).regret).all()
    assert list(result.learner.values) == list(experiment.arguments["learners"])
    assert result.attrs["experiment"] == path.read_text()
    assert sj.plot(result, **experiment.plot).axes


def test_a_file_gives_what_python_gives(load):
    result = load("""
        horizon = 50
        seeds = [3, 7]
        draws = 2
        key = 5
        checkpoints = [10, 50]
        record = ["pulls"]
        attrs = {purpose = "a check"}
        learners = [{type = "auer_n", label = "mine", beta = {over = "beta", values = [0.5, 2]}}]
        [env]
        losses = {type = "Bernoulli", means = {type = "RandomMeans", num_arms = 3}}
        graph = {type = "erdos-renyi", density = {over = "density", values = {sparse = 0.1, dense = 0.9}}}
        awake = [0.9, 0.5, 0.7]
    """).run()
    graph = sj.graphs.ErdosRenyi(sj.over("density", {"sparse": 0.1, "dense": 0.9}))
    env = sj.Environment(sj.Bernoulli(sj.RandomMeans(3)), graph, [0.9, 0.5, 0.7])
    learners = {"mine": sj.AUERN(beta=sj.over("beta", [0.5, 2]))}
    expected = sj.simulate(
        learners, env, horizon=50, seeds=[3, 7], draws=2, key=5, checkpoints=[10, 50], record=["pulls"]
    )
    assert result.equals(expected)
    assert json.loads(result.attrs["settings"]) == json.loads(expected.attrs["settings"])
    assert result.attrs["purpose"] == "a check"


def test_every_learner_is_found_by_label_and_class_name():
    learners = learner_classes()
    assert {"UCB", "UCB-ABS", "AUER-N", "Exp3.G"} <= set(learners)
    for label, learner in learners.items():
        for name in (label, label.lower().replace("-", " "), learner.__name__.upper()):
            assert find_learner(name, Path()) is learner


def test_every_public_name_is_found():
    for name in public_names():
        *package, last = name.split(".")
        assert find_public(name, Path()) is getattr(getattr(sj, package[0]) if package else sj, last)
    assert find_public("faulty bandit", Path(), "graphs") is sj.graphs.FaultyBandit
    assert find_public("FaultyBandit", Path(), "instances") is sj.instances.faulty_bandit


@pytest.mark.parametrize(
    ("name", "meant"), [("bernoulli", sj.Bernoulli), ("uniform", sj.Uniform), ("Tally", sj.rules.Tally)]
)
def test_a_part_of_learners_gives_way_to_any_other_of_its_name(name, meant):
    assert find_public(name, Path()) is meant


@pytest.mark.parametrize(
    "losses",
    [
        '"l.csv"',
        '{file = "l.csv"}',
        '{type = "Table", losses = "l.csv"}',
        '{type = "Table", losses = {file = "l.csv"}}',
    ],
)
def test_files_are_relative_to_the_experiment(load, tmp_path, losses):
    before = Path.cwd()
    arguments = load(
        f'out = "r/x.nc"\n{HEAD}[env]\nlosses = {losses}\ngraph = {{file = "g.txt", directed = true}}\nawake = "a.csv"',
        l_csv="a,b,c\n0.1,0.2,0.3\n0.6,0.5,0.4\n",
        g_txt="a b\nb c\n",
        a_csv="a,b,c\n1,0,1\n0,1,1\n",
    ).arguments
    env = arguments["env"]
    np.testing.assert_allclose(env.losses.losses, [[0.1, 0.2, 0.3], [0.6, 0.5, 0.4]])
    assert env.graph.probabilities.tolist() == [[1, 1, 0], [0, 1, 1], [0, 0, 1]]
    assert env.awake.tolist() == [[1, 0, 1], [0, 1, 1]]
    assert arguments["out"] == tmp_path / "r" / "x.nc"
    assert Path.cwd() == before


@pytest.mark.parametrize("like", ['"a.csv"', '{file = "a.csv", categories = "one-hot"}', '{use = "data"}'])
def test_a_test_file_is_read_like_its_training_file(load, like):
    text = f'{HEAD}let.data = "a.csv"\n[env]\ncost = 0.1\ndata = {{file = "b.csv", like = {like}}}'
    env = load(text, a_csv="town,label\nash,0\nyew,1\n", b_csv="town,label\nyew,1\n").arguments["env"]
    assert env.data.features.tolist() == [[0, 1]]


def test_a_graph_for_each_awake_set(load):
    env = load(f"""{HEAD}[env]
        losses = {{type = "Gaussian", means = [[0.1, 0.2], [0.4, 0.3]], sd = 0.5}}
        awake = {{type = "AwakeSets", sets = [[true, false], [true, true]], probabilities = [0.25, 0.75]}}
        graph = ["Full", [[1, 0.5], [0, 1]]]
    """).arguments["env"]
    awake = sj.AwakeSets([[True, False], [True, True]], [0.25, 0.75])
    expected = sj.Environment(sj.Gaussian([[0.1, 0.2], [0.4, 0.3]], 0.5), [sj.graphs.Full(), [[1, 0.5], [0, 1]]], awake)
    assert describe(env) == describe(expected)


def test_axes_over_kinds_are_named_as_written(load):
    text = f'{HEAD}{LOSSES}graph = {{over = "graph", values = ["none", "Ring", "g.txt"]}}'
    grid = grid_of(load(text, g_txt="x y\ny z\n"))
    assert grid.coords["graph"].tolist() == ["none", "Ring", "g.txt"]
    assert [type(world.env.graph).__name__ for world in grid.worlds] == ["NoneType", "Ring", "Matrix"]


def test_an_instance_gets_the_horizon_and_its_axes(load):
    grid = grid_of(
        load("""
        horizon = {over = "horizon", values = [1000, 4000]}
        seeds = 1
        learners = [{type = "AUER-N", beta = {over = "num_arms"}}]
        axes = {num_arms = [2, 3, 4]}
        env = {type = "instances.faulty_bandit", eps = 0.5}
    """)
    )
    assert len(grid.pairs) == 6
    for pair in grid.pairs:
        world, arms = grid.worlds[pair.world], grid.coords["num_arms"][pair.point["num_arms"]]
        expected = sj.instances.faulty_bandit(world.horizon, 0.5, arms)
        assert world.horizon == grid.coords["horizon"][pair.point["horizon"]]
        assert pair.learner.beta == arms
        np.testing.assert_array_equal(world.env.draw(0, 0).losses.means, expected.draw(0, 0).losses.means)


def test_own_functions_and_modules_of_one_name(tmp_path):
    for folder, module, mean in [("a", "own", 0.25), ("b", "own", 0.5), ("c", "random", 0.75)]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{module}.py").write_text(
            f"import sleepjax as sj\ndef make(K):\n    return sj.Environment(sj.Bernoulli([{mean}] * K))\n"
        )
        (tmp_path / folder / "e.toml").write_text(f'{HEAD}env = "{module}:make"\naxes.K = [2, 3]')
        worlds = grid_of(sj.load_experiment(tmp_path / folder / "e.toml")).worlds
        assert [world.env.losses.means.tolist() for world in worlds] == [[mean] * 2, [mean] * 3]


def test_a_list_becomes_an_array_where_a_users_field_is_declared_as_one(load):
    game = (
        "import jax, sleepjax as sj\n@sj.pytree\nclass Doubled(sj.Game):\n"
        "    halves: jax.Array\n    parts: list[jax.Array] = ()\n"
        "    def round(self, state, key, t):\n        return sj.Round(losses=self.halves * 2)\n"
    )

    def games(halves):
        text = f'{HEAD}env = {{type = "doubled:Doubled", parts = [1, 2], halves = {halves}}}'
        grid = grid_of(load(text, doubled_py=game))
        assert all(world.env.parts == [1, 2] for world in grid.worlds)
        return grid.coords, [(world.env.halves * 2).tolist() for world in grid.worlds]

    assert games("[0.1, 0.4]") == ({}, [[0.2, 0.8]])
    assert games('{over = "h", values = [[0.1, 0.4], [0.3]]}')[1] == [[0.2, 0.8], [0.6]]
    coords, doubled = games('[0.1, {over = "h", values = [0.2, 0.3]}]')
    assert (coords["h"].tolist(), doubled) == ([0.2, 0.3], [[0.2, 0.4], [0.2, 0.6]])
    with pytest.raises(sj.InputError, match=r"at env: halves .* one length"):
        games("[[0.1, 0.4], [0.3]]")


def test_let_shares_values_along_axes(load):
    grid = grid_of(
        load(f"""{HEAD}
        [let]
        data = {{file = "wine", positive = {{over = "positive", values = [0, 2]}}}}
        parts = {{type = "data.split", fraction = 0.5}}
        [env]
        data = {{use = "parts.test"}}
        cost = 0.1
        experts = {{type = "Hyperplanes", count = 5}}
    """)
    )
    assert grid.coords["positive"].tolist() == [0, 2]
    for world, positive in zip(grid.worlds, [0, 2], strict=True):
        expected = sj.load_dataset("wine", positive=positive).split(0.5).test
        assert world.env.data.fingerprint == expected.fingerprint


@pytest.mark.slow
def test_trained_and_fitted_experts_are_those_of_python(load):
    text = f"""{HEAD}
        [let]
        data = "iris"
        parts = {{type = "data.split"}}
        tree = {{type = "sklearn.tree:DecisionTreeClassifier", max_depth = 1, random_state = 0}}
        fitted = {{type = "tree.fit", X = {{use = "parts.train.features"}}, y = {{use = "parts.train.labels"}}}}
        [env]
        data = {{use = "parts.test"}}
        cost = {{over = "cost", values = [0.1, 0.4]}}
    """
    parts, cost = sj.load_dataset("iris").split(), sj.over("cost", [0.1, 0.4])
    tree = DecisionTreeClassifier(max_depth=1, random_state=0).fit(parts.train.features, parts.train.labels)
    for written, experts in [
        ('type = "FromModels", models = [{use = "fitted"}]', sj.experts.FromModels([tree])),
        (
            'type = "train", data = {use = "parts.train"}, cost = {over = "cost"}, steps = 20',
            sj.experts.train(parts.train, cost, steps=20),
        ),
    ]:
        expected = Grid([sj.UCB()], sj.Abstention(parts.test, cost, experts), 50, None)
        for one, other in zip(grid_of(load(f"{text}experts = {{{written}}}")).worlds, expected.worlds, strict=True):
            jax.tree.map(np.testing.assert_array_equal, one.env.table(), other.env.table())


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (HEAD.replace("horizon", "horizn") + LOSSES, ["top level", "'horizn'", "mean 'horizon'"]),
        (HEAD.replace("seeds = 2", "") + LOSSES, ["'seeds' is missing"]),
        (HEAD.replace('"UCB"', '"UCB", "UCB-ASB"') + LOSSES, ["learners[1]", "'UCB-ASB'", "mean 'UCB-ABS'"]),
        (HEAD.replace('"UCB"', '{type = "UCB", bta = 1}') + LOSSES, ["learners[0]", "'bta'", "mean 'beta'"]),
        (HEAD.replace('"UCB"', '{typ = "UCB"}') + LOSSES, ["learners[0]", "'typ'", "mean 'type'"]),
        (HEAD.replace('"UCB"', '{type = "UCB", beta = "x"}') + LOSSES, ["learners[0]", "beta"]),
        (HEAD.replace('"UCB"', '"UCB", {type = "UCB", beta = 1}') + LOSSES, ["learners[1]", "own label"]),
        (HEAD.replace('"UCB"', '"absent:Mine"') + LOSSES, ["learners[0]", "absent.py"]),
        (HEAD + LOSSES.replace("Bernoulli", "Bernouli"), ["env.losses", "mean 'Bernoulli'"]),
        (HEAD + LOSSES.replace("means", "mean"), ["env.losses", "'mean'", "mean 'means'"]),
        (HEAD + LOSSES.replace("0.8", "1.8"), ["env.losses", "1.8"]),
        (HEAD + LOSSES + "awak = 0.5", ["at env:", "mean 'awake'"]),
        (HEAD + LOSSES + "draws = 2", ["at env:", "'draws'", "above the first"]),
        (HEAD + LOSSES + 'awake = {over = "p", valus = [1]}', ["env.awake", "mean 'values'"]),
        (HEAD + LOSSES + 'awake = {ovr = "p", values = [1]}', ["env.awake", "mean 'over'"]),
        (HEAD + LOSSES + 'awake = {over = "p"}', ["env.awake", "no values"]),
        (HEAD + LOSSES + 'graph = "absent.txt"', ["env.graph", "absent.txt"]),
        (HEAD + LOSSES + 'graph = "Rng"', ["env.graph", "mean 'Ring'"]),
        (HEAD + LOSSES + "[axes]\nK = [1, 2]", ["axes.K", "Nothing uses"]),
        (HEAD + LOSSES + "[plot]\nlgy = true", ["at plot", "mean 'logy'"]),
        (HEAD + '[env]\ncost = 0.1\ndata = {file = "wine", postive = 1}', ["env.data", "mean 'positive'"]),
        (HEAD + LOSSES + 'awake = "0.7"', ["env.awake", "quotes", "awake = 0.7"]),
        (HEAD + '[env]\ncost = [0.1, 0.2]\ndata = "breast_cancer"', ['{ over = "cost", values']),
        (HEAD.replace('"UCB"', '{type = "UCB", beta = [1, 2]}') + LOSSES, ['{ over = "beta", values']),
        (HEAD + "env = [", ["not valid TOML"]),
    ],
)
def test_mistakes_are_named_with_their_place(load, text, parts):
    with pytest.raises(sj.InputError) as caught:
        load(text)
    for part in ["e.toml", *parts]:
        assert part in str(caught.value)
