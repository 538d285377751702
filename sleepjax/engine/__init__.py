"""Runs learners on environments: the pure core, and the sweeps built on it."""
