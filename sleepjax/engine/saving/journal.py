from sleepjax.engine.saving.resume import Journal as Journal  # FORWARD
from sleepjax.engine.saving.resume import _read as _read  # FORWARD
from sleepjax.engine.saving.resume import _write as _write  # FORWARD
