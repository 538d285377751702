"""Migrations of the abstention learners' states."""

from typing import Any

LATER: list[Any] = []
