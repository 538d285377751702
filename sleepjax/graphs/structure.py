from sleepjax.graphs.parameters import CLASS_NAMES as CLASS_NAMES  # FORWARD
from sleepjax.graphs.parameters import ArmThresholds as Limits  # noqa: F401  # FORWARD
