from sleepjax.results.summary import compare as compare  # FORWARD
