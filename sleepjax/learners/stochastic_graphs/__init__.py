"""Learners for adversarial losses on stochastic feedback graphs.

Entry (i, j) of such a graph is the probability that playing arm i reveals arm j. Thresholding it at e keeps the edges
of probability at least e. The independence number of what is left is alpha, and its weak domination number is delta.
"""
