from sleepjax.io.sheet import is_number as is_number  # FORWARD
