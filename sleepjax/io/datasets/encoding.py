from sleepjax.io.encoding import fill_value as filling  # noqa: F401  # FORWARD
