from sleepjax.results.latex import latex_table as latex_table  # FORWARD
