from sleepjax.learners.rules.optimism import bernoulli_kl as bernoulli_kl  # FORWARD
from sleepjax.learners.rules.optimism import kl_lower_bound as kl_lower_bound  # FORWARD
