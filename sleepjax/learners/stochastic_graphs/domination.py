from sleepjax.learners.stochastic_graphs.graph_parameters import EXACT_ARMS as EXACT_ARMS  # FORWARD
from sleepjax.learners.stochastic_graphs.graph_parameters import GRID as GRID  # FORWARD
from sleepjax.learners.stochastic_graphs.graph_parameters import cheapest_cover as cheapest_cover  # FORWARD
from sleepjax.learners.stochastic_graphs.graph_parameters import leaving_weights as leaving_weights  # FORWARD
from sleepjax.learners.stochastic_graphs.graph_parameters import strong_limits as strong_limits  # FORWARD
