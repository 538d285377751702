from sleepjax.learners.stochastic_graphs.graph_parameters import least_independence as least_independence  # FORWARD
