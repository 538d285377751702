from sleepjax.graphs.matrices import for_runs as for_runs  # FORWARD
