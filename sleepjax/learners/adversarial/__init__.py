"""Baselines for adversarial losses."""
