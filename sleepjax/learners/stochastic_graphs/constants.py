from sleepjax.learners.stochastic_graphs.edge_catcher import EdgeCatcherConstants as EdgeCatcherConstants  # FORWARD
from sleepjax.learners.stochastic_graphs.exp3_g import Exp3GConstants as Exp3GConstants  # FORWARD
from sleepjax.learners.stochastic_graphs.otcg import OTCGConstants as OTCGConstants  # FORWARD
