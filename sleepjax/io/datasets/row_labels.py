from sleepjax.io.dataset import align_rows as by_rows_of  # noqa: F401  # FORWARD
from sleepjax.io.dataset import as_pandas as as_pandas  # FORWARD
from sleepjax.io.dataset import row_positions as places_of_rows  # noqa: F401  # FORWARD
