from sleepjax.learners.stochastic_graphs.otcg import optimistic_threshold as optimistic_threshold  # FORWARD
