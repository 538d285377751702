"""The cores, devices, memory and cache folder that this process may really use. JAX is imported only if needed."""

import contextlib
import functools
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_DEVICE_FILES = Path("/dev")
Devices = tuple[Any, ...]  # of `jax.Device`, which mypy cannot follow


def device_name() -> str:
    """The hardware in words, such as "CPU, 2 cores"."""
    first, count = devices()[0], len(devices())
    if first.platform == "cpu":
        cores = usable_cores()
        return "CPU, 1 core" if cores == 1 else f"CPU, {cores} cores"
    return f"{first.platform.upper()}, {count} x {first.device_kind}"


@functools.cache
def mention_idle_gpu() -> None:
    """Say, once, that work on the CPU leaves an NVIDIA GPU unused."""
    found = any(_DEVICE_FILES.glob("nvidia[0-9]*"))
    if not found and (tool := shutil.which("nvidia-smi")):  # Windows and WSL have no device files.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            found = subprocess.run([tool, "-L"], capture_output=True, timeout=5).stdout.startswith(b"GPU")
    if found:
        import jax

        chosen = jax.config.values["jax_platforms"] == "cpu" or jax.default_device.value is not None
        install = 'pip install -U "jax[cuda13]" (cuda12 for a V100 or older, or a driver before 580)'
        advice = "as JAX was told to" if chosen else f"since JAX cannot use it: {install}"
        print(f"This machine has an NVIDIA GPU, but sleepjax is running on the CPU, {advice}.", file=sys.stderr)


def cache_folder() -> Path:
    """$SLEEPJAX_CACHE, or sleepjax under the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "sleepjax"
    return Path(os.environ.get("SLEEPJAX_CACHE") or default).expanduser()


def usable_cores() -> int:
    """The cores that affinity and a container's or scheduler's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    old_style = zip(_limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=False)
    quotas = [*_limits("", "cpu.max"), *(quota + period for quota, period in old_style)]
    return min([cores] + [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()])


def total_memory() -> int:
    """The host's memory, or a container's or scheduler's limit if that is lower."""
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total] + [int(limit) for (limit,) in limits if limit.isdigit()])


def free_memory() -> int:
    return max(0, min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss))


def short_of_mappings() -> bool:
    """Whether Linux will soon refuse more memory mappings. A compiled program holds hundreds; XLA aborts without."""
    limit, mappings = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
    return os.access(limit, os.R_OK) and mappings.read_bytes().count(b"\n") > 0.7 * int(limit.read_text())


def _limits(controller: str, name: str) -> list[list[str]]:
    """The words of the file `name` in this process's control group and in each group above it."""
    found = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            files = [_CGROUP / controller / folder / name for folder in (group, *group.parents)]
            found += [file.read_text().split() for file in files if os.access(file, os.R_OK)]
    return found


def devices() -> Devices:
    """All local devices, or only the one chosen with `jax.default_device`."""
    import jax

    chosen = jax.default_device.value
    if chosen is None:
        return tuple(jax.local_devices())
    return tuple(jax.local_devices(backend=chosen)) if isinstance(chosen, str) else (chosen,)
