from sleepjax.results.summary import fit_exponent as fit_exponent  # FORWARD
