from sleepjax.io.loading import load_dataset as load_dataset  # FORWARD
