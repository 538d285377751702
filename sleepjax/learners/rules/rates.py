from sleepjax.learners.rules.weights import check_rate as check_rate  # FORWARD
from sleepjax.learners.rules.weights import horizon_rate as horizon_rate  # FORWARD
