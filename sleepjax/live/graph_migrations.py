"""Migrations of the graph learners' states."""

from typing import Any

LATER: list[Any] = []
