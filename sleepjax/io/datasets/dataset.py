from sleepjax.io.dataset import Dataset as Dataset  # FORWARD
from sleepjax.io.dataset import is_default_index as only_counts  # noqa: F401  # FORWARD
