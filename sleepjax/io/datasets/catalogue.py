from sleepjax.io.download import PAPER as PAPER  # FORWARD
