from sleepjax.compiler.primitives import CARRIED as CARRIED  # FORWARD
