"""Learners for online abstention."""
