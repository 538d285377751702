from sleepjax.learners.rules.cached_weights import CachedEstimates as KeptEstimates  # noqa: F401  # FORWARD
from sleepjax.learners.rules.cached_weights import graph_estimates as graph_estimates  # FORWARD
