"""What a learner that is told the feedback graph knows about it."""

from typing import Any, NamedTuple

THRESHOLDS = 16


class Analysis(NamedTuple):
    """A graph's parameters at `THRESHOLDS` thresholds, worked out on the host.

    Row m describes the graph that keeps the edges of probability at least `threshold[m]`. Thresholds ascend, row 0 is
    the support, and the last row is repeated to fill the table. Numbers that are not exact are upper bounds.
    """

    threshold: Any  # float32 (M,)
    observable: Any  # bool (M,): some edge enters every arm
    strong: Any  # bool (M,): every arm is strongly observable
    independence: Any  # float32 (M,): alpha
    dominating: Any  # bool (M, K): a smallest set that sees every weakly observable arm; delta is its size
    cover: Any  # float32 (K,): least plays z such that each arm that can be seen is seen once in expectation
