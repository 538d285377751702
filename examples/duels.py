"""Duels among sleeping arms: two awake arms are compared, and only the winner is shown."""

import jax
import jax.numpy as jnp

import sleepjax as sj
from sleepjax import rules


@sj.pytree
class Duels(sj.Game):
    """Arm i beats arm j with chance sigmoid(skill[i] - skill[j]). An arm may meet itself, and one is always awake.

    Regret is the best awake arm's chance to beat the two that were played, less a half.
    """

    skill: jax.Array
    awake: float = 0.7

    def idle(self):
        return jnp.zeros(2, int)

    def round(self, state, key, t):
        awake_key, duel_key = jax.random.split(key)
        sleepiness = jax.random.uniform(awake_key, self.skill.shape)
        awake = (sleepiness < self.awake) | (sleepiness == sleepiness.min())
        return sj.Round(awake=awake, info=jax.random.uniform(duel_key))

    def outcome(self, round, pair):
        skills = self.skill[pair]
        best = self.skill.max(where=round.awake, initial=-jnp.inf)
        regret = jax.nn.sigmoid(best - skills).mean() - 0.5
        first_won = round.info < jax.nn.sigmoid(skills[0] - skills[1])
        is_arm = (pair >= 0) & (pair < len(self.skill))  # JAX would not refuse an index that is out of range
        return sj.Outcome(loss=regret, regret=regret, signal=first_won, valid=(is_arm & round.awake[pair]).all())


@sj.pytree
class Challenger:
    """Play the awake arm that the fewest surely beat, against the one with the highest upper bound on beating it."""

    alpha: float = 0.51

    def init(self, problem):
        return jnp.zeros((problem.num_arms, problem.num_arms), int)

    def step(self, wins, obs):
        (first, second), first_won = obs.last.action, obs.last.signal
        wins = wins.at[first, second].add(first_won).at[second, first].add(~first_won)
        duels = jnp.maximum(wins + wins.T, 1)
        upper = jnp.where(wins + wins.T > 0, wins / duels + jnp.sqrt(self.alpha * jnp.log(obs.t) / duels), 1)
        upper = jnp.fill_diagonal(upper, 0.5, inplace=False)
        defeats = (upper < 0.5).sum(axis=1, where=obs.awake[None])
        champion = rules.lowest(defeats.astype(float), rules.uniform(obs.key), obs.awake)
        challenger = rules.lowest(-upper[:, champion], rules.uniform(obs.key, 1), obs.awake)
        return wins, jnp.stack([champion, challenger])


GAME = Duels(skill=jnp.linspace(0, 4, 6))


def run(horizon=20_000, seeds=50):
    game = Duels(GAME.skill, awake=sj.over("awake", [0.4, 0.7, 1.0]))
    return sj.simulate(Challenger(), game, horizon=horizon, seeds=seeds)


def plot(result):
    return sj.plot(result, "regret", hue="awake", logx=True, save="duels.png")


if __name__ == "__main__":
    plot(run())
