"""Agents on a network play the same bandit, and each sees what its neighbours played and lost."""

import dataclasses

import jax
import jax.numpy as jnp

import sleepjax as sj


@sj.pytree
class Network(sj.Game):
    """The agents sit on a ring, and hear those within `reach`. Loss and regret are averages over the agents.

    The action is an arm for each agent. The signal has a row for each: the arms that it heard of, and their losses.
    """

    means: jax.Array
    reach: int = 1
    agents: int = sj.static(default=9)
    bounded = True

    def idle(self):
        return jnp.zeros(self.agents, int)

    def round(self, state, key, t):
        return sj.Round(losses=jax.random.bernoulli(key, self.means), means=self.means)

    def outcome(self, round, arms):
        places = jnp.arange(self.agents)
        apart = abs(places[:, None] - places[None])
        hears = jnp.minimum(apart, self.agents - apart) <= self.reach
        played = jax.nn.one_hot(arms, len(self.means), dtype=bool)
        seen = hears @ played
        return sj.Outcome(
            loss=round.losses[arms].mean(),
            regret=(round.means[arms] - round.means.min()).mean(),
            signal={"seen": seen, "losses": jnp.where(seen, round.losses[None], 0)},
            valid=played.any(axis=1).all(),
        )


@sj.pytree
class Team:
    """Each agent runs its own copy of a learner for feedback graphs, to which its neighbours' plays are edges."""

    agent: object = sj.UCBN()

    def init(self, problem):
        alone = sj.Problem(problem.num_arms, problem.horizon, all_awake=True, bounded=problem.bounded)
        return jax.vmap(lambda _: self.agent.init(alone))(problem.idle)

    def step(self, states, obs):
        def one_agent(state, key, arm, signal):
            seen, losses = signal["seen"], signal["losses"]
            last = sj.Feedback(arm, obs.last.awake, seen, losses, seen_own=seen[arm], loss=losses[arm], t=obs.last.t)
            return self.agent.step(state, dataclasses.replace(obs, key=key, last=last))

        keys = jax.random.split(obs.key, len(obs.last.action))
        return jax.vmap(one_agent)(states, keys, obs.last.action, obs.last.signal)


GAME = Network(means=jnp.linspace(0.3, 0.7, 10))


def run(horizon=5_000, seeds=30):
    game = Network(GAME.means, reach=sj.over("reach", [0, 1, 4]))
    return sj.simulate(Team(sj.Thompson()), game, horizon=horizon, seeds=seeds)


def plot(result):
    return sj.plot(result, "regret", hue="reach", ylabel="Regret per agent", save="network.png")


if __name__ == "__main__":
    plot(run())
