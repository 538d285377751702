"""What it costs to write plain Bernoulli arms yourself: `python -m benchmarks.game_speed`."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import sleepjax as sj
from sleepjax import rules

MEANS = np.linspace(0.1, 0.9, 10)
HORIZON, SEEDS = 20_000, 1024


@sj.pytree
class AllArms(sj.Game):
    means: jax.Array
    binary = True

    def round(self, state, key, t):
        return sj.Round(jax.random.bernoulli(key, self.means), means=self.means)


@sj.pytree
class Indexed(AllArms):
    def round(self, state, key, t):
        return sj.Round(rules.bernoulli(key, self.means, jnp.arange(len(self.means))), means=self.means)


@sj.pytree
class PlayedArm(AllArms):
    def round(self, state, key, t):
        return sj.Round(means=self.means, info=rules.uniform(key))

    def outcome(self, round, action):
        mean = rules.take(round.means, action)
        return sj.Outcome(round.info < mean, regret=mean - round.means.min(), signal=round.info < mean)


@sj.pytree
class Coins(sj.Losses):
    means: jax.Array
    num_arms = len(MEANS)
    binary = stationary = True

    def expected(self, state, t, region):
        return self.means

    def sample(self, means, key, arms):
        return rules.bernoulli(key, means, arms)


@sj.pytree
class SignalUCB:
    """UCB, for a game whose signal is the played arm's loss."""

    def init(self, problem):
        return rules.Tally.start(problem.num_arms, problem.binary)

    def step(self, tally, obs):
        tally = tally.add_at(obs.last.action, obs.last.action >= 0, obs.last.signal)
        return tally, rules.lowest(tally.lower_bound(2.0, obs.t), rules.uniform(obs.key))


CASES = {
    "sj.Bernoulli": (sj.UCB(), sj.Environment(sj.Bernoulli(MEANS))),
    "Game, jax.random": (sj.UCB(), AllArms(MEANS)),
    "Game, sj.rules": (sj.UCB(), Indexed(MEANS)),
    "Losses": (sj.UCB(), sj.Environment(Coins(MEANS))),
    "Game, outcome": (SignalUCB(), PlayedArm(MEANS)),
}

if __name__ == "__main__":
    for name, (learner, env) in CASES.items():
        seconds = []
        for key in range(5):  # The first call compiles.
            start = time.process_time()
            result = sj.simulate(learner, env, horizon=HORIZON, seeds=SEEDS, key=key, progress=False)
            seconds.append(time.process_time() - start)
        regret = float(sj.final(result).regret.mean())
        print(f"{name:20}{1e9 * min(seconds) / (HORIZON * SEEDS):6.1f} ns of CPU a round; regret {regret:.0f}")
