"""An online conformal threshold: prediction sets that keep their coverage while the model's errors change in size."""

import jax
import jax.numpy as jnp
import numpy as np

import sleepjax as sj

TARGET = 0.9
WINDOW = 100  # rounds over which coverage is averaged


@sj.pytree
class Coverage(sj.Game):
    """The action is a threshold, and the set covers the truth if its score is no higher. Only a miss is signalled.

    The score is the size of a normal error, whose scale jumps from 1 to `shift` and back every `period` rounds.
    There are no arms, and there is no regret.
    """

    shift: float = 2.0
    period: int = 1_000
    binary = True

    def idle(self):
        return 0.0

    def round(self, state, key, t):
        scale = jnp.where((t - 1) // self.period % 2 == 0, 1, self.shift)
        return sj.Round(info=scale * abs(jax.random.normal(key)))

    def outcome(self, round, threshold):
        missed = round.info > threshold
        return sj.Outcome(loss=missed, signal=missed)


@sj.pytree
class QuantileTracker:
    """Gradient descent on the pinball loss: raise the threshold after a miss, and lower it a little otherwise."""

    rate: float = 0.05
    first: float = 1.645  # right until the first shift

    def init(self, problem):
        return self.first

    def step(self, threshold, obs):
        excess = jnp.where(obs.last.t > 0, obs.last.signal - (1 - TARGET), 0)
        threshold = threshold + self.rate * excess
        return threshold, threshold


GAME = Coverage()


def run(horizon=3_000, seeds=200):
    learner = QuantileTracker(rate=sj.over("rate", [0.0, 0.02, 0.1]))
    checkpoints = np.arange(WINDOW, horizon + 1, WINDOW)
    result = sj.simulate(learner, GAME, horizon=horizon, seeds=seeds, checkpoints=checkpoints)
    misses = result.loss - result.loss.shift(t=1, fill_value=0)
    return result.assign(local_coverage=1 - misses / WINDOW)


def plot(result):
    label = f"Coverage over {WINDOW} rounds"
    return sj.plot(result, "local_coverage", hue="rate", ylabel=label, bounds={"target": TARGET}, save="conformal.png")


if __name__ == "__main__":
    plot(run())
