"""Selective classification in which the label comes only on abstaining, so that a mistake is never noticed."""

import dataclasses

import jax
import jax.numpy as jnp

import sleepjax as sj


@sj.pytree
class Selective(sj.Game):
    """The action is a label, -1 or 1, or 0 to abstain. The signal is the true label after abstaining, and else 0.

    Labels follow a logistic model, whose weights are new in each draw. The loss counts mistakes.
    """

    dimension: int = sj.static(default=5)
    weights: jax.Array | None = None
    binary = True

    def draw(self, rng):
        return dataclasses.replace(self, weights=3 * rng.normal(size=self.dimension))

    def idle(self):
        return 0

    def round(self, state, key, t):
        input_key, label_key = jax.random.split(key)
        features = jax.random.normal(input_key, (self.dimension,))
        is_positive = jax.random.bernoulli(label_key, jax.nn.sigmoid(features @ self.weights))
        return sj.Round(features=features, info=jnp.where(is_positive, 1, -1))

    def outcome(self, round, answer):
        label = round.info
        return sj.Outcome(loss=answer == -label, signal=jnp.where(answer == 0, label, 0), valid=abs(answer) <= 1)


@sj.pytree
class Cautious:
    """Fit least squares to the labels that came, and abstain where the fit is within `caution` standard errors of 0."""

    caution: float = 2.0
    needs = sj.Needs(features=True)

    def init(self, problem):
        (dimension,) = problem.feature_shape
        return jnp.eye(dimension), jnp.zeros(dimension)

    def step(self, state, obs):
        inverse, moments = state
        x, label = obs.last.features, obs.last.signal
        gain = inverse @ x
        inverse = jnp.where(label != 0, inverse - jnp.outer(gain, gain) / (1 + x @ gain), inverse)
        moments = moments + label * x

        gain = inverse @ obs.features
        fit, standard_error = moments @ gain, jnp.sqrt(obs.features @ gain)
        answer = jnp.where(abs(fit) > self.caution * standard_error, jnp.sign(fit), 0)
        return (inverse, moments), answer.astype(int)


GAME = Selective()
abstained = sj.Metric("abstained", lambda play: play.action == 0)


def run(horizon=2_000, draws=100):
    learner = Cautious(caution=sj.over("caution", [0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 8.0]))
    result = sj.simulate(learner, GAME, horizon=horizon, draws=draws, seeds=1, record=[abstained])
    answered = result.t - result.abstained
    return result.assign(risk=result.loss / answered, coverage=answered / result.t)


def plot(result):
    return sj.plot(result, "risk", x="coverage", hue="caution", save="selective.png")


if __name__ == "__main__":
    plot(run())
