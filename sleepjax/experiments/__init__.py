"""Experiments as TOML files, and the two papers' experiments as scripts."""
