"""Checks that a user's learner or problem keeps the protocol."""
