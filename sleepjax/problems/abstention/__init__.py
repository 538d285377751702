"""`Abstention`: predict on a row of data, or abstain at a cost."""
