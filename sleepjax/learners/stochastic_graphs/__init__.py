"""Learners for adversarial losses on stochastic feedback graphs."""
