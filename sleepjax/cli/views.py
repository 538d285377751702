from sleepjax.cli.reporting import default_figure

draw = default_figure  # FORWARD
