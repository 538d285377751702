"""Results and unfinished work on disk."""
