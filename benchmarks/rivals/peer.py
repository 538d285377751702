"""PyMAB, the library that users would otherwise install. It speaks of rewards, so the means are turned over."""

import numpy as np
import pymab
from pymab import policies


def _regret(policy, means, horizon, runs):
    env = pymab.BanditEnvironment(means=1 - means, reward_model=pymab.BernoulliReward())
    config = pymab.ExperimentConfig(horizon=horizon, n_replicates=runs, seed=0)
    result = pymab.Experiment(environment=env, policies={"policy": policy}, config=config).run()
    return (means[np.asarray(result.actions)] - means.min()).reshape(runs, horizon).sum(1)


def ucb(means, horizon, runs):
    return _regret(policies.UCBPolicy(n_arms=len(means)), means, horizon, runs)


def thompson(means, horizon, runs):
    return _regret(policies.BernoulliThompsonSamplingPolicy(n_arms=len(means)), means, horizon, runs)
