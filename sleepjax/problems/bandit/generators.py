from sleepjax.problems.bandit.changing import Adversarial as Adversarial  # FORWARD
from sleepjax.problems.bandit.changing import Drifting as Drifting  # FORWARD
from sleepjax.problems.bandit.changing import RandomWalk as RandomWalk  # FORWARD
from sleepjax.problems.bandit.changing import Switching as Switching  # FORWARD
