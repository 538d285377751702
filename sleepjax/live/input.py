from sleepjax.live.rounds import features_of as features_of  # FORWARD
from sleepjax.live.rounds import mask_of as mask_of  # FORWARD
from sleepjax.live.rounds import refuse_given as refuse_given  # FORWARD
