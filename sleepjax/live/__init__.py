"""`Live`: a learner driven one round at a time from ordinary Python."""
