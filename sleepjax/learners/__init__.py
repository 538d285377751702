"""The learners, one to a file, and the rules that they share."""
