"""KL-ABS against UCB-ABS on the nine data sets and 18 costs of Cortes et al. 2019: the table in docs/abstention.md.

python benchmarks/klabs_regret.py --data DIR
"""

import argparse

import numpy as np

import sleepjax as sj

NAMES = ["cifar", "cod-rna", "covtype", "higgs", "skin", "eye", "guide", "ijcnn", "phishing"]
COSTS = [round(0.05 * step, 2) for step in range(1, 19)]
LEARNERS = {"UCB-ABS": sj.UCBABS(), "KL-ABS, borrow=0": sj.KLABS(borrow=0.0), "KL-ABS": sj.KLABS()}


def measure(name, options):
    """Regret at T = 10,000 for each learner and draw, averaged over costs and seeds."""
    data = sj.load_dataset(name, folder=options.data)
    env = sj.Abstention(data, cost=sj.over("cost", COSTS), experts=sj.experts.Hyperplanes(100, rings=21))
    result = sj.simulate(
        LEARNERS, env, horizon=10_000, draws=options.draws, seeds=options.seeds, key=options.key, checkpoints=1
    )
    return result.regret.mean(["cost", "seed", "t"]).transpose("learner", "draw").values


def print_row(name, regret):
    """Mean regrets, and the first over the last with its standard error between draws (by the delta method)."""
    means = regret.mean(1)
    ratio = means[0] / means[-1]
    error = (regret[0] - ratio * regret[-1]).std(ddof=1) / np.sqrt(regret.shape[1]) / means[-1]
    print(f"| {name} | {' | '.join(f'{mean:.1f}' for mean in means)} | {ratio:.2f} ± {error:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, metavar="DIR", help="the folder that holds the nine files")
    parser.add_argument("--draws", type=int, default=25, help="draws of the hyperplanes; at least 2")
    parser.add_argument("--seeds", type=int, default=1, help="runs on each draw")
    parser.add_argument("--key", type=int, default=2019, help="tuning used key 0")
    options = parser.parse_args()
    print(f"| data | {' | '.join(LEARNERS)} | UCB-ABS / KL-ABS |\n|{'---|' * (len(LEARNERS) + 2)}")
    regrets = []
    for name in NAMES:
        regrets.append(measure(name, options))
        print_row(name, regrets[-1])
    print_row("**all nine**", np.mean(regrets, axis=0))


if __name__ == "__main__":
    main()
