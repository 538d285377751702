"""Timing and tables for the benchmarks."""

import math
import platform
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from sleepjax.machine import device_name

jax.config.update("jax_enable_compilation_cache", False)  # so that a first call really compiles


class Timing(NamedTuple):
    first: float  # seconds for the first call, which compiles
    best: float  # the fastest of the later calls
    values: np.ndarray

    @property
    def compile(self):
        return max(self.first - self.best, 0)


def timed(work, repeats=2):
    """Call `work` once to compile, and then `repeats` times more."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        values = np.asarray(work())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:]), values.ravel())


def agree(first, second, errors=5):
    """Whether two samples of runs have the same mean, within sampling error. If not, they did different work."""
    spread = math.sqrt(first.var() * (1 / first.size + 1 / second.size))  # `second` may be too few to show its own
    return abs(first.mean() - second.mean()) <= errors * spread + 1e-3 * abs(first.mean())


def spread_means(arms):
    return np.random.default_rng(arms).permutation(np.linspace(0.3, 0.7, arms))


def figure(value):
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{device_name()}; {model}; Python {platform.python_version()}; jax {jax.__version__}"


class Table:
    """A Markdown table that prints each row as it comes."""

    def __init__(self, title, *columns):
        print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)

    def add(self, *cells):
        print(f"| {' | '.join(figure(cell) if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)
