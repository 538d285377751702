from sleepjax.learners.rules.cached_weights import KeptEstimates as KeptEstimates  # FORWARD
from sleepjax.learners.rules.cached_weights import graph_estimates as graph_estimates  # FORWARD
