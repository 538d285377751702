"""Learners for losses drawn independently from fixed distributions."""
