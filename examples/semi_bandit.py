"""Choose m of the awake arms in each round, and see the loss of each one that was chosen."""

import jax
import jax.numpy as jnp

import sleepjax as sj
from sleepjax import rules


def m_lowest(scores, awake, m):
    """A mask of the m awake arms with the lowest scores, or of all that are awake if they are fewer."""
    ranks = jnp.where(awake, scores, jnp.inf).argsort().argsort()
    return awake & (ranks < m)


@sj.pytree
class SemiBandit(sj.Game):
    """The action is a mask, and its loss is the sum over the chosen arms. Regret is against the m best awake."""

    means: jax.Array
    m: int = 3
    awake: float = 0.9

    def idle(self):
        return jnp.zeros(len(self.means), bool)

    def round(self, state, key, t):
        loss_key, awake_key = jax.random.split(key)
        awake = jax.random.bernoulli(awake_key, self.awake, self.means.shape)
        return sj.Round(losses=jax.random.bernoulli(loss_key, self.means), means=self.means, awake=awake)

    def outcome(self, round, chosen):
        best = m_lowest(round.means, round.awake, self.m)
        return sj.Outcome(
            loss=round.losses.sum(where=chosen),
            regret=round.means.sum(where=chosen) - round.means.sum(where=best),
            signal=jnp.where(chosen, round.losses, 0),
            valid=(chosen.sum() == best.sum()) & (chosen <= round.awake).all(),
        )


@sj.pytree
class Optimist:
    """Choose the m awake arms with the lowest mean - sqrt(beta ln t / n). A beta of 0 is greedy."""

    m: int = 3
    beta: float = 0.5

    def init(self, problem):
        return rules.Tally.start(problem.num_arms)

    def step(self, tally, obs):
        tally = tally.add(obs.last.action, obs.last.signal)
        order = jax.random.permutation(obs.key, len(obs.awake))  # so that ties are broken at random
        chosen = m_lowest(tally.lower_bound(self.beta, obs.t)[order], obs.awake[order], self.m)
        return tally, chosen[order.argsort()]


GAME = SemiBandit(means=jnp.linspace(0.3, 0.7, 12))


def run(horizon=10_000, seeds=50):
    m = sj.over("m", [2, 4])  # one axis, which the game and the learner share
    learner = Optimist(m, beta=sj.over("beta", [0.0, 0.5, 1.5]))
    return sj.simulate(learner, SemiBandit(GAME.means, m), horizon=horizon, seeds=seeds)


def plot(result):
    return sj.plot(result, "regret", hue="beta", col="m", save="semi_bandit.png")


if __name__ == "__main__":
    plot(run())
