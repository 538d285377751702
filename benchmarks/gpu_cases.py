"""The problem on which the GPU benchmarks run each learner, and the same work as plain `jit(vmap(scan))`."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import sleepjax as sj
from benchmarks.cases import awake_sets
from benchmarks.rivals import plain_jax
from benchmarks.timing import spread_means
from sleepjax.engine.arguments import as_arrays
from sleepjax.engine.own_code import own_code
from sleepjax.engine.run import Run
from sleepjax.engine.sweeps.program import cached_program
from sleepjax.experiments import names
from sleepjax.protocol.keys import streams_of


@sj.pytree
class OwnUCB:
    """A user's UCB1, with nothing of sleepjax in it."""

    def init(self, problem):
        return jnp.zeros(problem.num_arms), jnp.zeros(problem.num_arms)

    def step(self, state, obs):
        count, total = state[0] + obs.last.seen, state[1] + obs.last.losses
        n = jnp.maximum(count, 1)
        bound = jnp.where(count > 0, total / n - jnp.sqrt(2 * jnp.log(obs.t) / n), -jnp.inf)
        return (count, total), jax.random.categorical(obs.key, jnp.where(bound == bound.min(), 0, -jnp.inf))


def start_cold():
    """Forget all that was traced and compiled, and keep nothing on disk."""
    jax.config.update("jax_enable_compilation_cache", False)
    jax.clear_caches()
    cached_program.cache_clear()
    own_code().traces.clear()


def learner_classes():
    return {one.__name__: one for one in (*names.learner_classes().values(), OwnUCB)}


def graph_of(arms):
    return np.eye(arms, dtype=bool) | (np.random.default_rng(0).random((arms, arms)) < 0.3)


def case(name, arms):
    """The learner with its default settings, and the kind of problem that it is meant for, by name and as itself."""
    learner, losses, graph = learner_classes()[name](), sj.Bernoulli(spread_means(arms)), graph_of(arms)
    needs, rng = getattr(learner, "needs", sj.Needs()), np.random.default_rng(0)
    if ".abstention." in type(learner).__module__:
        features = rng.normal(size=(2000, 4))
        data = sj.Dataset(features, features[:, 0] + rng.normal(size=2000) > 0)
        return learner, "abstention", sj.Abstention(data, cost=0.2)
    if needs.features:
        return learner, "linear", sj.Environment(sj.Linear(arms, 5), graph=graph)
    if needs.regions:
        return learner, "8 awake sets", sj.Environment(losses, graph=graph, awake=sj.AwakeSets(awake_sets(arms)))
    if name in ("AUER", "AUERN", "FTAL", "KLUCBN", "SleepingExp3"):
        return learner, "sleeping, graph", sj.Environment(losses, graph=graph, awake=0.7)
    if name in ("EdgeCatcher", "OTCG", "Exp3Edge"):
        return learner, "stochastic graph", sj.Environment(losses, graph=0.5 * graph)
    if needs.graph or name == "UCBN":
        return learner, "graph", sj.Environment(losses, graph=graph)
    return learner, "bandit", sj.Environment(losses)


def plain(name, arms, horizon, runs):
    """A function of `unroll` for every run's final regret.

    It is a version written for `jax.vmap` where there is one, and otherwise the learner itself under `jax.vmap`.
    """
    graph, eta = graph_of(arms), math.sqrt(2 * math.log(arms) / (arms * horizon))
    versions = {
        "UCB": [plain_jax.ucb],
        "OwnUCB": [plain_jax.ucb],
        "Exp3": [plain_jax.exp3, eta],
        "Thompson": [plain_jax.thompson],
        "AUERN": [plain_jax.auer_n, graph, 0.7],
        "UCBSLG": [plain_jax.ucb_slg, graph, awake_sets(arms)],
    }
    if name in versions:
        function, *settings = versions[name]
        return lambda unroll=1: function(spread_means(arms), horizon, runs, *settings, unroll=unroll)
    learner, _, env = case(name, arms)
    instance = env.draw(0, 0, analyse=learner.needs.analysis)

    def one_run(unroll, key):
        run = Run(as_arrays(learner), jax.tree.map(jnp.asarray, instance), streams_of(key), horizon, ())
        return run.read(jax.lax.fori_loop(1, horizon + 1, run.play, run.first, unroll=unroll))["regret"]

    def every_run(unroll=1):
        return jax.vmap(lambda key: one_run(unroll, key))(jax.random.split(jax.random.key(0), runs))

    return jax.jit(every_run, static_argnums=0)
